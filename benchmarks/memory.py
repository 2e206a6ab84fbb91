"""A real worker's memory, over many small fields and then over the given photos."""

import re
import tempfile
from pathlib import Path

import typer

from harness.images import encode_image, get_simulated_field
from harness.processes import list_worker_children
from harness.service import ServiceHarness

ROUND_COUNT = 10


def read_memory_megabytes(key, **processes):
    statuses = {name: Path(f"/proc/{process.pid}/status").read_text() for name, process in processes.items()}
    return {name: int(re.search(rf"{key}:\s*(\d+)", status)[1]) // 1000 for name, status in statuses.items()}


def main(photos: list[Path], fields: int = 10_000) -> None:
    # Vary the image size, because a runtime may cache buffers per input shape.
    small_fields = [
        encode_image(
            get_simulated_field(
                seed,
                width=160 + 3 * seed,
                height=260 - 2 * seed,
                cell_diameter=40,
                clutter=0,
                white_cells=0,
                infected_cells=seed % 5 == 0,
            )[0]
        )
        for seed in range(50)
    ]
    with tempfile.TemporaryDirectory() as directory, ServiceHarness(Path(directory)) as harness:
        del harness.settings["threads"]
        api_process = harness.start_api()
        (worker,) = list_worker_children(api_process)
        for round_number in range(1, ROUND_COUNT + 1):
            for _ in range(fields // ROUND_COUNT // len(small_fields)):
                assert harness.post_specimen(*small_fields, wait=100).json()["complete"]
            print(
                f"MB after {round_number * fields // ROUND_COUNT:,} fields:",
                read_memory_megabytes("VmRSS", worker=worker, api=api_process),
            )
        assert harness.post_specimen(*(path.read_bytes() for path in photos), wait=100).json()["complete"]
        print(f"Peak MB after {len(photos)} photos:", read_memory_megabytes("VmHWM", worker=worker, api=api_process))


if __name__ == "__main__":
    typer.run(main)
