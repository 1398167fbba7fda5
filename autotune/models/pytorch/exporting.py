"""From a module to a trace, through `torch.export`."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from autotune.errors import InputError, pass_interrupt
from autotune.models.pytorch.symbols import assume, conditions_in, formula_of, size_of
from autotune.models.pytorch.trace import Exported, Op, Port, Ref, Trace
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError, agree

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), "<", contextlib.__file__)


class _Calling(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.functions = (function,)  # in a tuple, so that a module's state is not taken for ours

    def forward(self, *inputs: Any) -> Any:
        return self.functions[0](*inputs)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs; what matters of that is in the error."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def first_line(error: BaseException) -> str:
    line = next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
    return line.strip()[:240].rstrip(".")


def place_of(error: BaseException) -> str:
    """The innermost line of the user's own code, as words that follow a verb."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_LIBRARIES[:2])]
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    for frame in (own or [frame for frame in frames if frame.name == "forward"])[-1:]:
        return f" at {frame.filename}:{frame.lineno} in {frame.name}" + (f" (`{frame.line}`)" if frame.line else "")
    return place_of(error.__cause__) if error.__cause__ else ""


def export(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    open_axes: Sequence[Sequence[int]] = (),
    *,
    functional: bool = False,
) -> Exported:
    """Of a module or a function. `open_axes` has some for each tensor, of which those of size 0 or 1 stay so. With
    `functional`, no operator of it writes in place."""
    module = model if isinstance(model, torch.nn.Module) else _Calling(model)
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    opened = [[axis for axis in axes if x.shape[axis] > 1] for x, axes in zip(tensors, open_axes, strict=False)]
    sizes = torch.export.ShapesCollection()
    for x, axes in zip(tensors, opened, strict=False):
        sizes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    try:
        with quietly(), torch.inference_mode(False), torch.no_grad():
            program = torch.export.export(
                module, tuple(args), dict(kwargs), dynamic_shapes=sizes if any(opened) else None, strict=False
            )
            program = program.run_decompositions({}) if functional else program
    except InputError:
        raise
    except Exception as error:  # the module's own code may raise anything
        pass_interrupt(error)
        if any(opened):
            export(model, args, kwargs, functional=functional)  # to name what is wrong at any size
            raise FixedSizeError(f"torch cannot trace it with open sizes: {first_line(error)}") from error
        cause, remedy = first_line(error), "check the example inputs, or rewrite that part"
        if "DataDependent" in type(error).__name__:
            cause, remedy = "what it does depends on a tensor's values", "write that with torch.where or torch.cond"
        raise InputError(
            f"{type(model).__name__} cannot be exported{place_of(error)}: {cause}; {remedy}, "
            'or use torch.compile(model, backend="autotune"), which leaves such parts to Python'
        ) from error
    exported = exported_of(program, type(model).__name__)
    for port, axes in zip(exported.ports, opened, strict=False):
        for axis in (axis for axis in axes if port.symbols[axis] is None):
            raise FixedSizeError(f"torch traces it for one size of {port.name!r} along axis {axis}")
    return exported


def holds_for(exported: Exported, shapes: Sequence[Shape]) -> bool:
    """Whether what `export` has traced is right for inputs of these shapes. Open ones get the guards for that."""
    pairs = [
        (formula_of(example) if formula is None else formula, size)
        for port, shape in zip(exported.ports, shapes, strict=True)
        for formula, example, size in zip(port.symbols, port.example, shape, strict=True)
    ]
    values = {formula: size for formula, size in reversed(pairs) if formula.is_Symbol}
    are_as_stated = all(agree(size_of(formula, values), size) for formula, size in pairs)
    return are_as_stated and all(size > 1 for size in values.values()) and assume(exported.conditions, values)


