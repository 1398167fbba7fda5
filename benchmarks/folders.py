"""The command line of a benchmark over a folder of models, which keeps each result so that a later run skips it."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np


def samples_of(model: str, folder: Path) -> list[dict]:
    return [dict(np.load(file)) for file in sorted(folder.glob(f"{model}/*.npz"))]


def measured(
    description: str, models: Sequence[str], measure: Callable[..., dict], budget: str, **numbers: float
) -> dict[str, dict]:
    """`numbers` are further options with their defaults. `measure` gets the model, and each option by name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="for the files, the caches, and the results so far")
    parser.add_argument("models", nargs="*", default=models)
    for name, default in {"threads": 2, "budget": budget, **numbers}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options, results = vars(parser.parse_intermixed_args()), {}
    for model in options.pop("models"):
        path = options["folder"] / ".".join([model, *(str(options[name]) for name in numbers), "json"])
        if not path.exists():
            path.write_text(json.dumps(measure(model, **options)))
        results[model] = json.loads(path.read_text())
    return results
