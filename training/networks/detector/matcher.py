"""Hungarian matching of queries to true parasites."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from training.datasets.labels import UNKNOWN
from training.networks.detector.boxes import compute_iou_and_giou, compute_relative_l1
from training.networks.detector.decoder import Prediction


@torch.no_grad()
def match_queries(prediction: Prediction, cxcywh: Tensor, species: Tensor, repeats: int = 1) -> Tensor:
    """Return the index of each query's target, or UNKNOWN. An image's padding follows its real targets."""
    query_count = prediction.species.shape[1]
    class_scores = prediction.species.sigmoid().gather(2, species.clamp(min=0)[:, None].expand(-1, query_count, -1))
    predicted, expected = prediction.cxcywh[:, :, None], cxcywh[:, None]
    costs = (
        -2 * class_scores
        + 0.5 * compute_relative_l1(predicted, expected)
        - 2 * compute_iou_and_giou(predicted, expected)[1]
    )
    host_costs, counts = costs.cpu().numpy(), (species != UNKNOWN).sum(dim=1).cpu().numpy()
    assigned = np.full(costs.shape[:2], UNKNOWN)
    for image in np.flatnonzero(counts):
        rows, columns = linear_sum_assignment(host_costs[image, :, : counts[image]].repeat(repeats, axis=1))
        assigned[image, rows] = columns // repeats
    return torch.from_numpy(assigned).to(species.device)
