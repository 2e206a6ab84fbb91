"""Field of view, illumination, stain normalization, tiling and crops."""
