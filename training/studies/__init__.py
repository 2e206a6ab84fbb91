"""The experiments of the SPCNN and MorphXAI papers."""
