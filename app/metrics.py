"""Prometheus metrics. Each scrape reads the database, so they cover every worker and persist across restarts."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from reporting.schema import Outcome
from worker.storage.repositories import Storage


class MetricsCollector(Collector):
    def __init__(self, storage: Storage, destinations: list[str]) -> None:
        self._storage, self._destinations = storage, destinations

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_gauges()
        yield from self._collect_counters()

    def _collect_gauges(self) -> Iterator[Metric]:
        queue = self._storage.queue
        field_counts, oldest_time = queue.count_unfinished_fields(), queue.get_oldest_unfinished_time()
        yield _build_gauge(
            "queue_fields",
            "Unfinished fields.",
            ["status"],
            {(status,): field_counts[status] for status in ("queued", "running")},
        )
        age_seconds = max(0, time.time() - oldest_time.timestamp()) if oldest_time else 0
        yield _build_gauge(
            "queue_age_seconds", "How long the oldest unfinished specimen has waited.", [], {(): age_seconds}
        )
        workers = Counter(
            (worker.device, worker.model_version) for worker in self._storage.heartbeats.list_live_workers()
        )
        yield _build_gauge("workers", "Live workers.", [], {(): workers.total()})
        yield _build_gauge(
            "worker_models", "Live workers by device and model version.", ["device", "model_version"], workers
        )
        zero_counts = {(name, state): 0 for name in self._destinations for state in ("pending", "retrying", "rejected")}
        yield _build_gauge(
            "deliveries",
            "Undelivered messages.",
            ["destination", "state"],
            zero_counts | self._storage.outbox.count_undelivered(),
        )

    def _collect_counters(self) -> Iterator[Metric]:
        counts = self._storage.counters.read_counters()
        for name, description, label, values in (
            ("outcomes", "Finished specimens, by the model's outcome.", "outcome", get_args(Outcome)),
            ("fields", "Finished fields.", "status", ("done", "failed")),
        ):
            family = CounterMetricFamily(f"smearscope_{name}", description, labels=[label])
            for value in values:
                family.add_metric([value], counts.get((name, value), 0))
            yield family
        yield CounterMetricFamily(
            "smearscope_retries", "Fields queued again after a lost worker.", counts.get(("retries", ""), 0)
        )
        stages = SummaryMetricFamily("smearscope_stage_seconds", "Time spent on fields.", labels=["stage"])
        for (name, stage), seconds in counts.items():
            if name == "stage_seconds":
                stages.add_metric([stage], int(counts["stage_runs", stage]), seconds)
        yield stages


def _build_gauge(name: str, description: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"smearscope_{name}", description, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
