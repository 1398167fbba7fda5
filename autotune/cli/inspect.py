"""`autotune inspect`"""

import click

from autotune.cli import options


@click.command()
@options.model()
@options.input_shapes
@options.outputs
@options.as_json
def inspect(model: str, input_shapes: dict[str | None, str], outputs: list[str], as_json: bool) -> None:
    """Show a model's layers as they run, after folding and fusion."""
    from autotune.families import families_for
    from autotune.models import read_model
    from autotune.ops import format_shape
    from autotune.planning.planner import Model
    from autotune.reports.tables import printable, table

    graph = read_model(model, input_shapes, outputs)
    network = Model(graph).layer_by_layer
    layers = [
        {
            "name": layer.name,
            "op": layer.problem.op,
            "shape": layer.problem.shape_text,
            "flops": layer.problem.flops,
            "fallback": not families_for(layer.problem, "cpu"),
        }
        for layer in network.layers
    ]
    for note in graph.notes:
        options.note(note)
    if as_json:
        shapes = {"inputs": graph.input_shapes, "outputs": graph.output_shapes}
        options.print_json(
            {"model": graph.name, **shapes, "flops": graph.flops, "layers": layers, "notes": graph.notes}
        )
        return
    rows = [
        [layer.name, layer.problem.op, f"{layer.problem.flops / 1e6:.2f}", layer.problem.shape_text]
        for layer in network.layers
    ]
    click.echo(table(["Layer", "Operator", "MFLOP", "Shape"], rows, right=[2]) + "\n")
    for kind, tensors in (("Input", graph.input_shapes), ("Output", graph.output_shapes)):
        for name, shape in tensors.items():
            click.echo(f"{kind} {printable(name)}: {format_shape(shape)}")
    click.echo(f"{len(layers)} layers, {len(network.distinct)} distinct problems, {graph.flops / 1e9:.3f} GFLOP")
