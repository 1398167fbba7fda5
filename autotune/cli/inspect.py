"""`autotune inspect`"""

from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
from autotune.errors import InputError
from autotune.paths import absolute

if TYPE_CHECKING:
    from autotune.planning.model import Model
    from autotune.planning.plan import Planned


@click.command()
@options.model()
@options.input_shapes
@options.outputs
@click.option("--emit", metavar="DIR", help="Write each kernel of the plan there, as a file that compiles on its own.")
@options.device
@click.option("--like", metavar="GPU", help=options.LIKE_HELP)
@options.placement
@options.precision
@options.threads
@options.cache
@options.overlay
@options.as_json
def inspect(
    model: str, input_shapes: dict[str | None, str], outputs: list[str], emit: str | None, as_json: bool, **plan: Any
) -> None:
    """Show a model's layers as they run, after folding and fusion. The options after --emit choose the plan.

    With a narrow --precision, these are the plan's own layers, each with its number format. With --like, each has its
    default kernel on that GPU.
    """
    from autotune.cache.codecs import config_text
    from autotune.export import kernel_files
    from autotune.families import families_for
    from autotune.models import read_model
    from autotune.ops import format_shape
    from autotune.planning.model import Model
    from autotune.reports.tables import printable, table

    graph = read_model(model, input_shapes, outputs)
    simplified = Model(graph)
    is_narrow, is_elsewhere = plan["precision"] != "fp32", plan["like"] is not None
    planned = _planned(simplified, **plan) if is_narrow or is_elsewhere or emit is not None else None
    network = planned.network if planned and (is_narrow or is_elsewhere) else simplified.layer_by_layer
    files = [] if emit is None or not planned else list(map(str, kernel_files.emit(planned, absolute(emit))))
    columns = {"format": planned.formats} if planned and is_narrow else {}
    if planned and is_elsewhere:
        columns["kernel"] = [f"{pick.family.key} {config_text(pick.config)}" for pick in planned.decisions.picks]
    extras = [{name: column[index] for name, column in columns.items()} for index in range(len(network.layers))]
    notes = [*graph.notes, *([planned.caution] if planned and planned.caution else [])]
    layers = [
        {
            "name": layer.name,
            "op": layer.problem.op,
            "shape": layer.problem.shape_text,
            "flops": layer.problem.flops,
            "fallback": not families_for(layer.problem, "cpu"),
        }
        | own
        for layer, own in zip(network.layers, extras, strict=True)
    ]
    options.note(*notes)
    if as_json:
        shapes = {"inputs": graph.input_shapes, "outputs": graph.output_shapes}
        found = {"flops": graph.flops, "layers": layers, "notes": notes, "files": files}
        found |= {"flush_period": planned.flush_period} if planned and is_elsewhere else {}
        options.print_json({"model": graph.name, **shapes, **found})
        return
    rows = [
        [layer.name, layer.problem.op, f"{layer.problem.flops / 1e6:.2f}", *own.values(), layer.problem.shape_text]
        for layer, own in zip(network.layers, extras, strict=True)
    ]
    click.echo(table(["Layer", "Operator", "MFLOP", *map(str.title, columns), "Shape"], rows, right=[2]) + "\n")
    for kind, tensors in (("Input", graph.input_shapes), ("Output", graph.output_shapes)):
        for name, shape in tensors.items():
            click.echo(f"{kind} {printable(name)}: {format_shape(shape)}")
    click.echo(f"{len(layers)} layers, {len(network.distinct)} distinct problems, {graph.flops / 1e9:.3f} GFLOP")
    if planned and is_elsewhere:
        period = f"every {planned.flush_period} commands" if planned.flush_period else "only at the end"
        click.echo(f"The queue is flushed {period}")
    if emit is not None:
        click.echo(f"{len(files)} kernels written to {printable(emit)}")


def _planned(model: "Model", placement: str, like: str | None, **plan: Any) -> "Planned":
    from autotune.backends.opencl.device import OPENCL
    from autotune.backends.opencl.stand_ins import machine_like
    from autotune.planning.planner import decide
    from autotune.runtime.sources import Sources
    from autotune.selection.lookup import Knowledge
    from autotune.selection.plan_keys import machine_for

    sources = Sources.of(plan["cache"], plan["overlay"])
    contents = sources.read()
    if like is None:
        machine = machine_for(plan["device"], plan["threads"], placement, contents, sources.brings_code)
    elif plan["device"] in ("auto", OPENCL):
        machine, placement = machine_like(like, placement), OPENCL
    else:
        raise InputError(f"--like stands for a device; leave out --device {plan['device']}")
    return decide(model, machine.in_precision(plan["precision"]), placement, Knowledge(contents))
