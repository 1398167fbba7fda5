"""Reads weights from safetensors or from a weights-only checkpoint, and checks that they fit."""

import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from autotune.errors import InputError
from autotune.models.files import check_file
from autotune.models.pytorch.exporting import first_line, quietly
from autotune.ops import format_shape

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "module")
_PREFIXES = ("module.", "_orig_mod.", "model.")  # of DataParallel, torch.compile and Lightning


def read_weights(path: Path) -> dict[str, Any]:
    check_file(path, "file of weights")
    with path.open("rb") as file:
        start = file.read(9)
    is_safetensors = start[8:] == b"{"
    try:
        with quietly():
            found = _safetensors(path) if is_safetensors else _checkpoint(path)
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in any of several libraries
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            held = re.search(r"GLOBAL ([\w.]+)", str(error))
            raise InputError(
                f"{str(path)!r} needs unpickling{f' (for {held[1]})' if held else ''}, which can run any code; if you "
                "trust it, load it yourself with torch.load(path, weights_only=False), and convert the model's "
                "state_dict() with safetensors.torch.save_file or torch.save"
            ) from None
        cause = f" ({first_line(error)})" if is_safetensors else ""
        raise InputError(
            f"{str(path)!r} is neither whole safetensors nor a weights-only checkpoint{cause}; save it again"
        ) from None
    while isinstance(found, Mapping) and (inner := [k for k in _WRAPPERS if isinstance(found.get(k), Mapping)]):
        found = found[inner[0]]
    tensors = {str(k): v for k, v in found.items() if torch.is_tensor(v)} if isinstance(found, Mapping) else {}
    if not tensors:
        raise InputError(f"{str(path)!r} holds no named tensors; save the module's state_dict()")
    return tensors


def _safetensors(path: Path) -> Any:
    try:
        from safetensors.torch import load_file
    except ImportError:
        raise InputError(f"{str(path)!r} needs safetensors; install it with `pip install safetensors`") from None
    return load_file(path)


def _checkpoint(path: Path) -> Any:
    with path.open("rb") as file:  # as a file, so that its suffix decides nothing
        return torch.load(file, map_location="cpu", weights_only=True)


def fitting_weights(path: Path, state: Mapping[str, Any]) -> dict[str, Any]:
    """A value of the right shape and type for each tensor of `state`. Of tied ones, the file needs only one."""
    found = _unprefixed(read_weights(path), state)
    by_memory = {_memory(state[name]): found[name] for name in state.keys() & found.keys()}
    chosen: dict[str, Any] = {name: found.get(name, by_memory.get(_memory(tensor))) for name, tensor in state.items()}
    chosen = {name: value for name, value in chosen.items() if value is not None}
    faults = {
        "missing": [repr(name) for name in state if name not in chosen and not _is_counter(name)],
        "unexpected": [repr(name) for name in found if name not in state and not _is_counter(name)],
        "of another shape": [
            f"{name!r} is {format_shape(tuple(value.shape))}, not {format_shape(tuple(state[name].shape))}"
            for name, value in chosen.items()
            if value.shape != state[name].shape
        ],
    }
    listed = [f"{len(e)} {kind} ({', '.join(e[:2])}{', ...' * (len(e) > 2)})" for kind, e in faults.items() if e]
    if listed:
        raise InputError(f"the weights in {str(path)!r} do not fit the module: {', '.join(listed)}; give its own")
    return {name: chosen.get(name, tensor).to(tensor.dtype) for name, tensor in state.items()}


def _memory(tensor: Any) -> tuple[Any, ...]:
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape


def _is_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")


def _unprefixed(found: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    for prefix in _PREFIXES * 2:
        if found.keys().isdisjoint(wanted) and all(name.startswith(prefix) for name in found):
            found = {name.removeprefix(prefix): value for name, value in found.items()}
    return found
