"""`autotune run`"""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from autotune.cli import options

TIMED_SECONDS = 0.3


@click.command()
@options.model()
@click.option(
    "--input", "files", multiple=True, metavar="[NAME=]FILE", help="An input, as .npy or .npz. Default: random."
)
@click.option("--output", metavar="FILE", help="Write the outputs to this .npz file.")
@options.input_shapes
@options.outputs
@options.any_device
@options.placement
@options.loading
@options.as_json
def run(model: str, files: Sequence[str], output: str | None, as_json: bool, **settings: Any) -> None:
    """Run a model with the best that the cache knows."""
    from collections import Counter
    from statistics import median

    from autotune.cli.arrays import write_outputs
    from autotune.ops import format_shape
    from autotune.remote.address import is_remote
    from autotune.remote.session import load_remote
    from autotune.reports.tables import milliseconds, table
    from autotune.runtime.load import load
    from autotune.runtime.run_options import RunOptions
    from autotune.tuning.sample_files import read_inputs

    written = options.output_files({"--output": output})
    given = read_inputs(files)
    settings["input_shapes"] = {name: array.shape for name, array in given.items()} | settings["input_shapes"]
    remote = load_remote(RunOptions(model, **settings)) if is_remote(settings["device"]) else None
    with warnings.catch_warnings(record=True) as warned:  # one may be a note of the session too
        session = remote or load(model, **settings)
    inputs = session.random_inputs() | {name or next(iter(session.inputs)): array for name, array in given.items()}
    for name, shape in session.inputs.items():  # ncnn's inputs have no batch axis
        inputs[name] = inputs[name][None] if (1, *inputs[name].shape) == shape else inputs[name]
    options.note(*dict.fromkeys([*(str(warning.message) for warning in warned), *session.notes]))
    outputs = session.run(inputs)
    if output:
        with written.writing("--output") as path:
            write_outputs(path, outputs)
    times = remote.times(TIMED_SECONDS) if remote else []
    while not remote and sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        session.run(inputs)
        times.append(time.perf_counter() - started)
    backends, origins = (Counter(getattr(layer, field) for layer in session.layers) for field in ("backend", "origin"))
    if len(given) < len(inputs):
        options.note("inputs that were not given with --input are random")
    if origins.keys() - {"exact"}:
        options.note("not every layer is tuned for this machine; `autotune tune` does that")
    # A head may give no detections, text, a sequence or nothing.
    made = {name: (len(value),) if isinstance(value, list) else np.shape(value) for name, value in outputs.items()}
    rows = [[name, format_shape(made[name]), *_statistics(value)] for name, value in outputs.items()]
    placed, ms = ", ".join(f"{count} on {backend}" for backend, count in backends.items()), 1e3 * median(times)
    text = table(["Output", "Shape", "Min", "Mean", "Max"], rows, right=(2, 3, 4))
    text += f"\n\n{milliseconds(ms)} ms, the median of {len(times)} runs. Layers: {placed or 'none'}."
    if (formats := Counter(layer.precision for layer in session.layers)).keys() - {"fp32"}:
        text += f" Formats: {', '.join(f'{count} in {name}' for name, count in formats.most_common())}."
    figures = {"latency_ms": ms, "device_bytes": session.device_bytes, "backends": backends, "origins": origins}
    options.show(as_json, text, outputs=made, **figures, formats=formats)


def _statistics(value: Any) -> list[str]:
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
        return [f"{statistic:.4g}" for statistic in (value.min(), value.mean(), value.max())]
    return [""] * 3
