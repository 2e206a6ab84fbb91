"""The baseline pipelines. Their weights are untrained, because only their speed is measured."""
