"""The shape and type of every value of a trace, and the same trace with no write in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from autotune.errors import InputError, pass_interrupt
from autotune.models.pytorch.exporting import export, first_line, holds_for, quietly, stateful
from autotune.models.pytorch.symbols import Symbols
from autotune.models.pytorch.trace import Op, Ref, Trace, function_of, names_in, substituted, tensors_in
from autotune.native.memory import mapped
from autotune.ops.dims import FixedSizeError, are_fixed

UNKNOWN = object()
"""Stands for a value of which not even the shape is known before a run."""
_WRAPPERS = ("higher_order.wrap_with", "higher_order.auto_functionalized", "higher_order.with_effects")
_CPU = torch.device("cpu")
_MAPPED_FROM = 1 << 15  # values


@dataclass(frozen=True)
class Inferred:
    trace: Trace
    """Its operators have no side effects."""
    examples: dict[str, Any]
    """Fake tensors and numbers."""
    original: dict[str, Any]
    results: tuple[Any, ...]
    """The examples of the trace as it was given, and of its outputs, which show the memory that they share."""
    writes_to_input: bool
    symbols: Symbols


def is_known(example: Any) -> bool:
    """Whether the inputs' sizes settle its shape, or its value if it is a whole number."""
    if isinstance(example, list | tuple):
        return all(map(is_known, example))
    if isinstance(example, torch.Tensor):
        return all(map(is_known, example.shape))
    if isinstance(example, torch.SymInt):
        return example.node.has_hint()
    return example is not UNKNOWN and not isinstance(example, torch.SymFloat | torch.SymBool)


