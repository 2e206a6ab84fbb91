"""The dependencies that routes share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator

from app.ingest.filenames import sanitize_name
from app.report_waiter import ReportWaiter
from models.bundle.loader import Bundle
from models.predictors.cutouts import CutoutClassifier
from worker.executors.dispatcher import Dispatcher
from worker.lims.config import LimsConfig
from worker.settings import Settings
from worker.storage.repositories import Storage


@dataclass
class AppContext:
    settings: Settings
    lims: LimsConfig
    storage: Storage
    dispatcher: Dispatcher
    is_stopping: Callable[[], bool]

    def __post_init__(self) -> None:
        # The gallery requests many crops of one image consecutively.
        self.load_image = functools.lru_cache(maxsize=2)(self.storage.load_image)
        self.report_waiter = ReportWaiter(self.storage.reports, self.is_stopping)
        self.dispatcher.on_specimen_finished = self.report_waiter.notify_waiters

    @functools.cached_property
    def cutout_classifier(self) -> CutoutClassifier:
        return CutoutClassifier(Bundle.read(self.settings.models).onnx["cutouts"], "cpu", threads=1)


async def _get_context(request: Request) -> AppContext:
    return request.app.state.context


Context = Annotated[AppContext, Depends(_get_context)]
SanitizedId = Annotated[str, AfterValidator(sanitize_name)]
