"""ONNX Runtime sessions, dynamic batching and thread allocation."""
