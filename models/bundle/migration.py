"""Converts a format 2 manifest to the current format."""

from copy import deepcopy
from typing import Any

from models.bundle.manifest import ANALYZED_PREPARATIONS, REQUIRED_NETWORKS

_FORMAT_2_NETWORKS = ("survey", "detector", "cells", "suspects", "malaria", "kinetoplastids", "cutouts")
_FORMAT_2_CLASS_LISTS = ("blood_cells", "kinetoplastids", "stages", "plasmodia")
"""Every other key of a format 2 manifest's `classes` is a morphological attribute."""
_FORMAT_2_PARAMETERS: dict[str, Any] = {
    "detector": {"cell_candidate_threshold": 0.15, "cell_count_threshold": 0.35},
    "screening": [{"network": "cells", "score_threshold": 0.02}, {"network": "suspects", "score_threshold": 0.15}],
    "malaria": {
        "tta_steps": [
            {"quarter_turns": 2, "min_score": 0.25, "max_score": 0.99},
            {"quarter_turns": 1, "min_score": 0.5, "max_score": 0.92},
            {"quarter_turns": 3, "min_score": 0.5, "max_score": 0.92},
        ],
        "stage_thresholds": {"ring": 0.5, "trophozoite": 0.5, "schizont": 0.5, "gametocyte": 0.6},
        "high_precision_threshold": 0.99,
    },
    "kinetoplastids": {
        "proposal_threshold": 0.08,
        "ensemble_weight": 0.45,
        "detector_box_weights": {"leishmania": 0.5, "trypanosoma_cruzi": 0, "trypanosoma_brucei": 0},
    },
}
"""The release that wrote format 2 had these values in its code."""
_FORMAT_2_SPECIES_THRESHOLDS = {"falciparum": 0.65, "non_falciparum": 0.65}
_HASH_KEYS = ("sha256", "int8_sha256", "trainable_sha256")


def get_added_networks() -> list[str]:
    """Return the required networks that format 2 lacks. They are read from the shipped bundle."""
    return [name for name in REQUIRED_NETWORKS if name not in _FORMAT_2_NETWORKS]


def migrate_manifest(stored: dict[str, Any], shipped: dict[str, Any]) -> dict[str, Any]:
    """Convert the format 2 manifest `stored`. `shipped` supplies the entries of the networks that it lacks."""
    classes, parameters = dict(stored["classes"]), deepcopy(_FORMAT_2_PARAMETERS)
    used_networks = {*REQUIRED_NETWORKS, *(stage["network"] for stage in parameters["screening"])}
    manifest: dict[str, Any] = {
        "format": 3,
        "export_date": _parse_export_date(stored["version"]),
        **{
            key: {name: sha256 for name, sha256 in stored.get(key, {}).items() if name in used_networks}
            for key in _HASH_KEYS
        },
        "classes": {name: classes.pop(name) for name in _FORMAT_2_CLASS_LISTS} | {"attributes": classes},
        "parameters": parameters,
        "calibration": dict.fromkeys(ANALYZED_PREPARATIONS, migrate_calibration(stored["calibration"])),
        "training": deepcopy(stored["training"]),
        "measured": stored.get("measured", {}),
    }
    sections = [(manifest[key], shipped[key]) for key in (*_HASH_KEYS, "parameters")]
    sections.append((manifest["training"]["networks"], shipped["training"]["networks"]))
    for target, source in sections:
        target |= {name: source[name] for name in get_added_networks() if name in source}
    return manifest


def migrate_calibration(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the calibration of a format 2 manifest or a version 1 result."""
    points = {group: point for group, point in stored.items() if group != "species_calls"}
    return {
        "operating_points": {
            group: point | {"false_positive_rates": point["false_alarms"]} for group, point in points.items()
        },
        "species_calls": {
            call: _FORMAT_2_SPECIES_THRESHOLDS.get(call, 0.8) for call in stored.get("species_calls", [])
        },
    }


def _parse_export_date(version: str) -> str:
    """`export` wrote versions as YYYYMMDD-hash, but format 2 accepted any string."""
    date = version.partition("-")[0]
    return date if len(date) == 8 and date.isdecimal() else "0" * 8
