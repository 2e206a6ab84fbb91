"""The shipped bundle on real test images.

Each measure has a target, which is a strict xfail while it is missed, and a floor that guards against regression.
"""

import numpy as np
import pytest

from harness.images import encode_image
from harness.service import ServiceHarness
from models.box_ops import boxes_contain_points, get_box_centers
from models.bundle.loader import Bundle
from models.images.decoding import decode_image
from models.predictors.cutouts import CutoutClassifier
from reporting.build import build_report
from reporting.specimen import FieldState, Specimen
from training.datasets.coco import read_split
from training.datasets.nih_cells import read_cutouts
from training.evaluation import malaria
from training.evaluation.average_precision import score_detection
from training.evaluation.contamination import contaminate_image
from training.evaluation.cutouts import score_cutouts
from training.evaluation.kinetoplastids import score_threshold
from training.evaluation.predictions import FieldPrediction, predict_fields
from training.evaluation.species import score_species

VALIDATION_ONLY_SOURCES = ("cdc-malaria", "krd", "thick/cdc")
MALARIA_SOURCES = ("nih-thin", "nih-fields", "iml", "bbbc041", "mpidb", "mp-idb-four-species", "abbas")
HEALTHY_SOURCES = ("chula", "txl-pbc", "krd")
KINETOPLASTID_SOURCES = ("tcruzi", "kinetoplastids")

MINIMUMS = {
    # measure: (target, floor, is_met)
    "cut-out accuracy": (99.4, 99.0, False),
    "nih-thin recall": (92, 88, False),
    "nih-thin precision": (88, 80, False),
    "nih-fields recall": (92, 78, False),
    "nih-fields precision": (90, 52, False),
    "iml recall": (93, 89, False),
    "iml precision": (88, 81, False),
    "bbbc041 recall": (93, 69, False),
    "bbbc041 precision": (88, 60, False),
    "mpidb recall": (93, 78, False),
    "mpidb precision": (92, 90, True),
    "mpidb worst patient recall": (85, 63, False),
    "mp-idb-four-species recall": (93, 93, True),
    "mp-idb-four-species precision": (92, 83, False),
    "mp-idb-four-species worst patient recall": (85, 85, True),
    "abbas recall": (75, 72, False),
    "abbas precision": (92, 86, False),
    "bbbc041 stage accuracy": (91, 35, False),
    "mp-idb-four-species stage accuracy": (91, 81, False),
    "cdc-malaria stage accuracy": (80, 64, False),
    "cdc-malaria flagged": (50, 47, False),
    "species called": (80, 0, False),
    "abbas heat map peaks": (90, 90, True),
    "mpidb heat map peaks": (90, 90, True),
    "iml red cells found": (97, 97, True),
    "kinetoplastid AP50": (90, 70, False),
    "worst species AP50": (85, 70, False),
    "kinetoplastid recall": (85, 85, True),
}
MAXIMUMS = {
    # measure: (target, ceiling, is_met)
    "false cells per 1,000, nih-thin uninfected": (0.5, 3.2, False),
    "false cells per 1,000, chula, txl-pbc and C201": (0.5, 0.8, False),
    "false cells per 1,000, healthy sources": (0.2, 0.6, False),
    "false cells per 1,000, worst healthy source": (2, 2, True),
    "nih-thin red cell count error": (4, 4, True),
    "txl-pbc red cell count error": (10, 10, True),
    "asexual forms called gametocytes, worst source": (3, 40, False),
    "wrong species calls": (0, 0, True),
    "false kinetoplastids per 100 fields": (1, 2, False),
    "false kinetoplastids per 100 fields, without nih-thin, bbbc041 and krd": (1, 2, False),
    "thin fields misclassified": (1, 1, True),
    "thick fields misclassified": (3, 93, False),
    "thick fields accepted": (3, 28, False),
    "thick-films accepted": (0, 1, False),
}


