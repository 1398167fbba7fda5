"""Writes the folder of a C library: its interface, the runtime, the plans, their kernels and their weights."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.backends.cpu.device import HOST_TARGET
from autotune.bundles.code import Gatherer
from autotune.bundles.making import refuse_fallback, shortfall_notes
from autotune.bundles.sizes import Sized
from autotune.bundles.weights.recipes import Recipes
from autotune.cache.binaries import Binary
from autotune.errors import AutotuneError, InputError
from autotune.export.folder import check_free, staged
from autotune.export.plans import Carried, carried_plans, opened_plans
from autotune.export.tables import Exported, plans_header
from autotune.export.units import check_target, cmake_list, cross_compile, units_of
from autotune.export.weights import WeightsWriter
from autotune.native.library import RUNTIME_FOLDER
from autotune.native.program import Enqueue, Program, symbols_of
from autotune.ops.dims import FixedSizeError
from autotune.paths import DATA
from autotune.planning.binding import flatten
from autotune.planning.coverage import coverage_of, shortfall
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.stored import stored_plans
from autotune.selection.lookup import Knowledge

TEMPLATES = DATA / "kernels" / "export"
"""They are the files of a library that is called `model`."""
_SYSTEM_NAMES = re.compile(
    r"[cmFfRrWwXx]|at|dl|dlfcn|errno|example|features|math|memfd|pthread(_\w+)?|si|std(def|int|io|lib)|string|timer?|unistd"
)
"""Names whose header, library, functions or constants would hide those of the system."""
_CANNOT_RUN = "a C library cannot run"
_DEFINITION = re.compile(r"^(?:#define |\} |typedef .* |\w[^(\n]*?)\b(\w+)[(;]", re.MULTILINE)


@dataclass(frozen=True)
class WrittenLibrary:
    plans: list[dict[str, Any]]
    weights_bytes: int
    notes: list[str]


def check_request(folder: Path, name: str, target: str | None) -> None:
    """What can be refused before the model is read."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(f"the name {name!r} cannot start a C function's; give a letter, then letters, digits and _")
    if _SYSTEM_NAMES.fullmatch(name) or _defined_twice(name):
        raise InputError(f"the name {name!r} is taken by the C library or the runtime; give another --name")
    if target is not None:
        check_target(target)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder as the --output")
    check_free(folder, [*_templates(name), f"{name}.weights"])


def _defined_twice(name: str) -> set[str]:
    """The functions and types of a library of this name that the sources have for something else."""
    sources = "\n".join(text for path, text in library_sources("model").items() if path.endswith(("c", "h")))
    others = {word for word in _DEFINITION.findall(sources) if not word.startswith("model_")}
    return others.intersection(_DEFINITION.findall(_templates(name)[f"{name}.h"]))


def write_library(
    folder: Path,
    model: Model,
    cache: Path,
    knowledge: Knowledge,
    *,
    sized: Sized | None = None,
    name: str = "model",
    devices: Sequence[str] = (),
    like: Sequence[str] = (),
    placement: str = "auto",
    precision: str = "fp32",
    target: str | None = None,
    binaries: bool = True,
    packed_weights: bool = False,
) -> WrittenLibrary:
    """With `sized`, of which `model` is the first, it is for all sizes where it can be."""
    refuse_fallback(model, _CANNOT_RUN)
    knowledge = knowledge.under(with_inherited(knowledge.contents, model))

    def carry(own: Model) -> list[Carried]:
        architecture = (target or HOST_TARGET).partition("-")[0]
        return carried_plans(own, knowledge, devices, placement, precision, architecture, like)

    notes = list(model.graph.notes)
    carried = (sized and _for_all_sizes(sized, carry, knowledge, notes)) or carry(model)
    gatherer, plans = Gatherer(cache, knowledge.contents), []
    recipes = Recipes(model.graph.constants.values(), packed=packed_weights)
    with staged(folder) as draft:
        with (draft / f"{name}.weights").open("wb") as file:
            weights = WeightsWriter(file)
            for one in carried:
                plan, constants = one.running.plan(), one.running.network.constants
                flat = flatten(plan, constants)
                places = [weights.add(recipes.of_packed(packed, constants)) for packed in flat.packed]
                code = _opencl_binaries(gatherer, one, flat.program) if binaries else []
                plans.append(Exported(one, plan, flat.program, places, code))
        units = units_of(name, (exported.plan for exported in plans))
        files = library_sources(name) | {unit.path: unit.source() for unit in units}
        files["src/plans.h"] = plans_header(name, model.graph.input_shapes, plans, units, weights)
        files["src/kernels.cmake"] = cmake_list(name, units)
        for path, text in files.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_text(text, encoding="utf-8", newline="\n")
        if target:
            cross_compile(draft, name, units, target)
    notes += [*_notes(model, carried, knowledge, target), *gatherer.notes, *recipes.notes]
    if sized and sized.models[1:]:  # the summary is of one size
        machines, found = [one.planned.machine.key for one in carried], stored_plans(knowledge.contents, sized.models)
        notes += shortfall_notes((plan for plan in found if plan[0].machine in machines), knowledge)
    notes += _precision_notes(sized.models if sized else [model], carried, knowledge, precision)
    return WrittenLibrary([_summary(exported, model, knowledge) for exported in plans], weights.size, notes)


