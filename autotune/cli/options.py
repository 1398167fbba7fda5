"""Options that several commands share."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.runtime.planner import Model


def model(required: bool = True) -> Callable[[Any], Any]:
    return click.option("--model", required=required, metavar="NAME|FILE", help="A zoo model, or a model file.")


def models(required: bool = True, help: str = "Repeat it for several.") -> Callable[[Any], Any]:
    return click.option("--model", "models", multiple=True, required=required, metavar="NAME|FILE", help=help)


def read_models(names: Sequence[str], input_shapes: dict[str | None, str]) -> list["Model"]:
    from autotune.models import read_model
    from autotune.runtime.planner import Model

    return [Model(read_model(name, input_shapes)) for name in dict.fromkeys(names)]


def note(message: str) -> None:
    from autotune.reports.tables import printable

    click.echo(f"Note: {printable(message)}.", err=True)


def _input_shapes(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str | None, str]:
    shapes: dict[str | None, str] = {}
    for text in texts:
        name, _, shape = text.rpartition("=")
        if (name or None) in shapes:
            raise InputError(f"--input-shape is given twice for {name or 'the input'}; write NAME=SHAPE once for each")
        shapes[name or None] = shape
    return shapes


input_shapes = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    callback=_input_shapes,
    metavar="[NAME=]SHAPE",
    help="Set or override an input's size, such as 1x3x224x224.",
)
device = click.option(
    "--device",
    default="auto",
    metavar="DEVICE",
    help="cpu, or opencl or opencl:N beside the CPU. The default is a real GPU, or else cpu.",
)
placement = click.option(
    "--placement", default="auto", metavar="auto|cpu|opencl", help="Force every layer to one side."
)
threads = click.option("--threads", type=int, metavar="N", help="The most threads that the CPU backend uses.")
cache = click.option("--cache", metavar="FILE", help="The cache file. Default: AUTOTUNE_CACHE, else the user's own.")
overlay = click.option("--overlay", metavar="FILE", help="A cache for local tuning, which goes before --cache.")
max_memory = click.option(
    "--max-memory", metavar="SIZE", help="Trade speed to hold weights and tensors in this, such as 64MB."
)
no_shipped = click.option("--no-shipped", is_flag=True, help="Ignore the tunings that come with the package.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))
