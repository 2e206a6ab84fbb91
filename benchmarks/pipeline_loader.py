"""The benchmarked pipelines, each as a function from an encoded image to its result."""

from benchmarks.peers.pipelines import FAST, PAPERS
from models.analyzer import Analyzer
from models.bundle.loader import Bundle

SMEARSCOPE = "smearscope"
PEERS = {"fast": FAST, "papers": PAPERS}


def load_pipeline(name, device, threads):
    """Return the pipeline's function and its maximum concurrency."""
    if name in PEERS:
        return PEERS[name].load_pipeline(device, threads), 1
    analyzer = Analyzer(Bundle.read(), device, threads)
    return lambda image_bytes: analyzer.analyze(image_bytes, "field"), analyzer.max_concurrency