@pytest.fixture(scope="module")
def fields(analyzer, real_data):
    unsplit = [image for image in read_split(real_data, "val") if image.source in VALIDATION_ONLY_SOURCES]
    return predict_fields(analyzer, read_split(real_data, "test") + unsplit)


@pytest.fixture(scope="module")
def measures(analyzer, real_data, fields):
    cutouts = score_cutouts(CutoutClassifier(Bundle.read().onnx["cutouts"]), read_cutouts(real_data, "test"))
    return {
        "cut-out accuracy": cutouts["undisputed"]["accuracy"],
        **measure_malaria(fields),
        **measure_false_cells(fields),
        **measure_species(fields, analyzer.manifest.calibration["thin"].species_calls),
        **measure_kinetoplastids(fields),
        **measure_preparations(fields),
    }


def select_sources(fields, *sources):
    return [field for field in fields if field.image.source in sources]


def measure_malaria(fields):
    measures, gametocyte_errors = {}, []
    for source in (*MALARIA_SOURCES, "cdc-malaria", "txl-pbc"):
        selected = select_sources(fields, source)
        cells, stages = malaria.score_cells(selected), malaria.score_stages(selected)
        red_cells = malaria.score_red_cells(selected)
        gametocyte_errors.append(stages.get("asexual_called_gametocyte") or 0)
        measures |= {
            f"{source} recall": cells["recall"],
            f"{source} precision": cells["precision"],
            f"{source} worst patient recall": malaria.compute_worst_slide_recall(selected),
            f"{source} stage accuracy": stages.get("accuracy"),
            f"{source} flagged": malaria.score_unboxed_images(selected).get("flagged"),
            f"{source} heat map peaks": malaria.score_heat_maps(selected).get("peak_on_the_parasite"),
            f"{source} red cells found": red_cells.get("found"),
            f"{source} red cell count error": red_cells and abs(red_cells["counted_per_100_labelled"] - 100),
        }
    return measures | {"asexual forms called gametocytes, worst source": max(gametocyte_errors)}


def measure_false_cells(fields):
    def compute_rate(*sources):
        return malaria.score_cells(malaria.select_uninfected(select_sources(fields, *sources)))["false_per_1000"]

    return {
        "false cells per 1,000, nih-thin uninfected": compute_rate("nih-thin"),
        "false cells per 1,000, chula, txl-pbc and C201": compute_rate("chula", "txl-pbc", "nih-fields"),
        "false cells per 1,000, healthy sources": compute_rate(*HEALTHY_SOURCES),
        "false cells per 1,000, worst healthy source": max(map(compute_rate, HEALTHY_SOURCES)),
    }


def measure_species(fields, thresholds):
    table = score_species(fields, thresholds)
    called_percentages = [
        np.average([row["called"] for row in rows], weights=[row["specimens"] for row in rows])
        for prefix in ("patients", "5 photos")
        if (rows := [row for name, row in table.items() if name.startswith(prefix)])
    ]
    return {
        "species called": min(called_percentages),
        "wrong species calls": sum(row["wrong"] for row in table.values()),
    }


def measure_kinetoplastids(fields):
    infected = select_sources(fields, *KINETOPLASTID_SOURCES)
    table = score_detection(infected, with_intervals=False)
    original_sources = ("chula", "iml", "abbas", "mpidb", "nih-fields", "txl-pbc")
    return {
        "kinetoplastid AP50": table["mean"]["AP50"],
        "worst species AP50": min(row["AP50"] for row in table.values()),
        "kinetoplastid recall": score_threshold(infected)["recall"],
        "false kinetoplastids per 100 fields": score_threshold(
            select_sources(fields, *original_sources, "nih-thin", "bbbc041", "krd")
        )["false_per_100_fields"],
        "false kinetoplastids per 100 fields, without nih-thin, bbbc041 and krd": score_threshold(
            select_sources(fields, *original_sources)
        )["false_per_100_fields"],
    }


