"""The libraries that run a network: torch, ONNX Runtime and OpenVINO."""
