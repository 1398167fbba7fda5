"""Checks an upload against the devices, the operators and the search spaces, before any of it is stored."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from autotune.backends.backend import backend_of, described_device
from autotune.backends.device import Device
from autotune.cache import Contents, Job, ModelKey, StoredPlan
from autotune.cache.codecs import config_text, json_line, parse_config
from autotune.cache.contents import UNREADABLE
from autotune.cache.exchange import from_document
from autotune.errors import InputError, naming, unknown_name
from autotune.families import Family, find_family
from autotune.families.fallback import FALLBACK
from autotune.families.space import Space
from autotune.graph.outline import from_outline
from autotune.ops import OPERATORS, Problem
from autotune.ops.catalogue import INTERNAL_OPERATORS, parse_problem
from autotune.planning.model import Model, fusions_of
from autotune.planning.planner import stored_plan
from autotune.planning.stored import stored_device, stored_machine
from autotune.plugins import load_plugins
from autotune.selection.lookup import Knowledge
from autotune.service.messages import DeviceEntry, Layer, PinEntry, RecordEntry, Results
from autotune.tuning.report import Report

_REPORT = TypeAdapter(Report)
_OWN = "if it is your own, give its file to `autotune serve --kernel`"
_PRUNE = "`autotune cache prune` drops what an older version has left"


def described(entries: Iterable[DeviceEntry]) -> dict[str, Device]:
    devices = {}
    for entry in entries:
        device = devices[entry.device] = described_device(entry.description.model_dump())
        if device.key != entry.device:
            raise InputError(f"the description of {entry.device} is that of {device.key}; correct the key")
    return devices


def fits(device: Device, cores: str) -> bool:
    """Whether these can be the `cores` of a key on this device."""
    if device.core_set[:1].isdecimal():
        return cores[:1].isdecimal()
    return cores in (device.in_precision(precision).core_set for precision in backend_of(device).precisions)


def _naming(table: str, key: Any) -> AbstractContextManager[None]:
    words = " ".join(map(str, key)) if isinstance(key, tuple) else key
    return naming(f"nothing was stored, since in {table} [{words[:200]}]")


class Validator:
    def __init__(self, overrides: Mapping[str, Space]) -> None:
        """An upload may also use the values that `overrides` list."""
        self._overrides = overrides

    def checked(self, results: Results, held: Contents) -> Contents:
        """`held` needs only the cache's devices and graphs."""
        described(results.devices)
        _check_spelling([*results.records, *results.pins, *(layer for plan in results.plans for layer in plan.layers)])
        upload = from_document(results.model_dump())
        contents = held.under(upload)
        devices: dict[tuple[str, str], Device] = {}
        for table in ("records", "pins", "losses"):
            for key, value in getattr(upload, table).items():
                with _naming(table, key):
                    if key[:2] not in devices:
                        devices[key[:2]] = _device(contents, key.device, key.cores)
                    problem = _problem(key.problem)
                    if table == "records" or (table == "pins" and value.family):
                        for entry in value if table == "records" else [value]:
                            self._check_pick(problem, devices[key[:2]], entry.family, entry.config)
        for name in upload.links:
            with _naming("links", name):
                _device(contents, name)
        models = {}
        for digest in contents.graphs.keys() & {*upload.graphs, *(key.model for key in upload.plans)}:
            with _naming("graphs", digest):
                models[digest] = _model(digest, contents.graphs[digest])
        for key, plan in upload.plans.items():
            with _naming("plans", key):
                self._check_plan(key, plan, contents, models.get(key.model))
        for key, job in upload.jobs.items():
            with _naming("jobs", key):
                _check_job(key, job, contents)
        return upload

    def _family(self, key: str, config: Mapping[str, Any], device: Device) -> Family[Any]:
        """The family, if each value is one that its space lists."""
        if not (family := find_family(key)):
            raise InputError(f"this server has no family {key}; {_OWN}")
        space, facts = family.space, {"native_lanes": getattr(device, "lanes", 0)}
        for name, value in config.items():
            if name not in space.parameters:
                raise unknown_name(f"{key} parameter", name[:80], space.parameters)
            listed = (*space.parameters[name], *self._overrides.get(key, space).parameters[name])
            among = value in [facts.get(str(one), one) for one in listed]
            # A tune also shares a whole plan among fewer threads. The constraints bound those.
            if not space.accepts(name, value) or not (among or name in space.having("threads")):
                remedy = "if it was tuned with --spaces, give that file to `autotune serve` too"
                raise InputError(f"{name}={str(value)[:40]} is not in the space of {key}; {remedy}")
        return family

    def _check_pick(self, problem: Problem, device: Device, name: str, config: Mapping[str, Any]) -> None:
        family = self._family(f"{device.backend}/{name}", config, device)
        if not family.runs(problem):
            raise InputError(f"{family.key} does not run this problem; correct it, or {_PRUNE}")
        if not family.pick(problem, device, config):
            raise InputError(f"the configuration breaks a constraint of {family.key}; correct it, or {_PRUNE}")

    def _check_plan(self, key: ModelKey, plan: StoredPlan, contents: Contents, model: Model | None) -> None:
        """Operators that were tuned by themselves have a plan, but no graph."""
        if not (machine := stored_machine(contents, key)) or not fits(machine.cpu, plan.cores):
            raise InputError("its machine is not described; add its devices to the upload")
        for layer in (layer for layer in plan.layers if layer.family != FALLBACK.family.key):
            if not (device := machine.devices.get(layer.family.partition("/")[0])):
                raise InputError(f"its machine cannot run {layer.family}; correct it")
            self._family(layer.family, layer.config, device)
        if fusions_of(plan).formats and not (plan.weights and key.precision != "fp32"):
            raise InputError("a plan in narrow numbers needs its precision and its weights; tune the model again")
        if model and not stored_plan(model, machine, key.placement, Knowledge(contents, shipped=False)):
            raise InputError("the plan is not valid for its model on its machine; tune the model again")


