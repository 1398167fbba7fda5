"""The entry point that `torch.compile` finds: it checks the options, and decides which graphs are ours."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._guards import CompileContext

from autotune.backends.machine import find_machine
from autotune.compiling.compiled import CompiledGraph, Options
from autotune.compiling.report import new_record
from autotune.errors import InputError, unknown_name, warn
from autotune.models.pytorch.trace import tensors_in
from autotune.ops.formats import check_precision
from autotune.selection.plan_keys import check_placement

_SHARED = ("cache", "device", "threads", "placement", "precision", "shipped", "max_memory", "overlay")
_TUNING = ("budget", "tolerance", "metric")
_OPTIONS = (*_SHARED, *_TUNING, "tune", "sizes", "samples", "grow_caches")
_TYPES = (torch.float32, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
MOST_SIZES = 8


def backend(
    module: Any, example_inputs: list[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Runs a graph with the best that the cache knows. It tunes only with the option `tune`, or one of a tune's own.

    fast = torch.compile(model, backend="autotune", options={"tune": True, "budget": 60, "cache": "app.atc"})

    With a narrow `precision`, a tune waits for as many calls as the option `samples` says, and checks on their inputs.
    """
    options = dict(options or {})
    for name in options.keys() - set(_OPTIONS):
        raise unknown_name("option", name, _OPTIONS)
    if mode not in (None, "default"):
        raise InputError(f"the mode {mode!r} is Inductor's; to tune, give options={{'tune': True}}")
    sizes, samples = (_count(options, *default) for default in (("sizes", MOST_SIZES), ("samples", 1)))
    check_precision(precision := options.get("precision", "fp32"))
    is_tuning = options.get("tune", bool(options.keys() & {*_TUNING, "samples"}))
    if options.keys() & {"tolerance", "metric", "samples"}:
        from autotune.tuning.sample_files import MOST_SAMPLES
        from autotune.tuning.samples import checked_tolerance

        if not checked_tolerance(precision, options.get("tolerance"), options.get("metric")) or samples > MOST_SAMPLES:
            raise InputError(f"the option samples is for narrow numbers; give up to {MOST_SAMPLES}, and a precision")
    if options.keys() & {"device", "placement", "threads"}:
        device = check_placement(options.get("placement", "auto"), options.get("device", "auto"))
        find_machine(device, options.get("threads"), name_compiler=False)
    if not isinstance(grows := options.get("grow_caches", False), bool):
        raise InputError(f"the option grow_caches is {grows!r}; give True or False")
    record = new_record(f"graph {CompileContext.current_compile_id()}")  # as Dynamo's logs have it
    if reason := _stays_in_torch(module, example_inputs):
        warn(reason)
        record.notes.append(reason)
        return module.forward
    tuning = {k: v for k, v in options.items() if k in _TUNING} if is_tuning else None
    settings = {name: options[name] for name in _SHARED if name in options}
    checked = Options(settings, tuning, sizes, samples * (precision != "fp32"), grows)
    return CompiledGraph(module, example_inputs, checked, record)


def _count(options: Mapping[str, Any], name: str, default: int) -> int:
    if not isinstance(count := options.get(name, default), int) or count < 1:
        raise InputError(f"the option {name} is {count!r}; give a whole number of at least 1")
    return count


def _stays_in_torch(module: Any, example_inputs: list[Any]) -> str:
    """Dynamo compiles again when any of this changes."""
    given = list(tensors_in(example_inputs))
    results = [node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes]
    may_need_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in given)
    if may_need_gradients and any(y is None or any(t.requires_grad for t in tensors_in(y)) for y in results):
        return "a graph that needs gradients runs in torch; for inference, call the model under torch.no_grad()"
    if any(x.device.type != "cpu" for x in (*given, *tensors_in(results))):
        return "a graph whose tensors are not on the CPU runs in torch; keep them there, and give the option device"
    dense = all(x.layout == torch.strided and type(x) in (torch.Tensor, torch.nn.Parameter) for x in given)
    if not dense or torch.is_autocast_enabled("cpu") or any(x.dtype not in _TYPES and x.ndim for x in given):
        return "a graph that is not of plain fp32 tensors runs in torch; convert the model with .float()"
    return ""
