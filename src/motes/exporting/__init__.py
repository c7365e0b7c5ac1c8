"""Conversion to ONNX and OpenVINO, and INT8 quantisation."""
