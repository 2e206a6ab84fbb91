from training.evaluation.tables import render_markdown


def test_empty_tables_are_omitted():
    assert render_markdown({"Empty": {}}) == ""


def test_columns_are_the_union_of_the_rows():
    table = {"a": {"cell_count": 0}, "b": {"cell_count": None, "AUC": 99.5}}
    expected = "|  | cell count | AUC |\n| --- | --: | --: |\n| a | 0 | - |\n| b | - | 99.5 |\n"
    assert render_markdown({"First": table, "Second": table}) == f"### First\n\n{expected}\n### Second\n\n{expected}"
