"""Draws the sample field: python samples/make.py"""

from pathlib import Path

import numpy as np
from PIL import Image

from training.simulator.fields import FieldConfig, simulate_field

config = FieldConfig(
    coverage=0.36, spacing=1.0, blur_microns=0.11, clutter=5, infected_cells=6, plasmodium="falciparum", t_brucei=2
)
field = simulate_field(np.random.default_rng(5), config)
Image.fromarray(field.rgb).save(Path(__file__).with_name("simulated-field.jpg"), quality=88)
