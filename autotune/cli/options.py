"""Options that several commands share."""

import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from autotune.errors import InputError
from autotune.output_files import OutputFiles
from autotune.paths import PathLike, absolute, built_path, cache_path

if TYPE_CHECKING:
    from autotune.bundles.sizes import Sized
    from autotune.cache import Contents

MODEL_HELP = "A zoo model; an ONNX, TFLite, ncnn, TNN or .pt2 file; or package.module:function, for a torch module."


def model(required: bool = True) -> Callable[[Any], Any]:
    option = click.option("--model", required=required, metavar="NAME|FILE", help=MODEL_HELP)
    return lambda command: option(weights(command))


def weights(command: Callable[..., Any]) -> Any:
    """Adds --weights, which reaches the command as part of its model."""

    @functools.wraps(command)
    def with_weights(checkpoint: str | None, **given: Any) -> Any:
        if checkpoint is not None:
            from autotune.models.torch_model import with_torch_options

            if "models" in given:
                given["models"] = [with_torch_options(name, None, checkpoint) for name in given["models"] or [None]]
            else:
                given["model"] = with_torch_options(given["model"], None, checkpoint)
        return command(**given)

    help = "For a torch model: safetensors, or a weights-only checkpoint."
    return click.option("--weights", "checkpoint", metavar="FILE", help=help)(with_weights)


def models(required: bool = True, help: str = "Repeat it for several.") -> Callable[[Any], Any]:
    return click.option("--model", "models", multiple=True, required=required, metavar="NAME|FILE", help=help)


def read_tuned(
    names: Sequence[str], input_shapes: dict[str | None, str], outputs: Sequence[str], contents: "Contents"
) -> list["Sized"]:
    """As a tune reads them. With no sizes given, at those that the cache has."""
    from autotune.bundles.sizes import read_sized

    return [read_sized(name, input_shapes, outputs, contents) for name in dict.fromkeys(names)]


def note(*messages: str) -> None:
    from autotune.reports.tables import printable

    for message in messages:
        click.echo(f"Note: {printable(message)}.", err=True)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _input_shapes(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str | None, str]:
    shapes: dict[str | None, str] = {}
    for text in texts:
        name, _, shape = text.rpartition("=")
        shapes[name or None] = f"{shapes[name or None]};{shape}" if (name or None) in shapes else shape
    return shapes


def _axes(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    axes: dict[str, str] = {}
    for name, _, sizes in (text.rpartition("=") for text in texts):
        if not (name := name.strip()):
            raise InputError(f"--axis {sizes} names no axis; write NAME=SIZES, such as sequence_length=8..128")
        axes[name] = f"{axes[name]},{sizes}" if name in axes else sizes
    return axes


def input_shapes(command: Callable[..., Any]) -> Any:
    """Adds --input-shape, and --axis, which reaches the command as the shapes that it stands for."""

    @click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        callback=_input_shapes,
        metavar="[NAME=]SHAPE",
        help="Set or override an input's size, such as 1x3x224x224; or several, or a range: 1x3x32x100..400.",
    )
    @click.option(
        "--axis",
        "axes",
        multiple=True,
        callback=_axes,
        metavar="NAME=SIZES",
        help="Set an open axis by the file's own name: sequence_length=8..128, or 8,32,128, or one size.",
    )
    @functools.wraps(command)
    def with_shapes(axes: dict[str, str], **given: Any) -> Any:
        if axes:
            from autotune.models.open_sizes import with_axes
            from autotune.ops import format_shape
            from autotune.runtime.load import holds_model

            if len(names := [*filter(None, given.get("models") or [given.get("model")])]) != 1:
                raise InputError("--axis belongs to one --model; give exactly one")
            if holds_model(names[0]):
                raise InputError(f"{names[0]} is a bundle, and needs no --axis; give --input or --input-shape")
            found = with_axes(names[0], given["input_shapes"], axes, given.get("outputs"))
            given["input_shapes"] = {name: ";".join(map(format_shape, shapes)) for name, shapes in found.items()}
        return command(**given)

    return with_shapes


