"""Time and memory of `smearscope analyze`, from a cold start, as simulated inputs grow."""

import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from harness.environment import SCRIPTS
from harness.images import encode_image, encode_tiff, encode_zip, get_simulated_field

# A child's peak RSS includes pages inherited from its parent, so a small process starts it.
_PEAK_MEMORY_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def iter_inputs():
    field = get_simulated_field(0, infected_cells=2)[0]
    views = [np.roll(field, 60 * index, axis=1) for index in range(20)]
    images = [encode_image(view) for view in views]
    yield "One field, 1.2 MP", images[0]
    yield "A scan of 12 MP", encode_image(np.tile(field, (2, 5, 1)))
    yield "A scan of 111 MP", encode_image(np.tile(field, (10, 9, 1)))
    yield (
        "One field, 50 MP, cells 290 px",
        encode_image(cv2.resize(np.tile(field, (2, 2, 1))[:1350, :1800], (8160, 6120))),
    )
    for count in (2, 20):
        yield f"A TIFF of {count} pages", encode_tiff(*views[:count])
    for count in (20, 200):
        yield f"A ZIP of {count} fields", encode_zip({f"{index}.jpg": images[index % 20] for index in range(count)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, data in iter_inputs():
            (file := Path(directory) / "input").write_bytes(data)
            start_time = time.perf_counter()
            peak_kilobytes = subprocess.check_output(
                [SCRIPTS / "python", "-c", _PEAK_MEMORY_SCRIPT, SCRIPTS / "smearscope", "analyze", file]
            )
            print(f"| {name} | {time.perf_counter() - start_time:.1f} | {int(peak_kilobytes) // 1000} |", flush=True)
