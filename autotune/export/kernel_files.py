"""Each kernel of a plan as a whole file, for a person, an editor or another compiler to read."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.backends.device import CPU, INSTRUCTION_SETS, digest
from autotune.backends.kernel import Kernel, expanded_source
from autotune.cache.codecs import config_text
from autotune.drafts import draft_folder
from autotune.errors import InputError
from autotune.families import Launch
from autotune.native.engine import OPENCL_OPTIONS
from autotune.planning.plan import Planned

_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)
_SIGNATURE = "/* Written by `autotune inspect --emit`, which replaces it only while its digest is {}. */\n"
_TARGET = """
/* So that it compiles without those flags too. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("{0}")
#elif defined(__x86_64__)
#pragma clang attribute push(__attribute__((target("{0}"))), apply_to = function)
#define __AVX__ 1
#endif
{1}#if defined(__x86_64__) && defined(__clang__)
#pragma clang attribute pop
#endif
"""


def emit(planned: Planned, folder: Path) -> list[Path]:
    """Writes the files, in place of any that an earlier call wrote and nobody has changed."""
    plan, users = planned.plan(), defaultdict[Kernel, dict[int, Launch]](dict)
    for index, launch in enumerate(plan.launches):
        users[launch.kernel][index] = launch
    texts = {}
    for kernel in dict.fromkeys(plan.kernels):
        first = min(users[kernel])
        stem = re.sub(r"\W+", "_", f"{first:03}_{kernel.file.stem}_{planned.network.layers[first].name}", flags=re.A)
        texts[folder / f"{stem[:80]}.{'c' if kernel.backend == CPU else 'cl'}"] = _text(kernel, planned, users[kernel])
    try:
        _replace(folder, texts)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; name another folder after --emit") from None
    return list(texts)


def _text(kernel: Kernel, planned: Planned, launches: Mapping[int, Launch]) -> str:
    instruction_set, decisions = planned.machine.cpu.instruction_set, planned.decisions
    flags = " ".join(kernel.flags(instruction_set)) if kernel.backend == CPU else OPENCL_OPTIONS
    names = defaultdict[tuple[str, ...], dict[str, None]](dict)  # of the layers that run it in each way
    for index, launch in launches.items():
        layer, pick = planned.network.layers[index], decisions.picks[index]
        chosen = f"Configuration  {pick.family.key} {config_text(pick.config)} ({decisions.reasons[index]})"
        passes = (f"Launch         {_launch(one)}" for one in (launch, *launch.then))
        names[f"Problem        {layer.problem.text}", chosen, *passes][layer.name] = None
    lines = [f"A kernel of {planned.network.name}, for {planned.machine.devices[kernel.backend].name}.", ""]
    for way, layers in names.items():
        lines += [*(f"Layer          {name}" for name in layers), *way, ""]
    head = _remark([*lines, f"Flags          {flags}"])
    features = ",".join(flag.removeprefix("-m") for flag in INSTRUCTION_SETS[instruction_set][2])
    code = f"{kernel.source()}\n" if kernel.foreign else _readable(kernel)
    return head + (_TARGET.format(features, code) if features and kernel.backend == CPU else code)


def _launch(launch: Launch) -> str:
    how = f"threads={launch.threads} grain={launch.grain} scratch={launch.scratch}"
    if launch.kernel.backend != CPU:
        how = f"grid={'x'.join(map(str, launch.grid))} group={'x'.join(map(str, launch.group))}"
    integers = zip(launch.kernel.integers, launch.integers, strict=False)
    return " ".join([how, *(f"{name}={value}" for name, value in integers)])


def _remark(lines: Sequence[str]) -> str:
    """Names come from users' files, so none may end its line or the remark."""
    escaped = (re.sub(r"[^ -~]|(?<=\*)/|(?<=/)\*|\?", lambda found: f"\\x{ord(found[0]):02x}", line) for line in lines)
    return "/* " + "\n * ".join(escaped).replace(" * \n", " *\n") + "\n */\n"


def _readable(kernel: Kernel) -> str:
    """With its remarks, and without the renaming that lets kernels share a unit."""
    before, _, after = kernel.source().partition(re.sub(r"\n\s*\n", "\n", expanded_source(kernel.file)))
    constants = "".join(f"{line}\n" for line in before.splitlines() if kernel.symbol not in line)
    entry = after.partition("#undef")[0].replace(" { ", " {\n    ").replace("; }", ";\n}")
    return f"\n{constants}\n{_with_headers(kernel.file)}{entry}"


def _with_headers(file: Path) -> str:
    def header(line: re.Match[str]) -> str:
        return f"\n/* ---- {line[1]} ---- */\n{_with_headers(file.parent / line[1])}/* ---- end of {line[1]} ---- */\n"

    return _INCLUDE.sub(header, file.read_text(encoding="utf-8"))


def _replace(folder: Path, texts: Mapping[Path, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier = [path for path in folder.iterdir() if path.suffix in (".c", ".cl") and _is_as_written(path)]
    for path in filter(os.path.lexists, sorted(texts.keys() - earlier)):
        raise InputError(f"{path} is not from --emit, or has been changed; move it, or name another folder")
    for path in earlier:
        path.unlink()
    with draft_folder(folder, "emit") as drafts:  # half a file would pass for someone's own, and block the next time
        for path, text in texts.items():
            (drafts / path.name).write_bytes(_signed(path, text.encode()))
            (drafts / path.name).replace(path)


def _signed(path: Path, code: bytes) -> bytes:
    """The name counts too, so a copy that someone keeps is theirs."""
    return code + _SIGNATURE.format(digest(path.name, code)).encode()


def _is_as_written(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    return content == _signed(path, content[: -len(_signed(path, b""))])