def _for_all_sizes(
    sized: Sized, carry: Callable[[Model], list[Carried]], knowledge: Knowledge, notes: list[str]
) -> list[Carried]:
    """No plans if it is for one size."""
    one_size = f"the library runs {sized.source.name} at one size"
    try:
        if sized.is_open and not sized.starts_fixed:
            return opened_plans(sized, carry, knowledge)
        notes += [f"{one_size}; give a range with --axis or --input-shape to run any"] * sized.is_open
    except FixedSizeError as cause:
        if sized.reads_sizes:
            refuse_fallback(sized.source(sized.sizes[0]), _CANNOT_RUN)
        if sized.were_given:
            raise InputError(f"{one_size}, since {cause}; export each with its own --input-shape and --name") from None
        notes.append(f"{one_size}, since {cause}")
    return []


def library_sources(name: str) -> dict[str, str]:
    """The files that are the same for every model."""
    return _templates(name) | _runtime()


def _templates(name: str) -> dict[str, str]:
    files = {}
    for path in sorted(TEMPLATES.iterdir()):
        text = re.sub(r"(?:\b|(?<=%s))model(?=_|\.h\b|\.weights\b)", name, path.read_text(encoding="utf-8"))
        text = re.sub(r"\bMODEL_", f"{name.upper()}_", text).replace("@NAME@", name)
        is_public = path.name in ("example.c", "CMakeLists.txt", "README.md")
        files[f"{name}.h" if path.name == "api.h" else path.name if is_public else f"src/{path.name}"] = text
    return files


def _runtime() -> dict[str, str]:
    paths = sorted(RUNTIME_FOLDER.glob("*.[ch]"))
    files = {f"src/runtime/{path.name}": path.read_text(encoding="utf-8") for path in paths}
    files["src/types.h"] = (DATA / "kernels/common/types.h").read_text(encoding="utf-8")
    return files | {"src/runtime/all.h": "".join(f'#include "{path.name}"\n' for path in paths if path.suffix == ".c")}


def _opencl_binaries(gatherer: Gatherer, carried: Carried, program: Program) -> list[Binary]:
    """A library builds either the whole source or nothing, so binaries count only if they are complete."""
    device = carried.planned.machine.beside
    if not device or not carried.uses_opencl or carried.vendor:
        return []
    try:
        found = gatherer.for_device(device, [carried.running])
    except AutotuneError as error:
        gatherer.notes.append(f"{device.name} made no binaries, so they are built at the first start: {error}")
        return []
    held = {symbol for binary in found for symbol in binary.symbols}
    return (
        found if held.issuperset(symbols_of(program.steps, Enqueue)) and len({b.toolchain for b in found}) == 1 else []
    )


def _notes(model: Model, carried: Sequence[Carried], knowledge: Knowledge, target: str | None) -> list[str]:
    own = [plan for plan in carried if not plan.is_baseline]
    if not any(plan.tuned_layers for plan in own):
        return [f"{model.graph.name} is not tuned in this cache, so it gets default kernels; `autotune tune` does that"]
    notes = [
        f"{plan.name} has tuned kernels for only {plan.tuned_layers} of {count} layers; `autotune tune` does the rest"
        for plan in own
        if plan.tuned_layers < (count := len(plan.planned.decisions.picks))
    ]
    notes += [f"{plan.name} {lack}" for plan in own if (lack := shortfall(model, plan.planned, knowledge))]
    if target and not any(plan.cpu.target.partition("-")[0] == target.partition("-")[0] for plan in own):
        notes.append(f"no device of the cache runs {target}, so that build has default kernels; tune on the device")
    return notes


def _precision_notes(
    models: Sequence[Model], carried: Sequence[Carried], knowledge: Knowledge, precision: str
) -> list[str]:
    digests = {model.digest for model in models}
    checked = {key.machine: key.precision for key in knowledge.contents.plans if key.model in digests}
    if precision == "fp32":
        others = sorted(set(checked.values()) - {precision})
        return [f"the cache's plans in {other} are left out; --precision {other} takes them" for other in others]
    narrow, tune = [plan for plan in carried if plan.precision != "fp32"], f"`autotune tune --precision {precision}`"
    cautions = dict.fromkeys(plan.planned.caution for plan in carried if plan.planned.caution)
    if not narrow:
        return [*cautions] or [f"no plan runs a layer in narrow numbers; {tune} looks for one"]
    unchecked = (plan.name for plan in narrow if plan.planned.machine.key not in checked and plan.uses_opencl)
    notes = [f"the plan for {name} has not been checked; {tune} does that" for name in unchecked]
    wide = ", ".join(plan.name for plan in carried if plan.precision == "fp32")
    return [*notes, f"the plans for other processors are in fp32, with weights of their own: {wide}"]


def _summary(exported: Exported, model: Model, knowledge: Knowledge) -> dict[str, Any]:
    carried, picks = exported.carried, exported.carried.planned.decisions.picks
    devices = list(carried.planned.machine.devices.values())[: 1 + carried.uses_opencl]
    return {
        "name": carried.name,
        "devices": [] if carried.is_baseline or carried.vendor else [device.key for device in devices],
        "instruction_set": carried.cpu.instruction_set,
        "cores": carried.cpu.core_set,
        "precision": carried.precision,
        "formats": dict(Counter(carried.planned.formats)),
        "layers": len(picks),
        "tuned_layers": carried.tuned_layers,
        "coverage": coverage_of(model, carried.planned, knowledge),
        "opencl_layers": sum(pick.backend != "cpu" for pick in picks),
        "open_sizes": bool(carried.opened),
        "opencl_binaries": bool(exported.binaries),
    }
