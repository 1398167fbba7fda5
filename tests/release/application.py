"""An application that knows only the public interface. It prints what it got, as JSON.

python application.py '[{"load": KEYWORDS}, {"choose": [OPERATOR, SHAPE], "cache": FILE}, ...]'
"""

import json
import sys

import numpy as np

import autotune


def ramp(*shape):
    """Values that no version of numpy draws differently."""
    return (np.arange(np.prod(shape)) * 37 % 101 / 50 - 1).astype(np.float32).reshape(shape)


INPUTS = {"image": ramp(1, 3, 96, 96), "ids": np.array([[19, 0, 7, 7, 12]], np.int64)}


def run_model(load, shapes=None):
    session = autotune.load(**{"threads": 1, "shipped": False} | load)
    outputs = session.run({name: ramp(*shape) for name, shape in shapes.items()} if shapes else INPUTS)
    fields = ("name", "backend", "family", "config", "origin", "generic", "precision")
    return {
        "outputs": {name: y.tolist() for name, y in outputs.items()},
        "types": {name: y.dtype.name for name, y in outputs.items()},
        "layers": [{field: getattr(layer, field) for field in fields} for layer in session.layers],
    }


def run_operator(choose, cache, operands):
    choice = autotune.Picker(cache, device="cpu", threads=1, shipped=False).choose(*choose)
    picked = {field: getattr(choice, field) for field in ("family", "origin", "pinned", "expected_loss")}
    return picked | {"config": dict(choice.config), "result": choice(*(ramp(*shape) for shape in operands)).tolist()}


if __name__ == "__main__":
    print(
        json.dumps([run_model(**step) if "load" in step else run_operator(**step) for step in json.loads(sys.argv[1])])
    )
