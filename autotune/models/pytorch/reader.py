"""Reads a torch model into a graph. What has no kernel here becomes layers, and a head, that torch runs."""

import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils import _pytree as pytree

from autotune.errors import InputError, unknown_name, warn
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.builder import Builder
from autotune.models.files import check_file, record_weights
from autotune.models.pytorch.archive import read_archive
from autotune.models.pytorch.checkpoints import fitting_weights
from autotune.models.pytorch.exporting import export, exported_of, holds_for
from autotune.models.pytorch.factory import make_model
from autotune.models.pytorch.inference import Inferred, infer
from autotune.models.pytorch.regions import TorchHead, as_array, seen_as
from autotune.models.pytorch.symbols import Symbols, assume
from autotune.models.pytorch.trace import Exported, Port, Ref
from autotune.models.pytorch.walk import Walk, has_fixed_form, operators_of
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.torch_model import TorchModel, is_factory
from autotune.ops import Shape, format_shape
from autotune.ops.dims import FixedSizeError, agree, are_fixed, typical
from autotune.ops.shapes import check_size


def read_torch(source: TorchModel, input_shapes: InputShapes | OpenShapes | None = None) -> Graph:
    model, examples, notes = source.model, source.example_inputs, []
    if is_factory(model):
        model, made = make_model(model)
        examples = made if examples is None else examples
        if isinstance(model, torch.nn.Module) and any(module.training for module in model.modules()):
            notes.append(f"{source.model} gives a module in training mode; it is read in evaluation mode")
            model.eval()
    axes, is_module = input_shapes if isinstance(input_shapes, OpenShapes) else None, isinstance(model, torch.nn.Module)
    if is_module:
        exported = _of_module(getattr(model, "_orig_mod", model), examples, input_shapes)
        input_shapes = None
    else:
        if not isinstance(model, torch.export.ExportedProgram):
            check_file(Path(model))
        is_program = isinstance(model, torch.export.ExportedProgram)
        exported = exported_of(model, "exported program") if is_program else read_archive(Path(model))
        given = [tuple(x.shape) for x in pytree.tree_leaves(examples) if hasattr(x, "shape")]
        input_shapes = input_shapes or dict(zip(exported.trace.inputs, given, strict=False))
    trace = exported.trace
    if source.weights is not None:
        state = {name: trace.constants[tensor] for name, tensor in exported.state.items()}
        weights = fitting_weights(Path(source.weights), state)
        trace = replace(trace, constants={**trace.constants, **{exported.state[k]: v for k, v in weights.items()}})
    if any(getattr(value, "is_meta", False) for value in trace.constants.values()):
        raise InputError(f"{exported.name} is on the meta device, so it has no weights; give them with --weights")
    record_weights(as_array(x).ravel() for x in map(trace.constants.get, exported.state.values()) if has_fixed_form(x))

    def read() -> Graph:
        stated, names = {port.name: port.example for port in exported.ports}, _axis_names(exported.ports)
        declared = {port.name: tuple(map(names.get, port.symbols, port.example)) for port in exported.ports}
        shapes = axes.resolve(declared, stated) if axes else resolve_shapes(stated, input_shapes)
        if not is_module:
            _check_shapes(exported, shapes)
        elif not holds_for(exported, list(shapes.values())):
            raise FixedSizeError("torch has traced it for other sizes")
        symbols = Symbols(shapes.values())
        blanks = [symbols.blank(shapes[port.name], port.dtype) for port in exported.ports]
        return graph_of(exported.name, infer(trace, blanks, symbols), exported.outputs)

    graph = axes.settle(read) if axes else read()  # here, so that it is exported once
    if is_module and model.training:
        warn(f"{exported.name} is in training mode, and is read as such; call .eval() on it first")
    graph.open_axes = {p.name: tuple(axis for axis, symbol in enumerate(p.symbols) if symbol) for p in exported.ports}
    graph.notes[:0] = notes
    return graph


def _of_module(module: Any, examples: Any, input_shapes: InputShapes | OpenShapes | None) -> Exported:
    name, axes = type(module).__name__, None
    if isinstance(input_shapes, OpenShapes):
        axes, input_shapes = input_shapes, input_shapes.shapes
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("a TorchScript module cannot be exported; give the nn.Module that it was made from")
    parameters = [p for p in inspect.signature(module.forward).parameters.values() if p.kind != p.VAR_KEYWORD]
    device = next((p.device for p in module.parameters()), "cpu")
    if examples is None:
        if not input_shapes:
            raise InputError(f"{name} needs an example of its input; give example_inputs=(x,), or --input-shape")
        names = [p.name for i, p in enumerate(parameters) if p.default is p.empty or p.name in input_shapes]
        shapes = resolve_shapes(dict.fromkeys(names or [p.name for p in parameters[:1]]), input_shapes)
        for shape in shapes.values():
            check_size(shape)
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
    exported = export(module, args, kwargs)
    stated, opened = {port.name: port.example for port in exported.ports}, []
    if axes:
        axes.resolve(_by_axes(stated, axes.values), stated)
        shapes, opened = axes.typical_shapes, list(axes.open_axes.values())
    elif (shapes := resolve_shapes(stated, input_shapes)) == stated:
        return exported
    sizes = iter(shapes.values())
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.new_zeros(next(sizes)), (args, kwargs))
    return export(module, args, kwargs, opened)


