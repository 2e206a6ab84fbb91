"""Every figure of a bundle, as tables."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.predictors.cutouts import CutoutClassifier
from models.taxonomy import KINETOPLASTIDS
from training.datasets.coco import read_split
from training.datasets.nih_cells import NIH_CELLS, read_cutouts
from training.datasets.promastigotes import SOURCE as PROMASTIGOTE_CROPS
from training.datasets.promastigotes import list_promastigote_crops
from training.evaluation import kinetoplastids, malaria, morphology
from training.evaluation.average_precision import score_detection
from training.evaluation.cutouts import score_cutouts
from training.evaluation.predictions import FieldPrediction, predict_fields
from training.evaluation.promastigotes import score_promastigote_crops
from training.evaluation.species import score_species
from training.evaluation.tables import Table


def evaluate_bundle(bundle: Bundle, data: Path, split: str, sources: Collection[str]) -> dict[str, Table]:
    """With `sources`, only their tables are made."""
    analyzer = Analyzer(bundle)
    images = [image for image in read_split(data, split) if image.source in sources or not sources]
    fields = predict_fields(analyzer, images)
    cutouts = read_cutouts(data, split) if NIH_CELLS in sources or not sources else []
    tables = {
        "Cut-out cells": score_cutouts(CutoutClassifier(bundle.onnx["cutouts"]), cutouts),
        **build_field_tables(fields),
    }
    if PROMASTIGOTE_CROPS in sources or not sources:
        tables["Promastigote crops"] = score_promastigote_crops(analyzer, list_promastigote_crops(data, split))
    tables["Malaria species"] = score_species(fields, bundle.manifest.calibration["thin"].species_calls)
    if not sources:
        tables["Morphology, simulated"] = morphology.score_balanced_set(analyzer, split)
        tables["One change to a simulated parasite"] = morphology.score_changes(analyzer, split)
    return tables


def build_field_tables(fields: list[FieldPrediction]) -> dict[str, Table]:
    by_source: dict[str, list[FieldPrediction]] = defaultdict(list)
    for field in fields:
        if field.image.preparation != "thick":
            by_source[field.image.source].append(field)
    searched_sources = {
        name: each for name, each in by_source.items() if each[0].image.complete_for.issuperset(KINETOPLASTIDS)
    }
    infected_fields = select_kinetoplastid_sources(fields)
    uninfected_fields = [
        field for each in searched_sources.values() if not select_kinetoplastid_sources(each) for field in each
    ]
    cells = {name: malaria.score_cells(each) for name, each in by_source.items() if malaria.is_labelled(each[0])}
    for name, row in cells.items():
        row["worst_slide_recall"] = malaria.compute_worst_slide_recall(by_source[name])
    for name, each in by_source.items():
        if 0 < len(uninfected := malaria.select_uninfected(each)) < len(each):
            cells[f"{name}, uninfected slides"] = malaria.score_cells(uninfected)
    if all_uninfected := malaria.select_uninfected(fields):
        cells["all uninfected slides"] = malaria.score_cells(all_uninfected)
    thresholds = {name: kinetoplastids.score_threshold(each) for name, each in searched_sources.items()}
    for name, pooled in (("all with parasites", infected_fields), ("all without", uninfected_fields)):
        if pooled and len(searched_sources) > 1:
            thresholds[name] = kinetoplastids.score_threshold(pooled)
    return {
        "Infected cells in fields": cells,
        "Malaria stage": {name: row for name, each in by_source.items() if (row := malaria.score_stages(each))},
        "Grad-CAM": {name: row for name, each in by_source.items() if (row := malaria.score_heat_maps(each))},
        "Red cells": {name: row for name, each in by_source.items() if (row := malaria.score_red_cells(each))},
        "Malaria images with no boxes": {
            name: row for name, each in by_source.items() if (row := malaria.score_unboxed_images(each))
        },
        "Kinetoplastid detection": score_detection(infected_fields),
        "Kinetoplastids at the default thresholds": thresholds,
        "Trypanosome species": kinetoplastids.score_species_calls(infected_fields),
        "Kinetoplastid confidence": kinetoplastids.score_reliability(infected_fields + uninfected_fields),
        "Morphology": kinetoplastids.score_attributes(infected_fields),
    }


def select_kinetoplastid_sources(fields: list[FieldPrediction]) -> list[FieldPrediction]:
    """Every field of the sources that have any."""
    sources = {field.image.source for field in fields if len(field.image.labels.select_confirmed(*KINETOPLASTIDS))}
    return [field for field in fields if field.image.source in sources]
