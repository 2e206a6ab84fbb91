"""Writes a report to standard output or a file, with optional annotated images."""

import sys
from dataclasses import dataclass
from pathlib import Path

from models.errors import SmearscopeError
from reporting.build import filter_detections
from reporting.formats.codes import SiteConfig
from reporting.formats.registry import Format, render_report
from reporting.images import ImageLoader, render_field_jpeg
from reporting.schema import Report


@dataclass(frozen=True)
class ReportWriter:
    output_format: Format
    output_file: Path | None
    annotated_directory: Path | None
    min_confidence: float | None
    site: SiteConfig

    def __post_init__(self) -> None:
        if self.output_format == "pdf" and self.output_file is None and sys.stdout.isatty():
            raise SmearscopeError("a PDF cannot be written to a terminal: give --output FILE")
        if self.output_file and not self.output_file.parent.is_dir():
            raise SmearscopeError(f"{self.output_file.parent} is not a directory")

    def write_report(self, report: Report, load_image: ImageLoader) -> None:
        if self.output_format == "json":
            content = f"{filter_detections(report, self.min_confidence).model_dump_json(indent=2)}\n".encode()
        else:
            content = render_report(report, self.output_format, self.site, load_image, self.min_confidence)
        if self.output_file:
            self.output_file.write_bytes(content)
        else:
            sys.stdout.buffer.write(content)
        if self.annotated_directory:
            self.annotated_directory.mkdir(parents=True, exist_ok=True)
            for number, image in enumerate(filter_detections(report, self.min_confidence).images, 1):
                if (rgb := load_image(number)) is not None:
                    (self.annotated_directory / f"{report.id[:8]}-field-{number:03}.jpg").write_bytes(
                        render_field_jpeg(rgb, image.detections)
                    )
