"""Serves one of the pipelines with LitServe."""

import litserve
import typer

from benchmarks.pipeline_loader import SMEARSCOPE, load_pipeline
from models.runtime.threads import count_usable_cores


class PipelineApi(litserve.LitAPI):
    def __init__(self, name, device, threads):
        super().__init__(api_path="/analyze")
        self.pipeline_arguments = name, device, threads

    def setup(self, device):
        self.analyze_image, _ = load_pipeline(*self.pipeline_arguments)

    def decode_request(self, request):
        return request["files"].file.read()

    def predict(self, image_bytes):
        return self.analyze_image(image_bytes)

    def encode_response(self, output):
        return output.model_dump(mode="json") if self.pipeline_arguments[0] == SMEARSCOPE else {"cells": output}


def main(name: str, device: str, port: int, workers: int) -> None:
    pipeline = PipelineApi(name, device, max(1, count_usable_cores() // workers))
    # The pipeline opens its own device.
    server = litserve.LitServer(pipeline, "cpu", workers_per_device=workers, timeout=False, fast_queue=True)
    server.run_tool("127.0.0.1", port, num_api_servers=1, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