def measure_preparations(fields):
    thin = [field.findings.preparation != "thin" for field in fields if field.image.preparation == "thin"]
    # thick-films repeats photos of thick/lacuna.
    thick_codes = [field.findings.rejection_code for field in fields if field.image.source.startswith("thick/")]
    return {
        "thin fields misclassified": 100 * np.mean(thin),
        "thick fields misclassified": 100 * np.mean([code != "thick_film" for code in thick_codes]),
        "thick fields accepted": 100 * np.mean([code is None for code in thick_codes]),
        "thick-films accepted": sum(
            not field.findings.rejection_code for field in select_sources(fields, "thick-films")
        ),
    }


def list_target_cases(limits):
    missed = pytest.mark.xfail(strict=True, reason="the shipped weights miss this target; see the model card")
    return [pytest.param(name, marks=() if is_met else missed) for name, (_, _, is_met) in limits.items()]


@pytest.mark.parametrize("name", list_target_cases(MINIMUMS))
def test_measure_reaches_its_target(measures, name):
    assert measures[name] >= MINIMUMS[name][0]


@pytest.mark.parametrize("name", list_target_cases(MAXIMUMS))
def test_error_is_within_its_target(measures, name):
    assert measures[name] <= MAXIMUMS[name][0]


def test_no_measure_has_regressed(measures):
    below = {name: measures[name] for name, (_, floor, _) in MINIMUMS.items() if measures[name] < floor}
    above = {name: measures[name] for name, (_, ceiling, _) in MAXIMUMS.items() if measures[name] > ceiling}
    assert below | above == {}


def make_report(fields):
    states = [
        FieldState(filename="", sha256=str(field.image.path), status="done", findings=field.findings)
        for field in fields
    ]
    return build_report(Specimen(), states)


def shuffle_fields(fields, rng):
    return [fields[index] for index in rng.permutation(len(fields))]


def take_red_cells(red_cell_count, fields):
    cumulative_counts = np.cumsum([field.findings.red_cells or 0 for field in fields])
    return fields[: 1 + np.searchsorted(cumulative_counts, red_cell_count)]


@pytest.mark.xfail(strict=True, reason="uninfected patient C201 is detected, with 13 false cells in 1,250")
def test_healthy_specimens_are_not_detected(fields):
    healthy, rng = malaria.select_uninfected(fields), np.random.default_rng(0)
    mixtures = (take_red_cells(5000, shuffle_fields(healthy, rng)) for _ in range(20))
    for specimen in [*malaria.group_by_slide(healthy), *mixtures]:
        assert make_report(specimen).outcome != "detected"


def test_two_hundred_healthy_fields_are_not_detected_and_hide_no_trypanosome(fields):
    healthy, rng = malaria.select_uninfected(fields), np.random.default_rng(0)
    for _ in range(10):
        assert make_report(shuffle_fields(healthy, rng)[:200]).outcome != "detected"
    for field in select_sources(fields, "kinetoplastids"):
        if len(field.image.labels.select_confirmed("trypanosoma_cruzi", "trypanosoma_brucei")):
            assert make_report([field, *healthy[:199]]).trypanosoma.outcome != "not_seen"


@pytest.mark.parametrize(("kind", "per_cell_area"), [("bacteria", 0.3), ("precipitate", 0.2), ("scratches", 0.1)])
def test_a_clean_slide_with_added_dirt_is_not_detected(analyzer_with_controls, fields, kind, per_cell_area):
    slides = malaria.group_by_slide(malaria.select_uninfected(select_sources(fields, "nih-thin")))
    for seed, slide in enumerate(slides[:2]):
        dirty_fields = []
        for field in slide:
            rgb, rng = decode_image(field.image.path.read_bytes(), ""), np.random.default_rng(seed)
            dirty = contaminate_image(rng, rgb, field.findings.cell_diameter, kind, per_cell_area)
            dirty_fields.append(FieldPrediction(field.image, analyzer_with_controls.analyze(encode_image(dirty), "")))
        assert make_report(dirty_fields).malaria.outcome in ("inconclusive", "not_seen")


