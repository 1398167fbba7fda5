"""What a measurement rests on, and whether that has changed since.

A record's source is `files/driver/fingerprint`. The fingerprint is a digest of its own kernel: the code that it
reaches, its constants, its geometry and its packing. That takes a millisecond to work out, so it is only asked for once
some file that could bear on it has changed.
"""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from autotune.backends import python_reach
from autotune.backends.device import CPU, Device, digest, driver_digest
from autotune.backends.kernel import first_release
from autotune.backends.launch import Launch, Packed, Workspace
from autotune.errors import AutotuneError
from autotune.families.family import Family, Pick
from autotune.graph.layers import Layer, lone_layer
from autotune.ops import Problem
from autotune.ops.catalogue import parse_problem
from autotune.ops.dtypes import DTYPES

Subject = Layer | str
"""A layer of a plan, or the text of a problem that was measured by itself."""


def source_of(pick: Pick, subject: Subject, device: Device) -> str:
    return f"{pick.family.source_digest(device)}/{_fingerprint(pick, _anonymous(subject), device)}"


def staleness(source: str, family: Family[Any], config: Mapping[str, Any], subject: Subject, device: Device) -> str:
    """Why a time that was measured with this source no longer holds, or nothing."""
    files, driver, kernel, *_ = f"{source}//".split("/")
    if files != family.code_digest[:8]:
        what = Pick.of(family, config), _anonymous(subject), device
        if not (kernel == _fingerprint(*what) if kernel else _is_as_released(files, *what)):
            return "the kernel's source has changed"
    if device.driver and driver not in map(driver_digest, (device.driver_build, device.driver)):
        return f"the {'compiler' if device.backend == CPU else 'driver'} has changed to {device.driver_build}"
    return ""


def _anonymous(subject: Subject) -> Subject:
    """Without its names, so that equal layers are worked out once, and without a sparse pattern, which is data."""
    if isinstance(subject, str) or subject.problem.structure:
        return subject if isinstance(subject, str) else subject.problem.text
    *operands, result = (replace(view, buffer=str(at)) for at, view in enumerate((*subject.operands, subject.result)))
    return Layer("", subject.problem, tuple(operands), result)


@lru_cache(maxsize=8192)
def _fingerprint(pick: Pick, subject: Subject, device: Device) -> str:
    """Empty for what can no longer be launched."""
    traits = []
    for problem, launch in _launches(pick, subject, device):
        code = pick.family.reach(launch.kernel, device)
        own = (argument for argument in launch.arguments if isinstance(argument, Packed | Workspace))
        packed = [argument.arguments if isinstance(argument, Packed) else argument.shape for argument in own]
        geometry = [_geometry(one, code) for one in (launch, *launch.then)]
        traits.append([code, sorted(python_of(pick.family, problem, launch)), packed, geometry])
    return digest(json.dumps(traits, default=_plain))[:8] if traits else ""


def _launches(pick: Pick, subject: Subject, device: Device) -> list[tuple[Problem, Launch]]:
    """In a narrow float a layer may keep full precision, so both of its forms count."""
    try:
        layer = lone_layer(parse_problem(subject)) if isinstance(subject, str) else subject
        layers = [layer]
        if device.precision != "fp32":
            stored = [view for index, view in enumerate(layer.operands) if index not in layer.problem.weights]
            layers.append(
                layer.stored_as(DTYPES[device.precision], {a.buffer for a in (*stored, layer.result)}, weights=True)
            )
        valid = pick.family.pick(layer.problem, device, pick.config)
        return [(layer.problem, valid.launch(form, device)) for form in layers] if valid else []
    except AutotuneError:
        return []


def _geometry(launch: Launch, code: Mapping[str, object]) -> list[object]:
    """As numbers alone, so that the way in which a launch holds them does not count."""
    names = launch.kernel.integers
    integers = [value for at, value in enumerate(launch.integers) if at >= len(names) or names[at] in code]
    return [integers, *launch.geometry.values(), launch.kernel.local_floats]


def _plain(value: object) -> object:
    """Any other object among a packing's arguments, such as a problem or a pattern, follows from the record's key."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else None


def python_of(family: Family[Any], problem: Problem, launch: Launch) -> set[str]:
    """Digests of the Python that packs the launch's constants, or that runs in its kernel's place."""
    roots = family.python_roots(problem)
    for argument in launch.arguments:
        if isinstance(argument, Packed):
            roots.append((argument.function.__module__, argument.function.__qualname__))
    words = {problem.op, *(link.operator.name for link in problem.post), *(str(v) for _, v in problem.attributes)}
    found: set[str] = set()
    for module, name in roots:
        found |= python_reach.reached(module, name, frozenset(words)) if module.startswith("autotune.") else {name}
    return found


@cache
def _released_text(file: str) -> str:
    """With its headers. Empty for a family that is Python."""
    text, folder = first_release()["kernels"].get(file, ""), posixpath.dirname(file)
    return re.sub('#include "(.*)"', lambda name: _released_text(posixpath.normpath(f"{folder}/{name[1]}")), text)


@lru_cache(maxsize=8192)
def _is_as_released(files: str, pick: Pick, subject: Subject, device: Device) -> bool:
    """The first release wrote no fingerprints, so its kernels are kept to compare with, and digests of its Python."""
    family, release = pick.family, first_release()
    if files != release["families"].get(family.key) or not (launches := _launches(pick, subject, device)):
        return False
    text = _released_text(f"{family.key}{family.file.suffix}")
    return all(
        python_of(family, problem, launch).issubset(release["python"].split())
        and family.reach(launch.kernel, device) == family.reach(launch.kernel, device, text)
        for problem, launch in launches
    )
