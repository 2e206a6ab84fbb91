"""The implementation of `analyze` and `classify`, which need no server."""

import json
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from app.ingest.filenames import sanitize_name
from app.ingest.paths import iter_open_files
from app.ingest.uploads import iter_field_images
from models.analyzer import Analyzer
from models.bundle.loader import compute_sha256
from models.errors import SmearscopeError
from models.images.decoding import decode_image
from models.predictors.cutouts import CutoutClassifier
from models.runtime.threads import map_in_order
from models.types import Array
from reporting.build import build_report, filter_detections
from reporting.schema import Report
from reporting.specimen import FieldState, Specimen, SpecimenDetails
from reporting.text import to_single_line
from reporting.wording import pluralize

T = TypeVar("T")


class LocalSpecimen(ExitStack):
    """Validates every file before any analysis, and spools the field images to an anonymous temporary file."""

    def __init__(self, files: list[Path]) -> None:
        super().__init__()
        self._spool, self._lock = self.enter_context(tempfile.TemporaryFile()), threading.Lock()  # noqa: SIM115
        self._entries: list[tuple[str, str, int, int]] = []
        directory_prefix = ""

        def iter_files_and_set_prefix() -> Iterator[Path]:
            nonlocal directory_prefix
            for file in files:
                directory_prefix = sanitize_name(file).removesuffix(sanitize_name(file.name))
                yield file

        for name, data in iter_field_images(iter_open_files(iter_files_and_set_prefix())):
            self._entries.append(
                (name, name.removeprefix(directory_prefix), self._spool.tell(), self._spool.write(data))
            )

    @property
    def field_numbers(self) -> range:
        return range(1, len(self._entries) + 1)

    def analyze_fields(self, analyzer: Analyzer, details: SpecimenDetails) -> Report:
        analyze_field = partial(self.analyze_field, analyzer, details)
        fields = map_in_order(analyze_field, self.field_numbers, analyzer.max_concurrency)
        return build_report(Specimen(**details.model_dump()), list(_show_progress(fields, len(self._entries), "field")))

    def analyze_field(self, analyzer: Analyzer, details: SpecimenDetails, field_number: int) -> FieldState:
        (path, name, *_), data = self._entries[field_number - 1], self._read_spooled_field(field_number)
        result = analyzer.analyze(data, path, details.microns_per_pixel, details.specimen_type)
        return FieldState(filename=name, sha256=compute_sha256(data), status="done", findings=result)

    def load_image(self, field_number: int) -> Array:
        return decode_image(self._read_spooled_field(field_number), self._entries[field_number - 1][0])

    def _read_spooled_field(self, field_number: int) -> bytes:
        *_, start, length = self._entries[field_number - 1]
        with self._lock:
            self._spool.seek(start)
            return self._spool.read(length)


def analyze_each(analyzer: Analyzer, files: list[Path], details: SpecimenDetails, min_confidence: float | None) -> None:
    """Print one report per file. The fields of all files share one thread pool."""

    def iter_jobs() -> Iterator[tuple[int, LocalSpecimen | SmearscopeError, int]]:
        for file_index, file in enumerate(files):
            try:
                specimen = LocalSpecimen([file])
            except SmearscopeError as error:
                yield file_index, error, 0
            else:
                yield from ((file_index, specimen, field_number) for field_number in specimen.field_numbers)

    def run_job(job: tuple[int, LocalSpecimen | SmearscopeError, int]) -> tuple[int, FieldState | SmearscopeError]:
        file_index, specimen, field_number = job
        if isinstance(specimen, SmearscopeError):
            return file_index, specimen
        try:
            return file_index, specimen.analyze_field(analyzer, details, field_number)
        except SmearscopeError as error:
            return file_index, error

    def iter_lines(results: Iterable[tuple[int, FieldState | SmearscopeError]]) -> Iterator[str]:
        fields = []
        for _, result in results:
            if isinstance(result, SmearscopeError):
                raise result
            fields.append(result)
        yield filter_detections(
            build_report(Specimen(**details.model_dump()), fields), min_confidence
        ).model_dump_json()

    results_by_file = groupby(map_in_order(run_job, iter_jobs(), analyzer.max_concurrency), key=itemgetter(0))
    _print_per_file((iter_lines(results) for _, results in results_by_file), len(files))


def classify_each(classifier: CutoutClassifier, files: list[Path], as_json: bool) -> None:
    predictions = []

    def iter_lines(file: Path) -> Iterator[str]:
        for name, data in iter_field_images(iter_open_files([file])):
            probability = classifier.predict_file(data, name)
            predictions.append(probability >= 0.5)
            text_line = (
                f"{'infected' if predictions[-1] else 'uninfected':<10}  {probability:.3f}  {to_single_line(name)}"
            )
            yield json.dumps({"file": name, "infected_probability": probability}) if as_json else text_line

    _print_per_file(map(iter_lines, files), len(files))
    if not as_json:
        print(f"{sum(predictions):,} of {pluralize(len(predictions), 'cell')} infected.")


def _print_per_file(lines_by_file: Iterable[Iterator[str]], file_count: int) -> None:
    """Report and skip each file whose iterator raises, and raise at the end if there was any."""
    unreadable_count = 0
    for lines in _show_progress(lines_by_file, file_count, "file"):
        try:
            for line in lines:
                tqdm.write(line)
        except SmearscopeError as error:
            tqdm.write(f"error: {to_single_line(str(error))}", sys.stderr)
            unreadable_count += 1
    if unreadable_count:
        raise SmearscopeError(f"{unreadable_count:,} of {pluralize(file_count, 'file')} could not be read")


def _show_progress(items: Iterable[T], total: int, unit: str) -> Iterable[T]:
    # With disable=None, tqdm shows the bar only on a terminal.
    return tqdm(items, total=total, unit=unit, leave=False, disable=True if total == 1 else None)
