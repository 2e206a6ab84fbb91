import itertools
import time

import numpy as np


def measure_durations(function, inputs, seconds):
    """Call `function` on `inputs` cyclically for `seconds`, and return each call's duration."""
    durations, deadline = [], time.perf_counter() + seconds
    for argument in itertools.cycle(inputs):
        durations.append(time_call(function, argument))
        if time.perf_counter() > deadline:
            return durations


def run_interleaved(trials, rounds):
    """Interleave `trials` to cancel drift in machine speed. Each returns metrics by key; return their medians."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {
        name: {key: tuple(np.median([result[name][key] for result in results], axis=0)) for key in metrics}
        for name, metrics in results[0].items()
    }


def time_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time
