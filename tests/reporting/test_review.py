import pytest
from hypothesis import given
from hypothesis import strategies as st

from reporting.findings import InvalidChangeError
from tests.reporting.factories import make_cell, make_field, make_report, make_review, make_trypanosome
from tests.reporting.readers import parse_hl7_results

FIELDS = (
    make_field(1500, [make_cell(0.7), make_cell(0.3)]),
    make_field(500, [make_trypanosome()]),
    make_field(rejection_reason="blurred"),
    make_field(),
)
ADDITION = {"field": 2, "box": [1, 1, 30, 30], "organism": "leishmania"}


def apply_changes(*changes):
    return make_report(*FIELDS, reviews=[make_review(*changes)], min_confidence=0)


def test_an_empty_review_changes_only_the_revision():
    excluded_keys = {"id", "revision", "text", "received_at"}
    expected = make_report(*FIELDS, min_confidence=0).model_dump(exclude=excluded_keys)
    assert apply_changes().model_dump(exclude=excluded_keys) == expected


@pytest.mark.parametrize(
    ("change", "outcome", "infected_count", "asexual_count"),
    [
        ({"detection": "1-1"}, "detected", 1, 1),
        ({"detection": "1-1", "verdict": "rejected"}, "not_seen", 0, 0),
        ({"detection": "1-1", "stage": "gametocyte"}, "detected", 1, 0),
        ({"detection": "1-2"}, "detected", 2, 2),
        ({"detection": "1-2", "verdict": "rejected"}, "inconclusive", 1, 1),
        ({"detection": "1-1", "organism": "leishmania"}, "not_seen", 0, 0),
        ({"detection": "2-1", "organism": "plasmodium"}, "detected", 2, 2),
        (ADDITION | {"organism": "plasmodium"}, "detected", 2, 2),
    ],
)
def test_a_change_updates_the_counts_outcome_and_text(change, outcome, infected_count, asexual_count):
    report = apply_changes(change)
    malaria = report.malaria
    assert (malaria.outcome, malaria.infected_cells, malaria.asexual_cells) == (outcome, infected_count, asexual_count)
    assert f"Malaria: {outcome.replace('_', ' ').upper()}" in report.text


def test_a_reviewer_sets_the_species():
    vivax = {"detection": "1-1", "species": "vivax"}
    assert apply_changes(vivax, {"detection": "1-1", "stage": "schizont"}).malaria.species == "vivax"
    assert apply_changes({"detection": "2-1", "organism": "trypanosoma_cruzi"}).trypanosoma.species == "cruzi"
    assert "Trypanosoma sp." in apply_changes({"detection": "2-1", "species": "undetermined"}).trypanosoma.conclusion


def test_changing_the_organism_group_clears_the_species():
    report = apply_changes(
        {"detection": "2-1", "organism": "trypanosoma_cruzi"}, {"detection": "2-1", "organism": "plasmodium"}
    )
    assert (report.images[1].detections[0].species, report.malaria.species) == (None, "undetermined")


def test_a_mixed_infection_reports_each_species():
    report = apply_changes({"detection": "1-1", "species": "vivax"}, {"detection": "1-2", "species": "falciparum"})
    assert "mixed infection with P. falciparum and P. vivax" in report.text
    values = [value for code, (value, *_) in parse_hl7_results(report).items() if code.startswith("32206-5")]
    assert values == ["MIXED", "30020004", "74746009"]


def test_a_single_attribute_can_be_amended_or_added():
    report = apply_changes(
        {"detection": "2-1", "morphology": {"dot_count": 3}}, ADDITION | {"morphology": {"dot_count": 1}}
    )
    amended, added = report.images[1].detections
    assert (amended.morphology_vector, "three or more" in amended.description) == ([1, 2, 3, 1, 1], True)
    assert (added.id, added.morphology_vector) == ("2-2", None)
    assert added.description == "Leishmania, showing one chromatin dot."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"detection": "9-9"}, "no detection 9-9"),
        ({"detection": "2-1", "stage": "ring"}, "are for plasmodium"),
        ({"detection": "1-1", "morphology": {"dot_count": 1}}, "not for plasmodium"),
        (ADDITION | {"field": 3}, "field 3 is not counted"),
        (ADDITION | {"box": [5, 5, 500, 9]}, "within 100 x 100"),
        (ADDITION | {"field": 4, "organism": "plasmodium"}, "field 4 is not a thin film"),
    ],
)
def test_an_invalid_change_raises(change, message):
    with pytest.raises(InvalidChangeError, match=message):
        apply_changes(change)


def test_review_status_goes_from_preliminary_to_final_to_corrected():
    reviews = [
        make_review(),
        make_review(sign_off=True, comment="Repeat in 12 h"),
        make_review(sign_off=True, reviewer="Reviewer B"),
    ]
    revisions = [make_report(*FIELDS, reviews=reviews[:count]) for count in range(4)]
    assert [report.review_status for report in revisions] == ["preliminary", "preliminary", "final", "corrected"]
    assert (revisions[3].signed_by, revisions[3].comment) == ("Reviewer B", "Repeat in 12 h")


@given(
    st.lists(st.tuples(st.sampled_from(["1-1", "1-2", "2-1"]), st.sampled_from(["accepted", "rejected", "undecided"])))
)
def test_only_the_last_verdict_on_each_detection_has_effect(verdicts):
    actual, expected = (
        apply_changes(*({"detection": detection_id, "verdict": verdict} for detection_id, verdict in pairs))
        for pairs in (verdicts, dict(verdicts).items())
    )
    assert (actual.images, actual.results) == (expected.images, expected.results)
    counted_count = sum(detection.counted for detection in actual.detections)
    assert actual.malaria.infected_cells + actual.trypanosoma.count == counted_count
