"""Control flow from a classified field to its result, one module for each preparation."""