def trace_of(module: Any) -> Trace:
    """Of a `torch.fx.GraphModule` of operators. Every placeholder is an input."""
    inputs, ops, constants, outputs = [], [], {}, ()
    bodies: dict[Any, Trace] = {}

    def plain(argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            return bodies.get(argument) or Ref(argument.name)
        if isinstance(argument, dict):
            return {name: plain(item) for name, item in argument.items()}
        if isinstance(argument, list | tuple):
            return list(map(plain, argument)) if isinstance(argument, list) else tuple(map(plain, argument))
        return argument

    for node in module.graph.nodes:
        if node.op == "placeholder":
            inputs.append(node.name)
        elif node.op == "get_attr":
            if isinstance(value := getattr(module, node.target), torch.fx.GraphModule):
                bodies[node] = trace_of(value)
            else:
                constants[node.name] = value
        elif node.op == "output":
            outputs = tuple(map(plain, pytree.tree_leaves(node.args[0])))
        else:
            target, paths = _target(node.target), [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
            custom = torch._library.custom_ops.OPDEFS.get("::".join(target.split(".")[:2]))
            label, stand_in = "".join(paths[-1:]), custom._init_fn if custom else None
            ops.append(Op(node.name, target, plain(node.args), plain(node.kwargs), label, stand_in))
    return Trace(tuple(inputs), tuple(ops), outputs, constants)


def _target(function: Any) -> str:
    if isinstance(function, torch._ops.HigherOrderOperator):
        return f"higher_order.{function.name()}"
    return (
        str(function) if isinstance(function, torch._ops.OpOverload) else f"{function.__module__}.{function.__name__}"
    )


def output_names(paths: Sequence[Sequence[Any]]) -> tuple[str, ...]:
    """From the keys and positions that lead to each: `output`, `output_1`, `logits`, `hidden_states_0`."""
    names = ["_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path))) for path in paths]
    distinct = len(set(names)) == len(names)
    return tuple(names) if distinct else tuple(f"output_{index}" for index in range(len(names)))


def exported_of(program: Any, name: str) -> Exported:
    whole, signature = trace_of(program.graph_module), program.graph_signature
    stored, constants = {**program.state_dict, **program.constants}, dict(whole.constants)
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    ports, state, environment = [], {}, None
    for tensor, spec in zip(whole.inputs, signature.input_specs, strict=True):
        example = examples[tensor]
        if spec.target in stored:
            constants[tensor] = stored[spec.target]
            if spec.kind.name == "PARAMETER" or spec.persistent:
                state[spec.target] = tensor
        elif isinstance(example, torch.Tensor):
            sizes = tuple(size if isinstance(size, int) else int(size.node.hint) for size in example.shape)
            symbols = tuple(None if formula.is_Integer else formula for formula in map(formula_of, example.shape))
            environment = next((n.node.shape_env for n in example.shape if not isinstance(n, int)), environment)
            ports.append(Port(tensor, sizes, example.dtype, symbols))
        elif hasattr(spec.arg, "value"):
            constants[tensor] = spec.arg.value
        else:
            raise InputError(f"input {tensor!r} of {name} is neither a tensor nor a constant; export it as one of them")
    outputs = []
    for output, spec in zip(whole.outputs, signature.output_specs, strict=True):
        if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
            raise stateful(spec.target)
        outputs += [output] * (spec.kind.name == "USER_OUTPUT")
    trace = Trace(tuple(port.name for port in ports), whole.ops, tuple(outputs), constants)
    ranges = {symbol: (float(r.lower), float(r.upper)) for symbol, r in program.range_constraints.items()}
    free = (formula for port in ports for formula in port.symbols if formula is not None and formula.is_Symbol)
    conditions = tuple(conditions_in(environment, free)) if environment else ()
    names = output_names(list(_paths(program.call_spec.out_spec)))
    return Exported(name, trace, tuple(ports), names, state, ranges, conditions)


def stateful(name: str) -> InputError:
    return InputError(
        f"the module changes {name!r} in each run, as in training mode; call .eval() on it first, "
        "or pass that state in and out as a tensor"
    )


def _paths(spec: Any) -> Iterator[tuple[Any, ...]]:
    if spec.is_leaf():
        yield ()
        return
    children = spec.children()
    keys = getattr(spec.context, "_fields", spec.context)
    named = isinstance(keys, list | tuple) and len(keys) == len(children) and all(isinstance(k, str) for k in keys)
    for key, child in zip(keys if named else range(len(children)), children, strict=True):
        yield from ((key, *path) for path in _paths(child))
