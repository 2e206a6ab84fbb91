"""A perceptual hash that matches images of the same view across formats, sizes, exposures and focus."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from models.image_ops import compute_channel_mean, compute_percentile
from models.preprocess.field_of_view import FieldOfView
from models.preprocess.stain import to_density
from models.types import Array

_GRID_SIZE = 32
_MIN_CANDIDATE_SIMILARITY = 0.4
_MAX_CANDIDATE_COUNT = 3
_MIN_CORRELATION = 0.85
_UPSAMPLING = 4
_BLOCKS_PER_AXIS = 4


def compute_fingerprint(field_of_view: FieldOfView) -> str:
    """Return a 32x32 map of stain density. It is high-pass filtered, because a slide's fields share low frequencies."""
    stain = cv2.resize(
        compute_channel_mean(to_density(field_of_view.thumbnail)),
        (_GRID_SIZE, _GRID_SIZE),
        interpolation=cv2.INTER_AREA,
    )
    # Clipping keeps an eyepiece pointer or sensor dust from dominating a pale field.
    grid = np.sqrt(stain.clip(0.01, max(0.05, 1.5 * compute_percentile(stain, 90))))
    pattern = grid - cv2.GaussianBlur(grid, (0, 0), 2)
    return base64.b64encode((pattern * 40 / max(pattern.std(), 1e-4)).clip(-127, 127).astype(np.int8)).decode()


def match_fingerprints(fingerprints: Sequence[str | None]) -> list[int]:
    """For each fingerprint, return the index of the first one that matches it. None matches only itself."""
    patterns = np.zeros((len(fingerprints), _GRID_SIZE**2), np.float32)
    for pattern, fingerprint in zip(patterns, fingerprints, strict=True):
        pattern[:] = np.frombuffer(base64.b64decode(fingerprint), np.int8) if fingerprint else 0
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True).clip(1)
    first_indices = list(range(len(fingerprints)))
    for index, similarities in enumerate(patterns @ patterns.T):
        candidates = (
            candidate
            for candidate in np.argsort(-similarities[:index])[:_MAX_CANDIDATE_COUNT]
            if similarities[candidate] >= _MIN_CANDIDATE_SIMILARITY
        )
        first_indices[index] = next(
            (
                first_indices[candidate]
                for candidate in candidates
                if _is_same_view(patterns[index], patterns[candidate])
            ),
            index,
        )
    return first_indices


def _is_same_view(template: Array, image: Array) -> bool:
    """Allow a shift of one grid cell. Every block must match, because different fields can share an overlay."""
    template, image = (
        cv2.resize(
            pattern.reshape(_GRID_SIZE, _GRID_SIZE), None, fx=_UPSAMPLING, fy=_UPSAMPLING, interpolation=cv2.INTER_CUBIC
        )
        for pattern in (template, image)
    )
    template = template[_UPSAMPLING:-_UPSAMPLING, _UPSAMPLING:-_UPSAMPLING]
    _, correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED))
    image = image[y : y + len(template), x : x + len(template)]
    error_energy, total_energy = (
        cv2.resize(energy, (_BLOCKS_PER_AXIS, _BLOCKS_PER_AXIS), interpolation=cv2.INTER_AREA)
        for energy in ((template - image) ** 2, template**2 + image**2)
    )
    return correlation >= _MIN_CORRELATION and bool(
        (error_energy <= 0.5 * total_energy + 0.02 * total_energy.mean()).all()
    )
