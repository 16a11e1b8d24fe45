"""Writes ONNX files, and runs them on onnxruntime."""
