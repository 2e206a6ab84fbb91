"""From checkpoints to a bundle: ONNX conversion, quantization and calibration."""
