"""Each kernel of a plan as a whole file, for a person, an editor or another compiler to read."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.backends.backend import backend_named
from autotune.backends.device import digest
from autotune.backends.kernel import Kernel, expanded_source
from autotune.cache.codecs import config_text
from autotune.drafts import draft_folder
from autotune.errors import InputError
from autotune.families import Launch
from autotune.planning.plan import Planned

_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)
_SIGNATURE = "/* Written by `autotune inspect --emit`, which replaces it only while its digest is {}. */\n"


def emit(planned: Planned, folder: Path) -> list[Path]:
    """Writes the files, in place of any that an earlier call wrote and nobody has changed."""
    plan, users = planned.plan(), defaultdict[Kernel, dict[int, Launch]](dict)
    for index, launch in enumerate(plan.launches):
        users[launch.kernel][index] = launch
    texts = {}
    for kernel in dict.fromkeys(plan.kernels):
        first = min(users[kernel])
        stem = re.sub(r"\W+", "_", f"{first:03}_{kernel.file.stem}_{planned.network.layers[first].name}", flags=re.A)
        texts[folder / f"{stem[:80]}{kernel.file.suffix}"] = _text(kernel, planned, users[kernel])
    try:
        _replace(folder, texts)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; name another folder after --emit") from None
    return list(texts)


def _text(kernel: Kernel, planned: Planned, launches: Mapping[int, Launch]) -> str:
    backend, device = backend_named(kernel.backend), planned.machine.devices[kernel.backend]
    flags, decisions = " ".join(backend.options(kernel, device)), planned.decisions
    names = defaultdict[tuple[str, ...], dict[str, None]](dict)  # of the layers that run it in each way
    for index, launch in launches.items():
        layer, pick = planned.network.layers[index], decisions.picks[index]
        chosen = f"Configuration  {pick.family.key} {config_text(pick.config)} ({decisions.reasons[index]})"
        passes = (f"Launch         {_launch(one)}" for one in (launch, *launch.then))
        names[f"Problem        {layer.problem.text}", chosen, *passes][layer.name] = None
    lines = [f"A kernel of {planned.network.name}, for {device.name}.", ""]
    for way, layers in names.items():
        lines += [*(f"Layer          {name}" for name in layers), *way, ""]
    head = _remark([*lines, f"Flags          {flags}"])
    source = backend.source([kernel])
    is_as_built = kernel.foreign or backend.builds_on_device
    return head + backend.standalone(f"{source}\n" if is_as_built else _readable(kernel, source), device)


def _launch(launch: Launch) -> str:
    integers = zip(launch.kernel.integers, launch.integers, strict=False)
    return " ".join(f"{name}={value}" for name, value in (*launch.geometry.items(), *integers))


def _remark(lines: Sequence[str]) -> str:
    """Names come from users' files, so none may end its line or the remark."""
    escaped = (re.sub(r"[^ -~]|(?<=\*)/|(?<=/)\*|\?", lambda found: f"\\x{ord(found[0]):02x}", line) for line in lines)
    return "/* " + "\n * ".join(escaped).replace(" * \n", " *\n") + "\n */\n"


def _readable(kernel: Kernel, source: str) -> str:
    """With its remarks, and without the renaming that lets kernels share a unit."""
    before, _, after = source.partition(re.sub(r"\n\s*\n", "\n", expanded_source(kernel.file)))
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