def _check_spelling(entries: Iterable[RecordEntry | PinEntry | Layer]) -> None:
    """A cache keeps a configuration as words, so only one that reads back the same may be written."""
    for entry in entries:
        with suppress(ValueError):
            if (text := config_text(entry.config)).isprintable() and parse_config(text) == entry.config:
                continue
        raise InputError(f"the configuration {text[:200]!r} is not in the space of {entry.family}; correct it")


def _device(contents: Contents, key: str, cores: str | None = None) -> Device:
    if not (device := stored_device(contents, key)):
        raise InputError("unknown device; add its description to the upload's devices")
    if cores is not None and not (fits(device, cores) and (device := stored_device(contents, key, cores))):
        raise InputError("these cores do not suit the device; give a CPU's thread count, and none or fp16 for OpenCL")
    return device


def _problem(text: str) -> Problem:
    load_plugins()
    if (op := text.partition(" ")[0]) not in OPERATORS and op not in INTERNAL_OPERATORS:
        raise InputError(f"unknown operator {op[:80]!r}; {_OWN}")
    if (problem := parse_problem(" ".join(text.split()))).text != text:
        raise InputError(f"no lookup would find this spelling; write {problem.text!r}")
    return problem


def _model(digest: str, lines: list[str]) -> Model:
    try:
        model = Model(from_outline(lines), simplified=True)
        model.has_weights = False
        model.network()
    except InputError:
        raise
    except (*UNREADABLE, AttributeError):
        raise InputError("it is not a graph that a tune stores; tune the model again") from None
    if model.digest != digest:
        raise InputError(f"it is the graph of the model {model.digest}; correct the key")
    return model


def _check_job(key: ModelKey, job: Job, contents: Contents) -> None:
    if not stored_machine(contents, key):
        raise InputError("its machine is not described; add its devices to the upload")
    try:
        if job.report or job.finished_budget is not None:
            fields, report = {"model": "", "cache": "", "interval_ms": 0}, job.report
            if report.get("unfinished") and job.finished_budget is None:
                report = {"devices": {}, "problems": 0, "latency_ms": {}, "max_error": 0, "operators": []} | report
            _REPORT.validate_json(json_line(vars(Report(**fields, **report))), strict=True)  # type: ignore[arg-type]
    except (TypeError, RecursionError, ValidationError):
        raise InputError("its report is not one that a tune stores; use the same version of autotune") from None
