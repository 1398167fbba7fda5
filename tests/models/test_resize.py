"""Each engine works out a resize's positions in its own arithmetic, and a nearest pixel shows the difference."""

from itertools import product

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved
from text_models import run_ncnn, write_param, write_proto

import autotune
from autotune.graph import Graph
from autotune.models import read_model, save_onnx

COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric align_corners tf_half_pixel_for_nn"
FRACTIONS = [(1 / 3, 1.2), (0.6, 0.7), (1.1, 1.7), (0.9, 1.01), (1.01, 1.001)]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def resize_file(folder, x, attributes, target):
    kind, shape = x.dtype.name.removesuffix("32") if x.dtype.kind == "f" else x.dtype.name, list(x.shape)
    operands = 'x, "", s' if isinstance(target[0], float) else 'x, "", "", s'
    text = f"({kind}{shape} x) => ({kind}[n, c, h, w] y) {{ y = Resize<{attributes}>({operands}) }}"
    return saved(model_of(text, 19, s=[1, 1, *target]), folder)


def both(path, x):
    return read_model(path).reference({"x": x})["y"], run_onnxruntime(path, {"x": x})["y"]


@pytest.mark.parametrize("coordinates", COORDINATES.split())
def test_nearest_pixels_are_those_of_onnxruntime(tmp_path, coordinates):
    x = noise(1, 1, 62, 90)
    for rounding, target in product(("floor", "ceil", "round_prefer_floor"), [*FRACTIONS, (46, 7), (14, 66)]):
        attributes = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
        np.testing.assert_array_equal(*both(resize_file(tmp_path, x, attributes, target), x), f"{rounding} {target}")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_long_blend_drifts_as_in_onnxruntime(tmp_path, mode):
    x = noise(1, 1, 4, 3000)
    for target in (0.75, 1.1), (3, 1234):
        np.testing.assert_allclose(*both(resize_file(tmp_path, x, f'mode="{mode}"', target), x), atol=2e-5)


def test_the_kernel_reads_the_same_pixels(tmp_path):
    x, attributes = noise(1, 1, 30, 30), 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    session = autotune.load(resize_file(tmp_path, x, attributes, (1 / 3, 1.2)), device="cpu", threads=1)
    np.testing.assert_array_equal(session.run({"x": x})["y"][..., 0], x[:, :, ::3, 0])


@pytest.mark.parametrize("attributes", ['mode="linear"', 'mode="linear", antialias=1', 'mode="cubic", antialias=1'])
def test_an_image_of_bytes_stays_one(tmp_path, attributes):
    x = (noise(1, 1, 16, 16) > 0).astype(np.uint8) * 255
    for target in (11, 13), (21, 9):
        ours, theirs = both(resize_file(tmp_path, x, attributes, target), x)
        np.testing.assert_array_equal(ours, ours.round().clip(0, 255))
        np.testing.assert_allclose(ours, theirs, atol=1)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_whole_scales_do_not_name_their_arithmetic(tmp_path, mode):
    x = np.zeros((1, 1, 300, 900), np.float32)
    for coordinates, target in product(("half_pixel", "align_corners"), [(2.0, 3.0), (150, 300)]):
        path = resize_file(tmp_path, x, f'mode="{mode}", coordinate_transformation_mode="{coordinates}"', target)
        assert "fp32" not in read_model(path).nodes[0].problem.text


def test_torch_pixels_need_no_fallback():
    torch = pytest.importorskip("torch")
    from torch_modules import Calls

    from autotune.models.torch_model import TorchModel

    targets = [{"scale_factor": s, "recompute_scale_factor": again} for s in FRACTIONS[:3] for again in (False, True)]
    options = list(product(("nearest", "nearest-exact"), [*targets, {"size": (46, 82)}, {"size": (82, 74)}]))
    module = Calls(lambda x: [torch.nn.functional.interpolate(x, mode=m, **more) for m, more in options]).eval()
    x = torch.tensor(noise(1, 1, 62, 90))
    graph = read_model(TorchModel(module, (x,)))
    assert {node.op for node in graph.nodes} == {"resize"}
    for ours, theirs, option in zip(graph.reference({"x": x.numpy()}).values(), module(x), options, strict=True):
        np.testing.assert_array_equal(ours, theirs, str(option))


@pytest.mark.parametrize("mode", [1, 2, 3])
def test_ncnn_scales_and_sizes(tmp_path, mode):
    x = noise(1, 2, 62, 90)
    for target in [*(f"1={a:f} 2={b:f}" for a, b in FRACTIONS), "3=46 4=82", "3=82 4=74", "1=0.7 2=0.7 3=9"]:
        path = write_param(tmp_path, f"Input x 0 1 x 0=90 1=62 2=2\nInterp i 1 1 x y 0={mode} {target}", "<f4")
        ours, theirs = read_model(path).reference({"x": x})["y"], run_ncnn(path, {"x": x}, ["y"])["y"]
        np.testing.assert_allclose(ours, theirs, atol=5e-5, err_msg=target)


@pytest.mark.parametrize(
    ("settings", "first", "last"),
    [("2 1 0.5 -1", 0, 7), ("2 1 0.5 0", 0.5, 6.5), ("2 1 1.5 -1", 0, 7), ("2 1 1 -1 1 4", 0, 7)],
)
def test_tnn_aligns_unset_corners_unless_it_grows_by_scales(tmp_path, settings, first, last):
    graph = read_model(write_proto(tmp_path, f"Upsample u 1 1 x y {settings}", inputs="x 1 1 1 8"))
    y = graph.reference({"x": np.arange(8.0).reshape(1, 1, 1, 8)})["y"].ravel()
    assert (y[0], y[-1]) == pytest.approx((first, last))
    assert y[1] == pytest.approx(0.5 if len(y) == 12 else first + (last - first) / 3)


def test_tnn_nearest_is_a_product_in_fp32(tmp_path):
    graph = read_model(write_proto(tmp_path, "Upsample u 1 1 x y 1 1 41 0", inputs="x 1 1 1 2"))
    assert graph.reference({"x": np.arange(2.0).reshape(1, 1, 1, 2)})["y"].sum() == 40


def test_a_saved_resize_reads_its_own_pixels(tmp_path):
    graph = Graph("small")
    x = graph.input("x", (1, 1, 30, 30))
    graph.outputs["y"] = graph.add("resize", x, size=10, scales=(0.34, 1 / 3), mode="nearest", coordinates="asymmetric")
    graph.outputs["z"] = graph.add("resize", x, size=36, steps=(1 / 1.2,) * 2, fp32=True, mode="nearest")
    save_onnx(graph, path := tmp_path / "small.onnx")
    inputs = graph.random_inputs()
    np.testing.assert_equal(run_onnxruntime(path, inputs), graph.reference(inputs))
