"""Reads and writes ONNX. Its modules are the only ones that import the onnx package."""
