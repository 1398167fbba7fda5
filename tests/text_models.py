"""Small ncnn and TNN files for tests, and the ncnn package as the judge of what the former mean."""

import numpy as np
import pytest

from autotune.graph.rewrites import fuse, simplify
from autotune.models.ncnn.layout import slots
from autotune.models.ncnn.param import parse_param

TAGS = {"<f4": 0, "<f2": 0x01306B47, "i1": 0x000D4B38, "table": 0x00000101, "bfloat16": 0x01348B83}


def param_text(lines):
    lines = [line.strip() for line in lines.strip().splitlines()]
    blobs = sum(int(line.split()[3]) for line in lines)
    return f"7767517\n{len(lines)} {blobs}\n" + "".join(f"{line}\n" for line in lines)


def write_param(folder, lines, storage=None):
    """With a `storage` from TAGS, random weights are written beside it."""
    path = folder / "model.param"
    path.write_text(param_text(lines))
    if storage:
        random, layers = np.random.default_rng(0), parse_param(path)[0]
        parts = [_array(random, slot, storage, _centres(layer)) for layer in layers for slot in slots(layer)]
        path.with_suffix(".bin").write_bytes(b"".join(part + bytes(-len(part) % 4) for part in parts))
    return path


def _centres(layer):
    """Of the arrays that have to be positive."""
    scales = {"scale": 30 if layer.kind == "Quantize" else 0.03} if layer.kind.lower().endswith("quantize") else {}
    return {"variance": 1, "input scale": 50, "output scale": 30, "new scale": 30, **scales}


def _array(random, slot, storage, centres):
    values = random.uniform(-0.5, 0.5, slot.length).astype("<f4")
    if not slot.tagged:
        centre = centres.get(slot.name, 250 * slot.name.endswith(".scales"))
        return (centre * (1 + values / 2) if centre else values).tobytes()
    if storage == "i1" and slot.name in ("bias", "C"):
        storage = "<f4"
    tag = TAGS[storage].to_bytes(4, "little")
    if storage == "table":
        return tag + random.uniform(-0.5, 0.5, 256).astype("<f4").tobytes() + random.bytes(slot.length)
    if storage == "bfloat16":
        return tag + values.view("<u2")[1::2].tobytes()
    return tag + (values * 250 if storage == "i1" else values).astype(storage).tobytes()


def run_ncnn(path, inputs, outputs):
    """The inputs and the results have our batch axis, of size 1."""
    ncnn = pytest.importorskip("ncnn", reason="the ncnn package is not installed")
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = 1, False
    for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed"):
        if hasattr(net.opt, option):
            setattr(net.opt, option, False)
    assert net.load_param(str(path)) == 0
    assert net.load_model(str(path.with_suffix(".bin"))) == 0
    results = {}
    with net.create_extractor() as extractor:
        for name, x in inputs.items():
            extractor.input(name, ncnn.Mat(x[0]).clone())
        for name in outputs:
            status, blob = extractor.extract(name)
            assert status == 0
            results[name] = np.array(blob)[None]
    return results


def proto_text(lines, inputs="x 1 4 9 10", outputs="y", magic=4206624770):
    lines = [line.strip() for line in lines.strip().splitlines()]
    return "".join(f'"{record} ,"\n' for record in (f"1 0 1 {magic}", inputs, "", outputs, f" {len(lines)}", *lines))


def write_proto(folder, lines, **header):
    path = folder / "model.tnnproto"
    path.write_text(proto_text(lines, **header))
    return path


def cache_keys(graph):
    return sorted(node.problem.text for node in fuse(simplify(graph)).nodes if node.op != "reshape")


def fingerprint(graph):
    nodes = [(node.name, node.problem.text, node.inputs) for node in graph.nodes]
    return nodes, graph.outputs, {name: value.tobytes() for name, value in graph.constants.items()}
