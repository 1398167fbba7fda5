import numpy as np
import onnx
import onnxruntime
import pytest
from disturbances import in_a_thread, interruptions
from networks import Net, worst_error

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models.ranges import several_sizes
from autotune.runtime import builder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Any batch and any width. The stride, the resize and the softmax make more than the pixel count change with it."""
    net, path = Net("lines"), tmp_path_factory.mktemp("varying") / "lines.onnx"
    x = net.add("relu", net.norm(net.conv(net.input("x", (1, 3, 8, 40)), 16, 3)))
    x = net.add("max_pool2d", net.conv(net.depthwise(x, stride=2), 16, 3), kernel=3, stride=1, padding=1)
    x = net.add("mul", x, net.add("sigmoid", net.conv(net.add("reduce", x, axes=(2, 3)), 16)))
    autotune.save_onnx(net.done(net.add("softmax", net.conv(x, 5), axis=3)), path)
    proto = onnx.load(path)
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        for axis in (0, 3):
            value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}{axis}"
    onnx.save(proto, path)
    return path


def assert_serves(session, model, sizes):
    peer = onnxruntime.InferenceSession(model)
    for batch, width in sizes:
        x = np.random.default_rng(width).standard_normal((batch, 3, 8, width), np.float32)
        assert worst_error(session.run({"x": x}), {"y": peer.run(None, {"x": x})[0]}) < 1e-5, (batch, width)


@pytest.fixture
def compiled(monkeypatch):
    units, compile_unit = [], builder.compile_unit
    monkeypatch.setattr(
        builder, "compile_unit", lambda kernels, cpu: units.append(kernels) or compile_unit(kernels, cpu)
    )
    return units


@pytest.mark.parametrize(
    "given",
    [
        "1x3x32x100..400",
        "1x3x32x100-400",
        "[1, 3, 32, 100:400]",
        "1x3x32x100,200,400",
        "1x3x32x100|200|400",
        "1x3x32x100, 1x3x32x200, 1x3x32x400",
        "1,3,32,100; 1,3,32,200; 1,3,32,400",
        "[1, 3, 32, 100], [1, 3, 32, 200], [1, 3, 32, 400]",
        (1, 3, 32, range(100, 401)),
        (1, 3, 32, [100, 200, 400]),
        [(1, 3, 32, 100), "1x3x32x200", [1, 3, 32, 400]],
    ],
)
def test_ways_to_give_several_sizes(given):
    assert several_sizes({"x": given}) == [{"x": (1, 3, 32, width)} for width in (100, 200, 400)]


def test_ranges_and_inputs_change_together():
    sizes = several_sizes({"x": "1..8x3x224..640x224..640", "mask": "1..8x5", "scale": "1"})
    assert [tuple(size.values()) for size in sizes] == [
        ((1, 3, 224, 224), (1, 5), (1,)),
        ((3, 3, 384, 384), (3, 5), (1,)),
        ((8, 3, 640, 640), (8, 5), (1,)),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": "1x400..100"}, "runs upwards"),
        ({"x": "1x2..x3,4"}, "malformed shape"),
        ({"x": "1x2,3", "y": "1x2,3,4"}, "one size or 3"),
        ({"x": (1, list(range(1, 100)))}, "limit of 64"),
    ],
)
def test_malformed_sizes(given, message):
    with pytest.raises(InputError, match=message):
        several_sizes(given)


@pytest.mark.slow
def test_tuned_at_a_few_sizes_it_serves_all_without_compiling(model, cache, compiled, capsys):
    sizes = ["--model", str(model), "--cache", str(cache), "--input-shape", "1x3x8x40", "--input-shape", "1x3x8x160"]
    assert run(["tune", *sizes, "--device", "cpu", "--budget", "6s"]) == 0
    assert "1x3x8x160" in capsys.readouterr().out
    assert run(["cache", "check", *sizes]) == 0
    session = autotune.load(model, cache, "cpu", input_shapes={"x": "1x3x8x160,40"})
    assert ({layer.origin for layer in session.layers}, session.open_axes) == ({"exact"}, {"x": (0, 3)})
    compiled.clear()
    assert_serves(session, model, [(1, width) for width in (160, *range(41, 160, 7), 40)])
    assert compiled == []
    assert_serves(session, model, [(1, 1), (1, 2), (3, 7), (2, 700)])


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_one_size_is_enough_where_the_file_leaves_an_axis_open(backend, model, cache, compiled, request):
    request.getfixturevalue(f"{backend}_machine")
    session = autotune.load(model, cache, backend, input_shapes={"x": (1, 3, 8, 50)}, placement=backend)
    assert_serves(session, model, [(1, 50), (1, 61), (1, 52)])
    compiled.clear()
    assert_serves(session, model, [(1, 55), (1, 58), (1, 50)])
    assert compiled == []
    with pytest.raises(InputError, match=r"has the shape 1x3x9x50; give \?x3x8x\?"):
        session.run({"x": np.zeros((1, 3, 9, 50))})
    assert session.run({"x": np.zeros((0, 3, 8, 50))})["y"].shape == (0, 5, 4, 25)


def test_an_interrupt_at_any_place_of_a_change_of_size(model, cache):
    session = autotune.load(model, cache, "cpu", input_shapes={"x": (1, 3, 8, 40)})
    first, second = ({"x": np.ones((1, 3, 8, width), np.float32)} for width in (41, 42))
    expected, _ = session.run(first)["y"], session.run(second)
    for _ in interruptions(lambda: session.run(first), ("runtime/", "native/", "recent.py", "weakref.py")):
        assert in_a_thread(lambda: np.array_equal(session.run(first)["y"], expected) and session.run(second))


def test_an_open_axis_with_no_size_is_named(model, cache):
    with pytest.raises(InputError, match=r"open sizes \(\?x3x8x\?\).*--input-shape x=1x3x8x224"):
        autotune.tune(model, cache=cache)
