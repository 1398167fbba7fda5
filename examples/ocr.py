"""Reads lines of text of any width, with one plan for them all.

    pip install pillow
    python examples/ocr.py recogniser.onnx line1.png line2.png

The model is a CTC recogniser such as PP-OCR's. It takes 1 x 3 x 48 x width, in BGR from -1 to 1, and gives
1 x steps x classes. The classes are a blank, the characters, and a space. The characters are the lines of the model's
own list, which RapidOCR's files have, or of the file that --characters names.
"""

import argparse
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import autotune

HEIGHT = 48


def read_line(session: autotune.Session, characters: list[str], path: Path) -> str:
    with Image.open(path) as image:
        width = max(round(image.width * HEIGHT / image.height), HEIGHT)
        on_paper = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(on_paper.convert("RGB").resize((width, HEIGHT)), np.float32)
    planes = pixels.transpose(2, 0, 1)[None, ::-1] / 127.5 - 1
    (scores,) = session.run(dict.fromkeys(session.inputs, planes)).values()
    return "".join(characters[best] for best, _ in groupby(scores[0].argmax(1))).strip()


def characters_of(model: str, file: Path | None) -> list[str]:
    if file:
        listed = file.read_text(encoding="utf-8")
    elif not (listed := {entry.key: entry.value for entry in onnx.load(model).metadata_props}.get("character", "")):
        sys.exit(f"{model} does not list its characters; give them with --characters FILE")
    return ["", *listed.removesuffix("\n").split("\n"), " "]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("lines", nargs="+", type=Path)
    parser.add_argument("--characters", type=Path)
    arguments = parser.parse_args()
    session = autotune.load(arguments.model, input_shapes={None: f"1x3x{HEIGHT}x{HEIGHT}..1280"})
    characters = characters_of(arguments.model, arguments.characters)
    for line in arguments.lines:
        print(read_line(session, characters, line))
