"""Pools and resizes."""

from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.graph import Node
from autotune.models.onnx.writers.file import Writer, as_floats
from autotune.ops.catalogue import problem_for
from autotune.ops.operators.resize import resize_taps


def window_attributes(node: Node) -> dict[str, Any]:
    names = {"kernel_shape": "kernel", "strides": "stride", "pads": "padding", "dilations": "dilation"}
    return {theirs: node.problem[ours] for theirs, ours in names.items()}


def pool(writer: Writer, node: Node) -> None:
    attributes = window_attributes(node) | {"ceil_mode": int(node.problem["ceil_mode"])}
    if node.problem["dilation"] == (1, 1):
        del attributes["dilations"]
    if node.op == "avg_pool2d":
        attributes["count_include_pad"] = int(node.problem["count_include_pad"])
        writer.finish(node, "AveragePool", *as_floats(writer, node), **attributes)
    else:
        writer.finish(node, "MaxPool", *writer.operands(node), **attributes)


def resize(writer: Writer, node: Node) -> None:
    problem = node.problem
    as_onnx = problem_for("resize", problem.shapes, dict(problem.attributes) | {"fp32": True, "steps": ()})
    own, theirs = ([resize_taps(p, axis)[0].ravel() for axis in (0, 1)] for p in (problem, as_onnx))
    if problem["mode"] == "nearest" and not all(map(np.array_equal, own, theirs)):  # Resize would read other pixels
        rows = writer.step("Gather", *writer.operands(node), writer.integers(*own[0]), axis=2)
        writer.finish(node, "Gather", rows, writer.integers(*own[1]), axis=3)
        return
    ratios = [new / old for new, old in zip(problem["size"], problem.shapes[0][2:], strict=True)]
    scaled = np.multiply(problem["scales"] or 0, problem.shapes[0][2:], dtype=np.float32)
    if problem["scales"] and tuple(scaled.astype(int)) != problem["size"]:
        raise InputError(f"layer {node.name!r} has scales that do not give its size, as ONNX needs; make them agree")
    if problem["scales"] or all(ratio.is_integer() for ratio in ratios):
        target = [writer.array((1, 1, *(problem["scales"] or ratios)), "scales")]
    else:
        target = ["", writer.integers(*problem.result)]
    modes = {"coordinate_transformation_mode": problem["coordinates"], "nearest_mode": problem["rounding"]}
    options = {"antialias": 1} if problem["antialias"] else {}
    options |= {"cubic_coeff_a": problem["cubic_a"], "exclude_outside": int(problem["exclude_outside"])}
    region = writer.array((0, 0, *problem["region"][:2], 1, 1, *problem["region"][2:])) if problem["region"] else ""
    writer.finish(node, "Resize", *writer.operands(node), region, *target, mode=problem["mode"], **modes, **options)
