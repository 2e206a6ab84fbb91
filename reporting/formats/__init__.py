"""The report's output formats. They lay out the report's values, and decide none."""
