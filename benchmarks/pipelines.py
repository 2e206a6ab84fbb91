"""Latency and throughput of smearscope and its peers, from encoded image to result, without a service."""

import itertools
import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from statistics import mean

from benchmarks.pipeline_loader import PEERS, SMEARSCOPE, load_pipeline
from benchmarks.timings import measure_durations, run_interleaved
from models.analyzer import Analyzer
from models.bundle.loader import Bundle
from models.runtime.threads import count_usable_cores
from models.timings import StageTimer

_CUDA_CORES_PER_PROCESS = 4


def compare_pipelines(inputs, peers, device, seconds, rounds):
    """Report each pipeline's better configuration: one process in total, or one per core. On CUDA, one per 4 cores."""
    cores = count_usable_cores()
    process_counts = {1, cores} if device == "cpu" else {max(1, cores // _CUDA_CORES_PER_PROCESS)}
    for name in peers:
        PEERS[name].export_models()
    yield "Pipeline", "Input", "Latency, ms", "Fields a second", "smearscope is faster by: alone", "under load"
    trials = {
        (name, count): partial(_measure_pipeline, name, device, count, inputs, seconds)
        for name in (SMEARSCOPE, *peers)
        for count in process_counts
    }
    results, best = run_interleaved(trials, rounds), {}
    for input_name, name in itertools.product(inputs, (SMEARSCOPE, *peers)):
        latencies, throughputs = zip(*(results[name, count][input_name] for count in process_counts), strict=True)
        best[name] = latency, throughput = min(latencies), max(throughputs)
        ratios = f"{latency / best[SMEARSCOPE][0]:.1f}x", f"{best[SMEARSCOPE][1] / throughput:.1f}x"
        yield (
            name,
            input_name,
            f"{1000 * latency:,.0f}",
            f"{throughput:.3g}",
            *(("", "") if name == SMEARSCOPE else ratios),
        )


def measure_stage_times(inputs, device):
    analyzer, stages = Analyzer(Bundle.read(), device, threads=1), ("decode", "survey", "detect", "classify")
    yield "% of a field's time, on one core", *stages
    for input_name, images in inputs.items():
        seconds = Counter()
        for repeat, image_bytes in itertools.product(range(4), images):
            analyzer.analyze(image_bytes, "field", timer=(timer := StageTimer()))
            seconds.update(timer.seconds if repeat else {})
        yield input_name, *(f"{100 * seconds[stage] / seconds.total():.0f}" for stage in stages)


def _measure_pipeline(name, device, process_count, inputs, seconds):
    """Return, by input name, the unloaded latency in seconds and the total throughput in fields per second."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        arguments = (
            name,
            device,
            max(1, count_usable_cores() // process_count),
            inputs,
            seconds,
            manager.Barrier(process_count),
        )
        futures = [pool.submit(_run_process, *arguments, is_first=index == 0) for index in range(process_count)]
        results = [future.result() for future in futures]
    return {
        input_name: (results[0][input_name][0], sum(result[input_name][1] for result in results))
        for input_name in inputs
    }


def _run_process(name, device, threads, inputs, seconds, barrier, is_first):
    try:
        analyze_image, concurrency = load_pipeline(name, device, threads)
        results = {}
        for input_name, images in inputs.items():
            _measure_throughput(analyze_image, images, concurrency, seconds / 10)
            barrier.wait()
            latency = mean(measure_durations(analyze_image, images, seconds / 2)) if is_first else None
            barrier.wait()
            results[input_name] = latency, _measure_throughput(analyze_image, images, concurrency, seconds)
        return results
    except BaseException:
        barrier.abort()
        raise


def _measure_throughput(analyze_image, images, concurrency, seconds):
    orders = [random.Random(seed).sample(images, len(images)) for seed in range(concurrency)]
    with ThreadPoolExecutor(concurrency) as pool:
        return sum(
            len(durations) / sum(durations)
            for durations in pool.map(lambda shuffled: measure_durations(analyze_image, shuffled, seconds), orders)
        )
