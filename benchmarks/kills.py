"""Recovery time under repeated process kills, at the default settings. Fails unless each specimen finishes once."""

import tempfile
from pathlib import Path
from statistics import median

import typer

from harness.chaos import run_with_faults, start_cluster_stack, start_embedded_stack
from harness.service import ServiceHarness


def main(specimens: int = 2000, kills: int = 100, embedded: bool = False) -> None:
    with tempfile.TemporaryDirectory() as directory, ServiceHarness(Path(directory)) as harness:
        del harness.settings["lease_seconds"], harness.settings["threads"]
        recovery_seconds = run_with_faults(
            harness, (start_embedded_stack if embedded else start_cluster_stack)(harness), specimens, kills
        )
        print(
            f"{specimens:,} specimens finished exactly once; {harness.get_metric('retries_total'):.0f} fields retried"
        )
    for name, seconds in recovery_seconds.items():
        print(f"| {name} | {len(seconds)} | {median(seconds):.1f} | {max(seconds):.1f} |")


if __name__ == "__main__":
    typer.run(main)
