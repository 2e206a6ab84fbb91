"""A closed-loop HTTP load test with one-field uploads."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import services
from benchmarks.peers.pipelines import FAST
from benchmarks.pipeline_loader import SMEARSCOPE
from benchmarks.timings import measure_durations, run_interleaved
from models.runtime.threads import count_usable_cores

_CLIENT_COUNTS = (1, 8, 32)
_LITSERVE_TITLES = {"fast": "The fast peer behind LitServe", SMEARSCOPE: "smearscope's pipeline behind LitServe"}


def compare_services(images, device, seconds, rounds):
    """For each client count, report LitServe's better configuration: one worker in total, or one per core."""
    FAST.export_models()
    forms, worker_counts = list(map(services.encode_form, images)), {1, count_usable_cores()}
    yield "Service", "Clients", "Fields a second", "p99 ms", "The embedded service's throughput is"
    start_functions = {
        "embedded": partial(services.start_smearscope, device),
        "Celery": partial(services.start_smearscope, device, celery=True),
    }
    start_functions |= {
        (name, count): partial(services.start_litserve, name, device, count)
        for name in _LITSERVE_TITLES
        for count in worker_counts
    }
    results = run_interleaved(
        {
            name: partial(_measure_service, start_service, forms, seconds)
            for name, start_service in start_functions.items()
        },
        rounds,
    )
    for client_count in _CLIENT_COUNTS:
        rows = {f"smearscope, {name}": results[name][client_count] for name in ("embedded", "Celery")}
        rows |= {
            title: max(results[name, count][client_count] for count in worker_counts)
            for name, title in _LITSERVE_TITLES.items()
        }
        for title, (throughput, p99) in rows.items():
            yield (
                title,
                client_count,
                f"{throughput:.1f}",
                f"{1000 * p99:,.0f}",
                f"{results['embedded'][client_count][0] / throughput:.2f}x",
            )


def _measure_service(start_service, forms, seconds):
    with start_service() as harness:
        _generate_load(harness, forms, 4, 2)
        return {client_count: _generate_load(harness, forms, client_count, seconds) for client_count in _CLIENT_COUNTS}


def _generate_load(harness, forms, client_count, seconds):
    def run_client(seed):
        with services.open_client(harness) as post:
            return measure_durations(post, random.Random(seed).sample(forms, len(forms)), seconds)

    with ThreadPoolExecutor(client_count) as pool:
        durations_by_client = list(pool.map(run_client, range(client_count)))
    return sum(map(len, durations_by_client)) / max(map(sum, durations_by_client)), np.percentile(
        np.concatenate(durations_by_client), 99
    )
