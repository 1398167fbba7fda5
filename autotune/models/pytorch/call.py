"""One torch operator as its converter sees it, and the table of converters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from autotune.models.converters import Converters, require
from autotune.models.pytorch.regions import as_array
from autotune.ops import Array, Shape
from autotune.ops.dims import are_fixed


@dataclass(frozen=True)
class TorchCall:
    op: str
    """Without its namespace and overload."""
    arguments: dict[str, Any]
    """By the schema's names, in its order. Tensors are the builder's values."""
    types: Sequence[Any]
    """Of the tensors that it reads."""
    shapes: Sequence[Shape]
    """Of its results."""
    dtype: torch.dtype
    """Of the first."""
    wanted: Sequence[bool]
    """For each result, whether anything reads it."""

    def __getitem__(self, key: int | str) -> Any:
        return self.arguments[key] if isinstance(key, str) else list(self.arguments.values())[key]

    def get(self, name: str, default: Any = None) -> Any:
        return default if self.arguments.get(name) is None else self.arguments[name]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def constant(self, key: int | str) -> Array:
        require(not isinstance(self[key], str))
        return self[key]

    def filling(self, value: Any) -> Any:
        """A value to fill with takes the result's type, whatever its own."""
        if not are_fixed(value):
            require(self.dtype != torch.bool)
            return np.asarray(value)
        require(not isinstance(value, str) or self.dtype == torch.float32 or self.types[-1] == self.dtype)
        return value if isinstance(value, str) else as_array(torch.tensor(np.asarray(value)).to(self.dtype))


converts = Converters()