@pytest.mark.parametrize("source", MALARIA_SOURCES)
def test_specimens_at_half_a_percent_are_detected(fields, source):
    """One source's fields, with 23 to 25 labelled parasites, are made up to 5,000 red cells with healthy fields."""
    healthy, rng, outcomes = malaria.select_uninfected(fields), np.random.default_rng(0), []
    for _ in range(20):
        specimen, label_count = [], 0
        for field in shuffle_fields(select_sources(fields, source), rng):
            if 0 < (count := len(field.image.labels.select_confirmed(*malaria.MALARIA_CATEGORIES))) <= 25 - label_count:
                specimen, label_count = [*specimen, field], label_count + count
        if label_count >= 23:
            outcomes.append(make_report(take_red_cells(5000, specimen + shuffle_fields(healthy, rng))).malaria.outcome)
    assert set(outcomes) == {"detected"}


@pytest.mark.xfail(strict=True, reason="the shipped bundle assumes 94%, and finds 73% in abbas")
def test_a_negative_assumes_no_more_than_the_worst_sources_recall(analyzer, measures):
    assumed_recall = analyzer.manifest.calibration["thin"].operating_points["malaria"].recall
    assert 100 * assumed_recall <= min(measures[f"{source} recall"] for source in MALARIA_SOURCES)


def test_ovale_and_malariae_patients_are_flagged_and_get_no_other_name(fields):
    slides = malaria.group_by_slide(select_sources(fields, "mp-idb-four-species"))
    results = {slide[0].image.species: make_report(slide).malaria for slide in slides}
    for species in ("ovale", "malariae"):
        assert results[species].outcome == "detected"
        assert results[species].species in (species, "non_falciparum", "undetermined")


@pytest.mark.xfail(strict=True, reason="the shipped weights rank falciparum first for the malariae patient")
def test_falciparum_is_not_ranked_first_for_other_species(fields):
    for slide in malaria.group_by_slide(select_sources(fields, "mp-idb-four-species")):
        assert (
            slide[0].image.species == "falciparum"
            or next(iter(make_report(slide).malaria.species_ranking)) != "falciparum"
        )


@pytest.mark.parametrize(
    ("name", "category", "organism", "min_count"),
    [
        ("C92_IMG_20150821_151224.jpg", "infected_cell", "malaria", 3),
        ("Tbrucei_thin_wrgiemsa6.jpg", "trypanosoma_brucei", "trypanosoma", 2),
    ],
)
def test_the_service_puts_boxes_on_real_parasites(real_data, tmp_path, name, category, organism, min_count):
    (image,) = (
        image for image in read_split(real_data, "test") if image.path.name == name and image.source != "nih-thin"
    )
    with ServiceHarness(tmp_path) as harness:
        harness.start_api()
        report = harness.post_specimen(image.path.read_bytes(), wait=60).json()
    xyxy = np.array([detection["box"] for detection in report["images"][0]["detections"]])
    is_on_parasite = boxes_contain_points(xyxy, get_box_centers(image.labels.select_confirmed(category).xyxy)).any(
        axis=1
    )
    assert is_on_parasite.sum() >= max(min_count, len(xyxy) - 2)
    assert report[organism]["outcome"] == "detected"


@pytest.mark.xfail(strict=True, reason="Leish_amasti2.jpg is taken for a thin film")
def test_leishmania_photos_give_no_malaria_figure(analyzer, real_data):
    images = [
        image for split in ("val", "test") for image in read_split(real_data, split) if image.preparation == "tissue"
    ]
    assert len(images) >= 4
    for field in predict_fields(analyzer, images):
        result = make_report([field]).malaria
        assert (result.outcome, result.infected_cells) == ("not_assessable", None), field.image.path.name
