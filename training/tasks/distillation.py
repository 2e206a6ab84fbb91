"""Knowledge distillation losses."""

from torch import Tensor
from torch.nn import functional

_TEMPERATURE = 3.0
"""Softens the teacher's scores, since its ranking of unlikely cells carries most of the information."""


def compute_binary_distillation_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    targets = (teacher_logits / _TEMPERATURE).sigmoid()
    return _TEMPERATURE * functional.binary_cross_entropy_with_logits(logits / _TEMPERATURE, targets)


def compute_categorical_distillation_loss(logits: Tensor, teacher_logits: Tensor, infected_logits: Tensor) -> Tensor:
    """Return the KL divergence from the teacher, weighted by the teacher's probability of infection."""
    predicted, expected = (
        (each.flatten(1) / _TEMPERATURE**0.5).log_softmax(dim=1) for each in (logits, teacher_logits)
    )
    divergence = functional.kl_div(predicted, expected, reduction="none", log_target=True).sum(dim=1)
    return _TEMPERATURE * (divergence * infected_logits.sigmoid()).mean()
