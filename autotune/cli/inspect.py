"""`autotune inspect`"""

from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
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

    With a narrow --precision, these are the plan's own layers, each with its number format.
    """
    from autotune.export import kernel_files
    from autotune.families import families_for
    from autotune.models import read_model
    from autotune.ops import format_shape
    from autotune.planning.model import Model
    from autotune.reports.tables import printable, table

    graph = read_model(model, input_shapes, outputs)
    simplified = Model(graph)
    is_narrow = plan["precision"] != "fp32"
    planned = _planned(simplified, **plan) if is_narrow or emit is not None else None
    network = planned.network if planned and is_narrow else simplified.layer_by_layer
    files = [] if emit is None or not planned else list(map(str, kernel_files.emit(planned, absolute(emit))))
    formats = [[name] for name in planned.formats] if planned and is_narrow else [[]] * len(network.layers)
    notes = [*graph.notes, *([planned.caution] if planned and planned.caution else [])]
    layers = [
        {
            "name": layer.name,
            "op": layer.problem.op,
            "shape": layer.problem.shape_text,
            "flops": layer.problem.flops,
            "fallback": not families_for(layer.problem, "cpu"),
        }
        | ({"format": own[0]} if own else {})
        for layer, own in zip(network.layers, formats, strict=True)
    ]
    options.note(*notes)
    if as_json:
        shapes = {"inputs": graph.input_shapes, "outputs": graph.output_shapes}
        found = {"flops": graph.flops, "layers": layers, "notes": notes, "files": files}
        options.print_json({"model": graph.name, **shapes, **found})
        return
    rows = [
        [layer.name, layer.problem.op, f"{layer.problem.flops / 1e6:.2f}", *own, layer.problem.shape_text]
        for layer, own in zip(network.layers, formats, strict=True)
    ]
    click.echo(table(["Layer", "Operator", "MFLOP", *["Format"] * is_narrow, "Shape"], rows, right=[2]) + "\n")
    for kind, tensors in (("Input", graph.input_shapes), ("Output", graph.output_shapes)):
        for name, shape in tensors.items():
            click.echo(f"{kind} {printable(name)}: {format_shape(shape)}")
    click.echo(f"{len(layers)} layers, {len(network.distinct)} distinct problems, {graph.flops / 1e9:.3f} GFLOP")
    if emit is not None:
        click.echo(f"{len(files)} kernels written to {printable(emit)}")


def _planned(model: "Model", placement: str, **plan: Any) -> "Planned":
    from autotune.planning.planner import decide
    from autotune.runtime.sources import Sources
    from autotune.selection.lookup import Knowledge
    from autotune.selection.plan_keys import machine_for

    sources = Sources.of(plan["cache"], plan["overlay"])
    contents = sources.read()
    machine = machine_for(plan["device"], plan["threads"], placement, contents, sources.brings_code)
    return decide(model, machine.in_precision(plan["precision"]), placement, Knowledge(contents))
