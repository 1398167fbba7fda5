"""Makes the peers' int8 file with onnxruntime's quantiser, in a process of its own."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from autotune.comparison.engines import Setup
from autotune.errors import first_line

PER_CHANNEL_OPSET = 13


def quantise(
    source: Path, target: Path, samples: Iterator[dict[str, Any]], *, static: bool = True, has_dot_products: bool = True
) -> None:
    """Each channel of weights gets a scale. Static is QDQ, with unsigned activations. Dynamic has 7-bit weights where
    the peers' sums would saturate, as onnxruntime advises."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source.resolve())
    if any(opset.version < PER_CHANNEL_OPSET for opset in model.opset_import if opset.domain in ("", "ai.onnx")):
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    with TemporaryDirectory(dir=target.parent) as folder:
        onnx.save(model, source := Path(folder, "prepared.onnx"))
        if not static:
            quantization.quantize_dynamic(source, target, per_channel=True, reduce_range=not has_dot_products)
            return
        with suppress(Exception):  # it folds batch norms, which the quantiser can do without
            quantization.quant_pre_process(source, folded := Path(folder, "folded.onnx"), skip_symbolic_shape=True)
            source = folded
        reader, unsigned = SimpleNamespace(get_next=lambda: next(samples, None)), quantization.QuantType.QUInt8
        quantization.quantize_static(source, target, reader, per_channel=True, activation_type=unsigned)


def main(folder: str, *flags: str) -> None:
    setup = Setup.read(Path(folder))
    try:
        samples = setup.samples(Path(folder), "calibrating")
        quantise(Path(setup.onnx), Path(setup.int8), samples, static="static" in flags, has_dot_products="dot" in flags)
    except Exception as error:  # it has many exceptions of its own
        sys.exit(first_line(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
