"""Tables of results, rendered as Markdown."""

from typing import Any

Table = dict[str, dict[str, Any]]
"""Values by row name, then by column name."""


def render_markdown(tables: dict[str, Table]) -> str:
    """Empty tables are omitted, and a missing value is a dash."""
    return "\n".join(_render_table(title, table) for title, table in tables.items() if table)


def _render_table(title: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    header = ["", *(column.replace("_", " ") for column in columns)]
    alignments = ["---"] + ["--:"] * len(columns)
    rows = [
        [name, *("-" if row.get(column) is None else str(row[column]) for column in columns)]
        for name, row in table.items()
    ]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in (header, alignments, *rows))
