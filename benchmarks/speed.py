"""Benchmarks smearscope against its peers and through each interface, and prints Markdown tables."""

from pathlib import Path
from typing import Literal

import typer

from benchmarks import interfaces, load, pipelines
from models.runtime.threads import count_usable_cores

PARTS = ["pipelines", "breakdown", "http", "interfaces", "waits", "idle"]


def main(
    data: Path,
    device: Literal["cpu", "cuda"] = "cpu",
    only: list[str] = PARTS,
    peer: list[str] = ["fast", "papers"],  # noqa: B006
    seconds: float = 5,
    rounds: int = 3,
) -> None:
    inputs = {
        input_name: [file.read_bytes() for file in sorted((data / source).rglob(pattern))]
        for input_name, source, pattern in (("1280x960", "iml", "*.JPG"), ("16 MP", "nih-fields", "*.jpg"))
    }
    if not all(inputs.values()) or set(only) - set(PARTS):
        raise typer.BadParameter(f"DATA must hold iml and nih-fields, and the parts are {', '.join(PARTS)}")
    print(f"On {device}, with {count_usable_cores()} cores")
    if "pipelines" in only:
        _print_table(pipelines.compare_pipelines(inputs, peer, device, seconds, rounds))
    if "breakdown" in only:
        _print_table(pipelines.measure_stage_times(inputs, device))
    if "http" in only:
        _print_table(load.compare_services(inputs["1280x960"], device, seconds, rounds))
    specimens = interfaces.build_specimens(data, inputs) if {"interfaces", "waits"} & set(only) else None
    if "interfaces" in only:
        _print_table(interfaces.compare_interfaces(specimens, device))
    if "waits" in only:
        _print_table(interfaces.measure_report_latency(specimens, device))
    if "idle" in only:
        _print_table(interfaces.measure_idle_cpu(device))


def _print_table(rows):
    header = next(rows)
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
