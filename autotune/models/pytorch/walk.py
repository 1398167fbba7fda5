"""Turns a trace's operators into constants, into our operators, or into layers that torch runs."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.errors import InputError, pass_interrupt
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError, require
from autotune.models.pytorch.call import TorchCall
from autotune.models.pytorch.converters import CONVERTERS
from autotune.models.pytorch.converters.elementwise import COMPARISONS
from autotune.models.pytorch.exporting import first_line, quietly, trace_of
from autotune.models.pytorch.inference import Inferred, at_typical, infer, is_known, memories_of
from autotune.models.pytorch.regions import Region, as_array, lent_array, seen_as
from autotune.models.pytorch.trace import GETITEM, Op, Ref, Trace, function_of, names_in, substituted, tensors_in
from autotune.models.wiring import needed
from autotune.ops import TensorType
from autotune.ops.dims import are_fixed, typical
from autotune.ops.dtypes import INT64

MOST_PARTS = 32  # of a decomposition: torch's own kernel beats a longer one
_OF_SHAPE = {"sym_size", "sym_numel", "size", "numel", "new_zeros", "new_ones", "new_full", "new_empty"}
_OF_SHAPE |= {"zeros_like", "ones_like", "full_like", "empty_like"}
_OF_OPERANDS = ("argmax", "argmin", "any", "all", "isnan", "logical_not")


def has_fixed_form(example: Any) -> bool:
    """Whether a tensor of the graph can stand for it."""
    if not isinstance(example, torch.Tensor) or not is_known(example):
        return False
    return example.layout == torch.strided and not example.is_complex() and not example.is_quantized


def _crosses(example: Any) -> bool:
    if isinstance(example, list | tuple):
        return all(map(_crosses, example))
    return has_fixed_form(example) and example.dtype != torch.float64


@cache
def _decompositions() -> dict[Any, Any]:
    return dict(torch._decomp.core_aten_decompositions())


class Walk:
    """Each value is a constant, a tensor of the graph, an open size, or opaque: one that our operators cannot make,
    such as a spectrum, a list of matches or anything in float64. An opaque one is computed inside each of torch's
    layers that needs it."""

    def __init__(
        self,
        build: Builder,
        inferred: Inferred,
        inputs: Sequence[Value],
        lent: Collection[int],
        *,
        nested: bool = False,
    ) -> None:
        """Constants in the memories that are `lent` are not copied."""
        self._symbols, self._lent = inferred.symbols, lent
        self.build, self.examples, self._trace, self._nested = build, inferred.examples, inferred.trace, nested
        self.constants = {
            name: value.detach().cpu() if isinstance(value, torch.Tensor) else value
            for name, value in self._trace.constants.items()
        }
        self.values: dict[str, Any] = dict(zip(self._trace.inputs, inputs, strict=True))
        self.opaque: dict[str, Op] = {}
        self._arrays: dict[str, Any] = {}
        self._items: defaultdict[str, set[int]] = defaultdict(set)

    def read(self) -> None:
        ops = needed(self._trace.ops, names_in(self._trace.outputs))
        for op in ops:
            if op.target == GETITEM and isinstance(op.args[0], Ref):
                self._items[op.args[0].name].add(op.args[1])
        for op in ops:
            if not self._nested:
                self.build.layer = op.label or op.name
            self._read(op)

    def value(self, name: str) -> Any:
        """For the builder. A constant is a copy, so later changes to the module leave the graph as it is."""
        if name in self.values:
            return self.values[name]
        if name in self.opaque:
            return self._leave_to_torch(self.opaque[name])
        if name not in self._arrays:
            self._arrays[name] = self._as_array(self.constants[name])
        return self._arrays[name]

    def _as_array(self, constant: Any) -> Any:
        if not isinstance(constant, torch.Tensor):
            return constant
        is_plain = constant.dtype == torch.float32 and constant.numel() and not constant.is_neg()
        is_lent = is_plain and any(memory in self._lent for memory in memories_of(constant))
        return lent_array(constant) if is_lent else as_array(constant.clone())

    def type_of(self, name: str) -> Any:
        return getattr(self.examples[name], "dtype", int)

    def operand(self, name: str) -> Value:
        """With an open size as a tensor."""
        return (
            self.value(name)
            if are_fixed(size := self.values.get(name))
            else self.build.as_tensor(np.asarray(size), INT64)
        )

    def _read(self, op: Op) -> None:
        example, tags = self.examples[op.name], getattr(function_of(op.target), "tags", ())
        is_random = torch.Tag.nondeterministic_seeded in tags and "dropout" not in op.target
        if not is_random and all(name in self.constants for name in op.inputs):
            self.constants[op.name] = self._evaluate(op, self.constants)
        elif type(example) in (int, torch.SymInt) and is_known(example):
            size = self._symbols.size(example)
            (self.constants if are_fixed(size) else self.values)[op.name] = size
        elif self._follows_from_shapes(op):
            blanks = {name: _blank(self.examples[name]) for name in op.inputs if name not in self.constants}
            self.constants[op.name] = self._evaluate(op, {**self.constants, **blanks})
        elif self._is_fixed(example) and 0 in self._symbols.shape(example):
            self.constants[op.name] = _blank(example)
        elif op.target == GETITEM and op.args[0].name in self.values:
            self.values[op.name] = self.values[op.args[0].name][op.args[1]]
        elif not _crosses(example):
            require(not self._nested)
            self.opaque[op.name] = op
        else:
            try:
                require(self.opaque.keys().isdisjoint(op.inputs))
                self.values[op.name] = self._convert(op) if _name(op) in CONVERTERS else self._decompose(op, is_random)
            except UnsupportedError:
                require(not self._nested)
                self.values[op.name] = self._leave_to_torch(op)

    def _evaluate(self, op: Op, values: Mapping[str, Any]) -> Any:
        try:
            with torch.no_grad():
                return op(values)
        except (RuntimeError, IndexError) as error:
            raise self.build.misfit(first_line(error)) from None

    def _is_fixed(self, example: Any) -> bool:
        return has_fixed_form(example) and are_fixed(*self._symbols.shape(example))

    def _follows_from_shapes(self, op: Op) -> bool:
        is_fixed = not self._symbols.are_open or self._is_fixed(self.examples[op.name])
        shaped = _name(op) in _OF_SHAPE and is_fixed and is_known(self.examples[op.inputs[0]])
        return shaped and all(name in self.constants for name in op.inputs[1:])

    def _arithmetic(self, op: Op) -> Any:
        """The type that torch computes it in."""
        result, operands = next(tensors_in(self.examples[op.name])), substituted(op.args, self.examples.__getitem__)
        if _name(op) in COMPARISONS:
            return torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in operands[:2]))
        return (operands[0] if _name(op) in _OF_OPERANDS else result).dtype

    def _convert(self, op: Op) -> Any:
        example, results = self.examples[op.name], list(tensors_in(self.examples[op.name]))
        read = [x for name in op.inputs for x in tensors_in(self.examples[name])]
        require(all(map(has_fixed_form, read)))
        wanted = [index in self._items[op.name] or example is y for index, y in enumerate(results)]
        arguments, shapes = substituted(op.named_arguments(), self.value), list(map(self._symbols.shape, results))
        call = TorchCall(_name(op), arguments, [x.dtype for x in read], shapes, results[0].dtype, wanted)
        try:
            self.build.arithmetic = seen_as(self._arithmetic(op))
            values = CONVERTERS.convert(call.op, self.build, call)
            require(not any(wanted[len(values) :]))
            shaped = [self._shaped(value, y) for value, y in zip(values, results, strict=False)]
        except (ValueError, LookupError, TypeError):  # torch has accepted this call, so the limit is ours
            raise UnsupportedError from None
        return shaped[0] if isinstance(example, torch.Tensor) else shaped

    def _shaped(self, value: Value, example: Any) -> Value:
        shape, self.build.arithmetic = self._symbols.shape(example), seen_as(example.dtype)
        value = self.build.as_held(self.build.as_tensor(value, self.build.arithmetic), self.build.arithmetic)
        own, count = math.prod(self.build.shape(value)), math.prod(shape)
        whole = own == count or (own != 1 and typical(own) == typical(count))
        return self.build.reshape(value, shape) if whole else self.build.expand(value, shape)

    def _decompose(self, op: Op, is_random: bool) -> Any:
        """torch knows many operators in terms of simpler ones. That serves if we have all of those."""
        function = function_of(op.target)
        require(not self._nested and not is_random and op.target.startswith("aten.") and _name(op) != "as_strided")
        require(function in _decompositions() or function._can_decompose())
        names = [name for name in op.inputs if name in self.values or isinstance(self.examples[name], torch.Tensor)]
        examples = {name: self.examples[name] for name in names}
        blanks = {
            name: self._symbols.blank(self._symbols.shape(x), x.dtype) if isinstance(x, torch.Tensor) else x
            for name, x in examples.items()
        }
        try:
            with quietly(), torch.no_grad():
                pure = torch.func.functionalize(lambda *xs: op({**self.constants, **dict(zip(names, xs, strict=True))}))
                parts = trace_of(make_fx(pure, _decompositions(), tracing_mode="fake")(*blanks.values()))
            require(len(parts.ops) <= MOST_PARTS)
            inner = dict(zip(parts.inputs, names, strict=True))
            fixed = {own: self.constants[name] for own, name in inner.items() if name in self.constants}
            inputs = {own: name for own, name in inner.items() if own not in fixed}
            parts = replace(parts, inputs=tuple(inputs), constants={**parts.constants, **fixed})
            inferred = infer(parts, [blanks[name] for name in inputs.values()], self._symbols)
        except Exception as error:  # whatever keeps it from being traced, torch can still run it
            pass_interrupt(error)
            raise UnsupportedError from None
        walk = Walk(self.build, inferred, [self.values[name] for name in inputs.values()], self._lent, nested=True)
        walk.read()
        results = substituted(inferred.trace.outputs, walk.value)
        return results[0] if isinstance(self.examples[op.name], torch.Tensor) else results

    def part(self, ops: Sequence[Op], results: Sequence[str]) -> Trace:
        """What makes the results from the graph's tensors: these operators, and the opaque values before them."""
        ops = needed({**self.opaque, **{op.name: op for op in ops}}.values(), results)
        made = {op.name for op in ops}
        reads = [name for name in dict.fromkeys([*(n for op in ops for n in op.inputs), *results]) if name not in made]
        for op in ops:
            first = self.examples[op.inputs[0]] if _name(op).startswith("as_strided") else None
            if (
                first is not None
                and op.inputs[0] in self.values
                and (first.storage_offset() or not first.is_contiguous())
            ):
                raise InputError(f"{op.label or op.name!r} calls as_strided on a view; call .contiguous() before it")
        # Our tensors arrive contiguous, which is not always how torch would have had them.
        ops = [replace(op, target="aten.reshape.default") if op.target == "aten.view.default" else op for op in ops]
        constants = {name: _copied(self.constants[name]) for name in reads if name in self.constants}
        packages = {op.target.partition(".")[0] for op in ops if not op.stand_in} & sys.modules.keys() - {"__main__"}
        inputs = tuple(name for name in reads if name not in constants)
        return Trace(inputs, tuple(ops), tuple(map(Ref, results)), constants, tuple(sorted(packages)))

    def _leave_to_torch(self, op: Op) -> Any:
        example, trace = self.examples[op.name], self.part([op], [op.name])
        region = partial(Region, trace, tuple(map(self.type_of, trace.inputs)), operators_of(trace))
        types = [TensorType(self._symbols.shape(y), seen_as(y.dtype)) for y in tensors_in(example)]
        results = self.build.fall_back(list(map(self.operand, trace.inputs)), types, region)
        return results[0] if isinstance(example, torch.Tensor) else results


def operators_of(trace: Trace) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op.title for op in trace.ops if op.target != GETITEM))


def _name(op: Op) -> str:
    return op.title.removeprefix("aten.").removeprefix("prims.")


def _blank(example: Any) -> Any:
    return torch.zeros([*map(at_typical, example.shape)], dtype=example.dtype, device="cpu")


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value
