"""Adds one row to the organism table of every Python process that a test starts."""

import os

from harness.environment import ROOT

_ROW = """
ORGANISM_GROUPS += (
    OrganismGroup(
        key="babesia",
        title="Babesia",
        noun="piroplasm",
        test_coding=Coding(LOINC, "10648-4", "Babesia sp identified in Blood by Thin film"),
        genus=Taxon("babesia", "Babesia", "Babesia", Coding(SNOMED, "35029001", "Babesia"), size_microns=8),
        preparations=("thin",),
    ),
)
"""
_SITE_CUSTOMIZE = """
import sys, types
import models

models.taxonomy = sys.modules["models.taxonomy"] = types.ModuleType("models.taxonomy")
exec({source!r}, vars(models.taxonomy))
"""


def declare_babesia(directory, monkeypatch):
    table, derived = (ROOT / "models" / "taxonomy.py").read_text().split("\nGROUPS = ")
    (directory / "sitecustomize.py").write_text(_SITE_CUSTOMIZE.format(source=f"{table}{_ROW}GROUPS = {derived}"))
    monkeypatch.setenv("PYTHONPATH", f"{directory}{os.pathsep}{ROOT}")
