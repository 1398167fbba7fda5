"""TFLite's operators in ours."""

from autotune.models.tflite.call import converts

CONVERTERS = converts.filled(__name__)
