"""`package.module:function`: the user's own code, which makes the model."""

import contextlib
import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from autotune.errors import InputError, unknown_name
from autotune.models.pytorch.exporting import first_line, place_of

_RETURN = "return an nn.Module, a module and its example inputs, or an exported program"


def make_model(spec: str) -> tuple[Any, Any]:
    """The model, and its example inputs or None. Random weights are the same each time."""
    name, _, attribute = spec.partition(":")
    sys.path.append(str(Path.cwd()))  # as `python -m` does, but last, so that it hides no installed package
    try:
        with contextlib.redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            module = importlib.import_module(name)
            if not hasattr(module, first := attribute.partition(".")[0]):
                raise unknown_name(f"function of {name}", first, [n for n in dir(module) if n[0] != "_"][:40])
            found: Any = reduce(getattr, attribute.split("."), module)
            made = found() if callable(found) and not _is_model(found) else found
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {spec!r}: {first_line(error)}; install it, or run in its folder") from None
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"{spec!r} failed{place_of(error)}: {first_line(error)}; it has to work with no arguments"
        ) from error
    finally:
        sys.path.reverse()
        sys.path.remove(str(Path.cwd()))
        sys.path.reverse()
    model, examples = made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
    if not _is_model(model):
        raise InputError(f"{spec!r} gave a {type(model).__name__}; {_RETURN}")
    return model, examples


def _is_model(value: Any) -> bool:
    return isinstance(value, torch.nn.Module | torch.export.ExportedProgram)
