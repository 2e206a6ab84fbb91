from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    backbone: str
    encoder_width: int
    decoder_width: int
    heads: int
    layers: int
    queries: int
    """At inference. The smallest input has 256 positions, which is the upper bound. Training uses fewer."""
    perturbed_groups: int
    learning_rate: float


PRESETS = {
    "slim": Preset("mobilenetv4_conv_small.e2400_r224_in1k", 64, 96, 4, 3, 100, 1, 1e-3),
    "resnet18": Preset("resnet18.a1_in1k", 256, 256, 8, 3, 256, 3, 4e-4),
    "resnet34": Preset("resnet34.a1_in1k", 256, 256, 8, 4, 256, 3, 4e-4),
}
