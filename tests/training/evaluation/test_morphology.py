from training.evaluation.morphology import score_balanced_set, score_changes


def test_attributes_follow_the_pixels(analyzer):
    assert min(row["accuracy"] for row in score_balanced_set(analyzer, "val", field_count=4).values()) >= 85
    for change in score_changes(analyzer, "val", field_count=2).values():
        assert min(change["that_attribute_changed"], change["all_others_stayed"]) >= 65
