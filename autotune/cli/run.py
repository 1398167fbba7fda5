"""`autotune run`"""

import time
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
@options.precision
@options.threads
@options.max_memory
@options.cache
@options.overlay
@click.option("--binaries/--no-binaries", default=True, help="Whether to run the code that the cache holds.")
@options.no_shipped
@options.as_json
def run(
    model: str,
    files: Sequence[str],
    output: str | None,
    input_shapes: dict[str | None, Any],
    no_shipped: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a model with the best that the cache knows."""
    from collections import Counter
    from statistics import median

    from autotune.cli.arrays import read_inputs, write_outputs
    from autotune.ops import format_shape
    from autotune.remote.address import is_remote
    from autotune.remote.session import load_remote
    from autotune.reports.tables import milliseconds, table
    from autotune.runtime.load import load
    from autotune.runtime.run_options import RunOptions

    written = options.output_files({"--output": output})
    given = read_inputs(files)
    shapes = {name: array.shape for name, array in given.items()} | input_shapes
    settings |= {"input_shapes": shapes, "shipped": not no_shipped}
    remote = load_remote(RunOptions(model, **settings)) if is_remote(settings["device"]) else None
    session = remote or load(model, **settings)
    inputs = session.random_inputs() | {name or next(iter(session.inputs)): array for name, array in given.items()}
    for name, shape in session.inputs.items():  # ncnn's inputs have no batch axis
        inputs[name] = inputs[name][None] if (1, *inputs[name].shape) == shape else inputs[name]
    for note in session.notes:
        options.note(note)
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
        click.echo("Note: inputs that were not given with --input are random.", err=True)
    if origins.keys() - {"exact"}:
        click.echo("Note: not every layer is tuned for this machine; `autotune tune` does that.", err=True)
    # A head may give no detections, text, a sequence or nothing.
    made = {name: (len(value),) if isinstance(value, list) else np.shape(value) for name, value in outputs.items()}
    if as_json:
        options.print_json(
            {
                "outputs": made,
                "latency_ms": 1e3 * median(times),
                "device_bytes": session.device_bytes,
                "backends": backends,
                "origins": origins,
            }
        )
        return
    rows = [[name, format_shape(made[name]), *_statistics(value)] for name, value in outputs.items()]
    placed = ", ".join(f"{count} on {backend}" for backend, count in backends.items()) or "none"
    click.echo(table(["Output", "Shape", "Min", "Mean", "Max"], rows, right=(2, 3, 4)))
    click.echo(f"\n{milliseconds(1e3 * median(times))} ms, the median of {len(times)} runs. Layers: {placed}.")


def _statistics(value: Any) -> list[str]:
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
        return [f"{statistic:.4g}" for statistic in (value.min(), value.mean(), value.max())]
    return [""] * 3