def at_typical(size: Any) -> int:
    """Asking torch for its value would fix the size."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else int(size)


def blank_like(x: Any) -> Any:
    """Real memory at the typical size. Large blanks from `malloc` would scatter what is put in their place later."""
    shape, strides = ([*map(at_typical, sizes)] for sizes in (x.shape, x.stride()))
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    with torch.inference_mode(False):
        if 0 in shape or count < _MAPPED_FROM:
            return torch.empty_strided(shape, strides, dtype=x.dtype, device=_CPU)
        memory = torch.from_numpy(mapped(count * x.element_size())).untyped_storage()
        return torch.empty(0, dtype=x.dtype, device=_CPU).set_(memory, 0, shape, strides)


def infer(trace: Trace, inputs: Sequence[Any], symbols: Symbols) -> Inferred:
    """Of the tensors among `inputs`, only the shapes, strides and types count."""
    trace = replace(trace, ops=tuple(map(_on_host, trace.ops)))
    for op in trace.ops:
        _refuse_training(op)
    try:
        examples = _examples(trace, inputs, symbols)
    except FixedSizeError:
        _examples(trace, list(map(blank_like, inputs)), Symbols())  # to name what is wrong with the sizes themselves
        raise
    written = {memory for op in trace.ops for name in _written(op) for memory in memories_of(examples[name])}
    for name in trace.constants:
        if written & memories_of(examples[name]):
            raise stateful(name)
    writes = any(written & memories_of(examples[name]) for name in trace.inputs)
    original, results = examples, substituted(trace.outputs, examples.__getitem__)
    if (pure := _out_of_place(trace, examples)) is None:
        blanks, shapes = list(map(blank_like, inputs)), list(map(symbols.shape, inputs))
        axes = [[axis for axis, size in enumerate(shape) if not are_fixed(size)] for shape in shapes]
        exported = export(lambda *xs: trace(*(x.clone() for x in xs)), blanks, {}, axes, functional=True)
        holds_for(exported, shapes)
        pure = _with_inputs(exported.trace, trace.inputs)
        examples = _examples(pure, inputs, symbols)
    return Inferred(pure, examples, original, results, writes, symbols)


def _with_inputs(trace: Trace, names: Sequence[str]) -> Trace:
    """Under their first names, with every other name kept apart from those."""
    renamed = dict(zip(trace.inputs, names, strict=True))

    def new(name: str) -> str:
        return renamed.get(name) or name + "'" * (name in names)

    def moved(argument: Any) -> Any:
        return substituted(argument, lambda name: Ref(new(name)))

    ops = tuple(
        replace(op, name=new(op.name), args=moved(op.args), kwargs=moved(op.kwargs), label="") for op in trace.ops
    )
    return Trace(tuple(names), ops, moved(trace.outputs), {new(k): v for k, v in trace.constants.items()})


def _on_host(op: Op) -> Op:
    def moved(value: Any) -> Any:
        return _CPU if isinstance(value, torch.device) else value

    return replace(op, args=tuple(map(moved, op.args)), kwargs={k: moved(v) for k, v in op.kwargs.items()})


def _refuse_training(op: Op) -> None:
    given = op.named_arguments()
    trains = given.get("train") or given.get("training") or given.get("use_input_stats")
    drops = given.get("p") or given.get("dropout") or op.title.startswith("aten.rrelu")
    if (trains and (drops or given.get("running_mean") is not None)) or given.get("dropout_p"):
        raise InputError(
            f"{op.label or op.name!r} ({op.title}) is in training mode, where its results differ; "
            "call .eval() on the module first"
        )


def _examples(trace: Trace, inputs: Sequence[Any], symbols: Symbols) -> dict[str, Any]:
    given = {**trace.constants, **dict(zip(trace.inputs, inputs, strict=True))}
    layouts = {name: (x.shape, x.stride(), x.dtype) for name, x in given.items() if isinstance(x, torch.Tensor)}
    with quietly(), torch.inference_mode(False), torch.no_grad(), symbols.computing():
        examples = given | {k: torch.empty_strided(*how[:2], dtype=how[2], device=_CPU) for k, how in layouts.items()}
        for op in trace.ops:
            read = [examples[name] for name in op.inputs]
            try:
                examples[op.name] = UNKNOWN if any(value is UNKNOWN for value in read) else op(examples)
            except InputError:
                raise
            except Exception as error:  # each operator has its own way to refuse
                pass_interrupt(error)
                depends = any(word in type(error).__name__ for word in ("DataDependent", "Dynamic", "Unsupported"))
                if all(map(is_known, read)) and not depends and op.target.startswith("aten."):
                    if symbols.are_open:
                        raise FixedSizeError(f"torch has no rule for {op.title} with open sizes") from None
                    cause = f"layer {op.label or op.name!r} does not fit its input: {first_line(error)}"
                    raise InputError(f"{cause}; check the input shape") from None
                examples[op.name] = UNKNOWN
    return examples


def memories_of(example: Any) -> set[int]:
    return {tensor.untyped_storage()._cdata for tensor in tensors_in(example) if tensor.layout == torch.strided}


def _written(op: Op) -> list[str]:
    if not op.schema or not op.schema.is_mutable:
        return []
    given = op.named_arguments()
    return names_in([given[e.name] for e in op.schema.arguments if e.alias_info and e.alias_info.is_write])


def _out_of_place(trace: Trace, examples: dict[str, Any]) -> Trace | None:
    """Most writes, such as `relu_`, go to memory that nothing reads again but through their result. Then the operator
    only needs its other name, which spares torch's general method and the seconds that it takes."""
    last_read = {name: index for index, op in enumerate(trace.ops) for name in op.inputs}
    last_read |= dict.fromkeys(names_in(trace.outputs), len(trace.ops))
    needed_until: dict[int, int] = {}

    def made(name: str) -> None:
        for memory in memories_of(examples[name]):
            needed_until[memory] = max(needed_until.get(memory, 0), last_read.get(name, 0))

    for name in trace.inputs:
        made(name)
    ops = []
    for index, op in enumerate(trace.ops):
        if op.target.startswith(_WRAPPERS):
            return None
        if written := _written(op):
            target, memories = op.target.replace("_.", ".", 1), memories_of(examples[written[0]])
            types = {x.dtype for name in op.inputs for x in tensors_in(examples[name])} - {torch.bool}
            simple = written == op.inputs[:1] and target != op.target and len(types) <= 1 and _exists(target)
            if not simple or not memories or any(needed_until.get(memory, 0) > index for memory in memories):
                return None
            if torch.Tag.inplace_view in function_of(op.target).tags and op.title != "aten.detach_":
                return None  # it has changed the shape of an earlier example
            op = replace(op, target=target)
        made(op.name)
        ops.append(op)
    return replace(trace, ops=tuple(ops))


def _exists(target: str) -> bool:
    try:
        return torch.Tag.nondeterministic_seeded not in function_of(target).tags
    except InputError:
        return False
