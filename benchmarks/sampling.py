"""Writes lone GridSample and RoiAlign models with their inputs, for `whole.py` to time.

python benchmarks/sampling.py FOLDER
for model in FOLDER/*.onnx; do python benchmarks/whole.py $model ${model%.onnx}.npz; done
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import parser


def save(path: Path, node: str, **inputs: np.ndarray) -> None:
    kinds = {"f": "float", "i": "int64"}
    signature = ", ".join(f"{kinds[x.dtype.kind]}{list(x.shape)} {name}" for name, x in inputs.items())
    text = f'<ir_version: 10, opset_import: ["": 20]> main ({signature}) => (y) {{ y = {node}({", ".join(inputs)}) }}'
    onnx.save(parser.parse_model(text), path.with_suffix(".onnx"))
    np.savez(path.with_suffix(".npz"), **inputs)


def main(folder: Path) -> None:
    generator = np.random.default_rng(0)
    for channels, side in ((32, 64), (3, 256)):
        x, grid = (generator.standard_normal(shape, "f") for shape in ((1, channels, side, side), (1, side, side, 2)))
        save(folder / f"grid_{channels}", "GridSample", x=x, grid=grid / 2)
    x, corners = generator.standard_normal((1, 256, 64, 64), "f"), generator.uniform(0, 40, (100, 2))
    boxes = np.concatenate([corners, corners + generator.uniform(2, 20, (100, 2))], 1).astype(np.float32)
    for ratio in (2, 0):
        node = f"RoiAlign<output_height=7, output_width=7, sampling_ratio={ratio}>"
        save(folder / f"roi_{ratio}", node, x=x, boxes=boxes, images=np.zeros(100, np.int64))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
