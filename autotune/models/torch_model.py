"""Recognises a PyTorch model, and keeps with it what reading it takes. This module does not import torch."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.paths import absolute

_FACTORY = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


@dataclass(frozen=True, eq=False)
class TorchModel:
    model: Any
    """A module, an exported program, the path of a `.pt2` file, or `package.module:function`."""
    example_inputs: Any = None
    weights: str | os.PathLike[str] | None = None

    def __str__(self) -> str:
        return str(self.model) if isinstance(self.model, str | os.PathLike) else type(self.model).__name__


def is_factory(model: object) -> bool:
    return isinstance(model, str) and bool(_FACTORY.fullmatch(model)) and not os.path.lexists(model)


def is_torch_object(model: object) -> bool:
    """Whoever holds one has imported torch."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram))


def with_torch_options(model: Any, example_inputs: Any, weights: str | os.PathLike[str] | None) -> Any:
    if example_inputs is None and weights is None:
        return model
    if not is_torch_object(model) and not is_factory(model):
        from autotune.models.formats import format_of

        path = Path(model) if isinstance(model, str | os.PathLike) else Path()
        if path.suffix != ".pt2" and not (path.is_file() and format_of(path) == "torch"):
            given = "example_inputs" if weights is None else "--weights"
            raise InputError(f"{given} is for a torch module, a .pt2 file or package.module:function; leave it out")
        model = absolute(path)
    return TorchModel(model, example_inputs, None if weights is None else absolute(weights))
