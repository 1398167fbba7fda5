"""Reads a torch model into a graph. What has no kernel here becomes layers, and a head, that torch runs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from autotune.errors import InputError, warn
from autotune.graph import Graph
from autotune.models.builder import Builder
from autotune.models.files import check_file, record_weights
from autotune.models.pytorch.archive import read_archive
from autotune.models.pytorch.checkpoints import fitting_weights
from autotune.models.pytorch.exporting import export, exported_of
from autotune.models.pytorch.factory import make_model
from autotune.models.pytorch.inference import Inferred, infer
from autotune.models.pytorch.regions import TorchHead, as_array, seen_as
from autotune.models.pytorch.trace import Exported, Ref
from autotune.models.pytorch.walk import Walk, has_fixed_form, operators_of
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.torch_model import TorchModel, is_factory
from autotune.ops import Shape, format_shape


def read_torch(source: TorchModel, input_shapes: InputShapes | None = None) -> Graph:
    model, examples, notes = source.model, source.example_inputs, []
    if is_factory(model):
        model, made = make_model(model)
        examples = made if examples is None else examples
        if isinstance(model, torch.nn.Module) and any(module.training for module in model.modules()):
            notes.append(f"{source.model} gives a module in training mode; it is read in evaluation mode")
            model.eval()
    if isinstance(model, torch.nn.Module):
        exported = _of_module(getattr(model, "_orig_mod", model), examples, input_shapes)
        shapes = {port.name: port.example for port in exported.ports}
    else:
        if not isinstance(model, torch.export.ExportedProgram):
            check_file(Path(model))
        is_program = isinstance(model, torch.export.ExportedProgram)
        exported = exported_of(model, "exported program") if is_program else read_archive(Path(model))
        given = [tuple(x.shape) for x in pytree.tree_leaves(examples) if hasattr(x, "shape")]
        shapes = _checked_shapes(exported, input_shapes or dict(zip(exported.trace.inputs, given, strict=False)))
    trace = exported.trace
    if source.weights is not None:
        state = {name: trace.constants[tensor] for name, tensor in exported.state.items()}
        weights = fitting_weights(Path(source.weights), state)
        trace = replace(trace, constants={**trace.constants, **{exported.state[k]: v for k, v in weights.items()}})
    if any(getattr(value, "is_meta", False) for value in trace.constants.values()):
        raise InputError(f"{exported.name} is on the meta device, so it has no weights; give them with --weights")
    record_weights(as_array(x).ravel() for x in map(trace.constants.get, exported.state.values()) if has_fixed_form(x))
    blanks = [torch.empty(shapes[port.name], dtype=port.dtype, device="meta") for port in exported.ports]
    graph = graph_of(exported.name, infer(trace, blanks), exported.outputs)
    if isinstance(model, torch.nn.Module) and model.training:
        warn(f"{exported.name} is in training mode, and is read as such; call .eval() on it first")
    graph.open_axes = {p.name: tuple(axis for axis, symbol in enumerate(p.symbols) if symbol) for p in exported.ports}
    graph.notes[:0] = notes
    return graph


def _of_module(module: Any, examples: Any, input_shapes: InputShapes | None) -> Exported:
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("a TorchScript module cannot be exported; give the nn.Module that it was made from")
    parameters = [p for p in inspect.signature(module.forward).parameters.values() if p.kind != p.VAR_KEYWORD]
    device = next((p.device for p in module.parameters()), "cpu")
    if examples is None:
        if not input_shapes:
            raise InputError(f"{name} needs an example of its input; give example_inputs=(x,), or --input-shape")
        names = [p.name for i, p in enumerate(parameters) if p.default is p.empty or p.name in input_shapes]
        shapes = resolve_shapes(dict.fromkeys(names or [p.name for p in parameters[:1]]), input_shapes)
        blanks = {key: torch.zeros(shape, device=device) for key, shape in shapes.items()}
        in_order = list(blanks) == [p.name for p in parameters[: len(blanks)]]
        examples, input_shapes = tuple(blanks.values()) if in_order else blanks, None
    by_name = isinstance(examples, Mapping)
    given = (
        ((), dict(examples))
        if by_name
        else (tuple(examples) if isinstance(examples, tuple | list) else (examples,), {})
    )
    # Copies, since the exporter takes one tensor that is given twice for one input.
    given = pytree.tree_map_only(np.ndarray, lambda x: torch.tensor(x, device=device), given)
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().contiguous().clone(), given)
    if not any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves((args, kwargs))):
        raise InputError("example_inputs holds no tensor; give the module's arguments, as in example_inputs=(x,)")
    exported = exported_of(export(module, args, kwargs), name)
    stated = {port.name: port.example for port in exported.ports}
    if (shapes := resolve_shapes(stated, input_shapes)) == stated:
        return exported
    sizes = iter(shapes.values())
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.new_zeros(next(sizes)), (args, kwargs))
    return exported_of(export(module, args, kwargs), name)


def _checked_shapes(exported: Exported, input_shapes: InputShapes | None) -> dict[str, Shape]:
    """A program holds only for the sizes that it was exported for."""
    shapes, sizes = resolve_shapes({port.name: port.example for port in exported.ports}, input_shapes), dict[str, int]()
    for port in exported.ports:
        for axis, (size, example, symbol) in enumerate(zip(shapes[port.name], port.example, port.symbols, strict=True)):
            least, most = exported.ranges.get(symbol, (1, np.inf)) if symbol else (example, example)
            least = 1 if symbol and least <= 2 else least  # the exporter assumes 2 of any open size
            if symbol in sizes:
                least = most = sizes[symbol]
            if not least <= size <= most:
                allowed = f"{least:.0f}" if least == most else f"{least:.0f} to {most:.0f}"
                raise InputError(
                    f"input {port.name!r} cannot be {format_shape(shapes[port.name])}: it was exported with {allowed} "
                    f"along axis {axis}; export it again at that size, or with dynamic_shapes"
                )
            sizes |= {symbol: size} if symbol else {}
    return shapes


def graph_of(name: str, inferred: Inferred, names: Sequence[str]) -> Graph:
    """`names` has one for each of the trace's outputs. Those that are None are left out."""
    build, trace, examples = Builder(name), inferred.trace, inferred.examples
    for tensor in trace.inputs:
        if not has_fixed_form(examples[tensor]):
            raise InputError(f"input {tensor!r} does not hold real numbers; give its parts as inputs of their own")
    inputs = [build.input(x, tuple(examples[x].shape), seen_as(examples[x].dtype)) for x in trace.inputs]
    walk = Walk(build, inferred, inputs)
    walk.read()
    results = {}
    for key, result in zip(names, trace.outputs, strict=True):
        key += "_output" * (key in trace.inputs)
        if isinstance(result, Ref):
            results[key] = result.name
        elif result is not None:
            results[key], walk.constants[f"output {key}"] = f"output {key}", result
    if not results or not trace.inputs:
        raise InputError(f"{name} has no {'outputs' if trace.inputs else 'inputs'}; it has to take and return tensors")
    ours = {key: x for key, x in results.items() if _fits_a_plan(examples.get(x), x in walk.opaque)}
    head = None
    if late := [key for key in results if key not in ours]:
        part = walk.part([], [results[key] for key in late])
        reads = {f"before the head: {tensor}": tensor for tensor in part.inputs or trace.inputs[:1]}
        types = tuple(examples[tensor].dtype for tensor in part.inputs)
        head, ours = TorchHead(part, types, tuple(reads), tuple(late), tuple(results)), ours | reads
    dtypes = {key: seen_as(examples[tensor].dtype) for key, tensor in ours.items()}
    graph = build.finish({key: walk.value(tensor) for key, tensor in ours.items()}, dtypes)
    graph.head = head
    if regions := [node.problem["runs"] for node in graph.nodes if node.problem.falls_back]:
        listed = ", ".join(sorted({operator for region in regions for operator in region.operators}))
        graph.notes.append(f"torch runs {len(regions)} layer{'s' * (len(regions) > 1)} that cannot be tuned: {listed}")
    if head:
        graph.notes.append(
            f"torch makes {', '.join(map(repr, head.makes))} after each run, outside the plan, since no tensor "
            f"of a fixed size can hold what it computes: {', '.join(operators_of(head.trace)) or 'a plain value'}"
        )
    return graph


def _fits_a_plan(example: Any, is_opaque: bool) -> bool:
    return has_fixed_form(example) and example.numel() > 0 and (not is_opaque or example.is_floating_point())
