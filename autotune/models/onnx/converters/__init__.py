"""A converter for each ONNX operator that ours can express."""

from autotune.models.onnx.call import converts

CONVERTERS = converts.filled(__name__)
