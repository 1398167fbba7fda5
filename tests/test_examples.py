"""The programs in examples/, each on a small model that is built to give a known answer."""

import json
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import libraries
import numpy as np
import pytest
from models.onnx_models import model_of, saved
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_detector(tmp_path, cache):
    """Each of four cells proposes a box, with its brightest red as the score. The upper two boxes overlap."""
    text = """(float[1,3,16,16] image) => (found) {
        cells = MaxPool<kernel_shape=[8,8], strides=[8,8]>(image)  red = Slice(cells, zero, one, one)
        scores = Reshape(red, line)  chosen = NonMaxSuppression(boxes, scores, most, half, half)
        rows = Gather<axis=1>(chosen, two)  column = Transpose<perm=[0,2,1]>(scores)
        all = Concat<axis=2>(boxes, column, classes)  found = Gather<axis=1>(all, rows)
    }"""
    boxes = np.float32([[[0, 0, 14, 8], [2, 0, 16, 8], [0, 8, 8, 16], [8, 8, 16, 16]]])
    settings = {"zero": [0], "one": [1], "two": 2, "line": [1, 1, 4], "most": [9], "half": [0.5]}
    model = saved(model_of(text, boxes=boxes, classes=np.arange(4.0).reshape(1, 4, 1), **settings), tmp_path)
    built = libraries.build(folder := libraries.export(model, tmp_path / "out", cache))
    sources = [EXAMPLES / "detector.c", "-I", folder, built / "libmodel.a", "-lm", "-lpthread", "-ldl"]
    subprocess.run(["cc", "-Wall", "-Werror", *sources, "-o", tmp_path / "detector"], check=True)

    def detect(content):
        (tmp_path / "photo.ppm").write_bytes(content)
        command = [tmp_path / "detector", folder / "model.weights", tmp_path / "photo.ppm"]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        return finished.returncode, (finished.stdout + finished.stderr).splitlines()

    photo, header = np.zeros((32, 32, 3), np.uint8), b"P6\n32 32\n255\n"
    assert detect(header + photo.tobytes()) == (0, [])
    photo[:4, :4, 0], photo[:4, -4:, 0], photo[-4:, :4, 0] = 204, 255, 153
    lines = ["class 1, score 1.00: 4 0 32 16", "class 2, score 0.60: 0 16 16 32"]
    assert detect(header + photo.tobytes()) == (0, lines)
    assert detect(header) == (1, [f"{tmp_path / 'photo.ppm'}: not a binary PPM image of 8 bits"])


def test_embeddings(tmp_path):
    words = ["[CLS]", "[SEP]", "[UNK]", "tun", "##ing", "cafe", "!"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    model = model_of("(int64[B,N] input_ids) => (y) { y = Gather(table, input_ids) }", table=np.eye(7))
    server_for = runpy.run_path(EXAMPLES / "embeddings.py")["server_for"]

    def ask(body):
        connection = HTTPConnection(*server.server_address, timeout=60)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with server_for(saved(model, tmp_path), tmp_path / "vocab.txt", 0) as server, ThreadPoolExecutor(4) as pool:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        *answers, refusal = pool.map(ask, [*(f"Tuning café xyz{'!' * n}".encode() for n in range(8)), b"\xff"])
        server.shutdown()
    for marks, (_, answer) in enumerate(answers):
        np.testing.assert_allclose(answer["embedding"], np.array([*[1] * 6, marks]) / np.hypot(6**0.5, marks), 1e-6)
    assert refusal[0] == 400
    tokens, known = runpy.run_path(EXAMPLES / "embeddings.py")["tokens"], dict.fromkeys([*words, "東"], 0)
    assert tokens("東東 tu\xadn", known)[1:-1] == ["東", "東", "tun"] and len(tokens("cafe " * 999, known)) == 256


def test_ocr(tmp_path, monkeypatch, capsys):
    """A stripe's class is its colour: black is the blank, and blue, green and red are letters."""

    text = """(float[1,3,48,W] x) => (y) {
        m = AveragePool<kernel_shape=[48,8], strides=[48,8]>(x)  r = Squeeze(m, two)
        t = Transpose<perm=[0,2,1]>(r)  y = MatMul(t, w) }"""
    (model := model_of(text, two=[2], w=np.eye(3, 4, 1))).metadata_props.add(key="character", value="B\nG\nR")
    model = saved(model, tmp_path)
    (tmp_path / "characters.txt").write_text("b\ng\nr\n")
    for name, stripes in (("short", "rg"), ("long", "bb-b" + "gr" * 30)):
        row = np.uint8([[255 * (stripe == colour) for colour in "rgb"] for stripe in stripes])
        Image.fromarray(np.tile(row.repeat(16, 0), (24, 1, 1))).save(tmp_path / f"{name}.png")
    monkeypatch.chdir(tmp_path)
    for arguments in (["short.png", "long.png", "--characters", "characters.txt"], ["short.png"]):
        monkeypatch.setattr(sys, "argv", ["ocr.py", str(model), *arguments])
        runpy.run_path(EXAMPLES / "ocr.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines() == ["rg", "bb" + "gr" * 30, "RG"]