outputs = click.option(
    "--outputs",
    multiple=True,
    callback=lambda context, parameter, texts: [name.strip() for text in texts for name in text.split(",")],
    metavar="NAME,...",
    help="Cut the model at these tensors, or at layers as `inspect` lists them.",
)
kernel = click.option(
    "--kernel",
    multiple=True,
    metavar="FILE",
    help="Your own kernel's YAML file, or a Python file of implementations. Repeat it for several.",
)
_LOCAL_DEVICES = "cpu, or beside it opencl[:N], torch, cuda[:N], mps or xpu. Default: a real GPU, or else cpu."
_REMOTE_DEVICES = "ssh://user@host[:port] or adb://SERIAL is a board or a phone; #cpu after it takes its CPU alone."
device = click.option("--device", default="auto", metavar="DEVICE", help=_LOCAL_DEVICES)


def any_device(command: Callable[..., Any], local: str = _LOCAL_DEVICES) -> Any:
    """`--device` for commands that reach remote ones too. `--opencl-library` becomes a part of the device's name."""

    @click.option("--device", default="auto", metavar="DEVICE", help=f"{local} {_REMOTE_DEVICES}")
    @click.option("--opencl-library", metavar="PATH", help="A remote device's OpenCL driver, if it is not found.")
    @functools.wraps(command)
    def named(device: str, opencl_library: str | None, **arguments: Any) -> Any:
        from autotune.remote.address import with_library

        return command(device=with_library(device, opencl_library) if opencl_library else device, **arguments)

    return named


placement = click.option(
    "--placement", default="auto", metavar="auto|cpu|opencl|torch", help="Force every layer to one side."
)
LIKE_HELP = "Plan for a GPU that is not attached, such as mali-g610, adreno-660 or nvidia-h100."
precision = click.option(
    "--precision",
    default="fp32",
    metavar="FORMAT",
    help="fp32; auto, the fastest formats within the tolerance; or int16, int8, bf16, fp16 or tf32 alone.",
)
samples = click.option(
    "--input",
    "files",
    multiple=True,
    metavar="[NAME=]PATH",
    help="A sample to check on, as .npy or .npz, or a folder of them. Repeat it for more.",
)
threads = click.option("--threads", type=int, metavar="N", help="The most threads that the CPU backend uses.")
cache = click.option("--cache", metavar="FILE", help="The cache file. Default: AUTOTUNE_CACHE, else the user's own.")
overlay = click.option("--overlay", metavar="FILE", help="A cache for local tuning, which goes before --cache.")
max_memory = click.option(
    "--max-memory", metavar="SIZE", help="Trade speed to hold weights and tensors in this, such as 64MB."
)
interval = click.option(
    "--interval", metavar="TIME", help="Time plans at one run in this time, such as 33ms, idle in between."
)
shipped = click.option(
    "--no-shipped",
    "shipped",
    is_flag=True,
    callback=lambda context, parameter, is_given: not is_given,
    help="Ignore the tunings that come with the package.",
)
packed_weights = click.option(
    "--packed-weights", is_flag=True, help="Store the weights as each plan reads them: larger, and quicker to start."
)
binaries = click.option("--binaries/--no-binaries", default=True, help="Whether to run the code that the cache holds.")
loading = together(precision, threads, max_memory, cache, overlay, binaries, shipped)
style = click.option("--format", "style", type=click.Choice(["table", "markdown", "csv", "json"]), default="table")
sampler = click.option(
    "--sampler", default="model", show_default=True, metavar="model|tpe|random", help="What draws the trials."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def show(as_json: bool, text: str, /, **fields: Any) -> None:
    click.echo(json.dumps(fields, indent=2) if as_json else text)


def output_files(paths: Mapping[str, PathLike | None]) -> OutputFiles:
    """The files that the running command writes, by option. It reads those that its other options name."""
    given = click.get_current_context().params
    read: list[PathLike] = [cache_path(given.get("cache")), built_path()]
    read += map(absolute, filter(None, [given.get("overlay")]))
    for name in ("model", "models", "checkpoint", "files", "file", "matrices", "kernel"):
        values = given.get(name) or ()
        for value in [values] if isinstance(values, str) else values:
            read += filter(os.path.isfile, (absolute(value), value.partition("=")[2]))
    return OutputFiles(paths, read)