def _by_axes(stated: Mapping[str, Shape], wanted: Collection[str]) -> dict[str, tuple[int | str, ...]]:
    """A module's inputs, open along these axes: `batch`, or `x:1` for all that have the shape of `x`."""
    declared, names = {}, ["batch"]
    for name, shape in stated.items():
        alike = [name, *(other for other in stated if stated[other] == shape)]
        has_batch = shape[:1] == next(iter(stated.values()))[:1]
        each = [
            ["batch"] * (has_batch and not place) + [f"{other}:{place}" for other in alike]
            for place in range(len(shape))
        ]
        declared[name] = tuple(next((a for a in own if a in wanted), n) for own, n in zip(each, shape, strict=True))
        names += [axis for own in each for axis in own]
    for axis in set(wanted) - set(names):
        raise unknown_name("axis", axis, names)
    return declared


def _axis_names(ports: Sequence[Port]) -> dict[Any, str]:
    """A program keeps no names of axes, so each is called by its first place."""
    names = dict[Any, str]()
    for port in ports:
        for place, symbol in ((place, symbol) for place, symbol in enumerate(port.symbols) if symbol):
            names.setdefault(symbol, f"{port.name}:{place}" if place or "batch" in names.values() else "batch")
    return names


def _check_shapes(exported: Exported, shapes: Mapping[str, Shape]) -> None:
    """A program holds only for the sizes that it was exported for."""
    sizes = dict[Any, int]()
    for port in exported.ports:
        for axis, (size, example, symbol) in enumerate(zip(shapes[port.name], port.example, port.symbols, strict=True)):
            least, most = exported.ranges.get(symbol, (1, np.inf)) if symbol else (example, example)
            least = 1 if symbol and least <= 2 else least  # the exporter assumes 2 of any open size
            if symbol in sizes or not symbol:
                least = most = typical(sizes.get(symbol, example))
                fits = agree(size, sizes.get(symbol, example))
            else:
                fits = int(least) <= size <= (most if math.isinf(most) else int(most))
            if not fits:
                allowed = f"{least:.0f}" if least == most else f"{least:.0f} to {most:.0f}"
                given = format_shape(tuple(map(typical, shapes[port.name])))
                raise InputError(
                    f"input {port.name!r} cannot be {given}: it was exported with {allowed} "
                    f"along axis {axis}; export it again at that size, or with dynamic_shapes"
                )
            sizes |= {symbol: size} if symbol else {}
    long = {symbol: size for symbol, size in sizes.items() if size > 1}
    for condition in (condition for condition in exported.conditions if condition.free_symbols <= long.keys()):
        with suppress(*[FixedSizeError] * are_fixed(*long.values())):  # one on fractions goes unchecked
            if not assume([condition], long):
                names = {
                    symbol: sympy.Symbol(name, integer=True) for symbol, name in _axis_names(exported.ports).items()
                }
                raise InputError(
                    f"{exported.name} was exported for sizes with {condition.xreplace(names)}; export it again at these"
                )


def graph_of(name: str, inferred: Inferred, names: Sequence[str], lent: Collection[int] = ()) -> Graph:
    """`names` has one for each of the trace's outputs. Those that are None are left out. `lent` is as for `Walk`."""
    build, trace, examples, symbols = Builder(name), inferred.trace, inferred.examples, inferred.symbols
    symbols.add_guards()
    for tensor in trace.inputs:
        if not has_fixed_form(examples[tensor]):
            raise InputError(f"input {tensor!r} does not hold real numbers; give its parts as inputs of their own")
    inputs = [build.input(x, symbols.shape(examples[x]), seen_as(examples[x].dtype)) for x in trace.inputs]
    walk = Walk(build, inferred, inputs, lent)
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
    ours = {key: x for key, x in results.items() if _fits_a_plan(examples.get(x), symbols, x in walk.opaque)}
    head = None
    if late := [key for key in results if key not in ours]:
        part = walk.part([], [results[key] for key in late])
        reads = {f"before the head: {tensor}": tensor for tensor in part.inputs or trace.inputs[:1]}
        types = tuple(map(walk.type_of, part.inputs))
        head, ours = TorchHead(part, types, tuple(reads), tuple(late), tuple(results)), ours | reads
    dtypes = {key: seen_as(walk.type_of(tensor)) for key, tensor in ours.items()}
    graph = build.finish({key: walk.operand(tensor) for key, tensor in ours.items()}, dtypes)
    graph.head = head
    symbols.add_guards()
    if regions := [node.problem["runs"] for node in graph.nodes if node.problem.falls_back]:
        listed = ", ".join(sorted({operator for region in regions for operator in region.operators}))
        graph.notes.append(f"torch runs {len(regions)} layer{'s' * (len(regions) > 1)} that cannot be tuned: {listed}")
    if head:
        graph.notes.append(
            f"torch makes {', '.join(map(repr, head.makes))} after each run, outside the plan, since no tensor "
            f"of a fixed size can hold what it computes: {', '.join(operators_of(head.trace)) or 'a plain value'}"
        )
    return graph


def _fits_a_plan(example: Any, symbols: Symbols, is_opaque: bool) -> bool:
    return (
        has_fixed_form(example) and 0 not in symbols.shape(example) and (not is_opaque or example.is_floating_point())
    )
