"""The ncnn reader as a whole: sizes, random weights, heads, keys and published files."""

import numpy as np
import pytest
from text_models import cache_keys, fingerprint, write_param

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models import read_model

CONV = "Convolution c 1 1 x y 0=4 1=3 5=1 6=108"


@pytest.mark.parametrize("sizes", ["0=10 1=9 2=3", "-23330=4,3,10,9,3", "0=10 1=9", "0=3 1=9 2=10"])
def test_a_stated_size_needs_no_flag(tmp_path, sizes):
    assert read_model(write_param(tmp_path, f"Input x 0 1 x {sizes}\n{CONV}")).input_shapes == {"x": (1, 3, 9, 10)}


@pytest.mark.parametrize("sizes", ["", "0=224 1=224 2=3", "0=-1 1=0 2=3"])
@pytest.mark.parametrize("shape", ["1x3x9x10", "3x9x10", "1,3,9,10", "[1, 3, 9, 10]", (3, 9, 10)])
def test_a_shape_is_taken_with_or_without_its_batch(tmp_path, sizes, shape):
    graph = read_model(write_param(tmp_path, f"Input x 0 1 x {sizes}\n{CONV}"), {None: shape})
    assert (graph.input_shapes, graph.output_shapes) == ({"x": (1, 3, 9, 10)}, {"y": (1, 4, 7, 8)})


def test_the_first_layer_tells_a_batch_from_a_channel(tmp_path):
    grey = write_param(tmp_path, "Input x 0 1 x\nReLU r 1 1 x r\nConvolution c 1 1 r y 0=4 1=3 6=36")
    assert read_model(grey, {None: "1x9x10"}).input_shapes == {"x": (1, 1, 9, 10)}
    line = write_param(tmp_path, "Input x 0 1 x\nConvolution1D c 1 1 x y 0=4 1=3 6=108")
    assert read_model(line, {None: "1x9x10"}).input_shapes == {"x": (1, 9, 10)}


def test_an_open_size_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"'x' has open sizes \(1x3x\?x\?\).*--input-shape x=1x3x224x224"):
        read_model(write_param(tmp_path, f"Input x 0 1 x\n{CONV}"))


def test_the_only_size_that_fits_is_found_and_told(tmp_path):
    lines = "Input x 0 1 x\nConvolution c 1 1 x c 0=2 1=16 3=16 6=1536\nInnerProduct d 1 1 c y 0=2 2=144"
    graph = read_model(write_param(tmp_path, lines))
    assert graph.input_shapes == {"x": (1, 3, 96, 96)}
    assert "1x3x96x96" in graph.notes[0]


@pytest.mark.parametrize("shapes", [None, {None: "1x3x9x10"}])
def test_a_layer_that_does_not_fit_is_named(tmp_path, shapes):
    with pytest.raises(InputError, match=r"layer 'rows' does not fit its input: cannot reshape"):
        read_model(write_param(tmp_path, f"Input x 0 1 x\n{CONV}\nReshape rows 1 1 y z 0=7"), shapes)


def deep_network(activation, blocks):
    lines = ["Input x 0 1 x 0=12 1=12 2=3", "Convolution stem 1 1 x b0 0=32 1=3 4=1 5=1 6=864"]
    for i in range(blocks):
        lines += [
            f"ConvolutionDepthWise d{i} 1 1 b{i} d{i} 0=32 1=3 4=1 6=288 7=32",
            f"BatchNorm n{i} 1 1 d{i} n{i} 0=32",
            f"{activation} a{i} 1 1 n{i} a{i}",
            f"Convolution p{i} 1 1 a{i} b{i + 1} 0=32 1=1 5=1 6=1024 9=1",
        ]
    return "\n".join(lines)


@pytest.mark.parametrize("activation", ["ReLU", "Swish", "HardSwish", "Mish"])
def test_random_weights_keep_a_signal_through_a_hundred_layers(tmp_path, activation):
    graph = read_model(write_param(tmp_path, deep_network(activation, 50)))
    assert graph.notes == ["There is no 'model.bin' beside the model, so its weights are random"]
    x = graph.random_inputs()
    exact, other = graph.reference(x)["b50"], graph.reference(graph.random_inputs(1))["b50"]
    assert 0.1 < exact.std() < 10
    assert (exact - other).std() > 0.01 * exact.std()
    values = {**graph.constants, **x}
    for node in graph.nodes:
        values[node.name] = node.problem.reference(*(values[name] for name in node.inputs)).astype(np.float32)
    assert np.linalg.norm(values[graph.outputs["b50"]] - exact) < 1e-4 * np.linalg.norm(exact)


def test_random_weights_are_the_same_at_every_size(tmp_path):
    lines = """
        Pooling m 1 1 b2 m 1=2 2=2 3=1
        Pooling a 1 1 m a 0=1 7=1 8=3
        Convolution c 1 1 a c 0=8 1=1 5=1 6=256
        Pooling g 1 1 c g 0=1 4=1
        InnerProduct f 1 1 g y 0=5 1=1 2=40"""
    path = write_param(tmp_path, deep_network("ReLU", 2) + lines)
    first, *others = (list(fingerprint(read_model(path, {None: (3, n, n)}))[2].values()) for n in (4, 10, 12, 32))
    assert all(weights == first for weights in others)


def test_a_detection_head_is_cut_off_and_named(tmp_path):
    lines = f"""
        Input x 0 1 x 0=9 1=9 2=3
        {CONV}
        Flatten boxes 1 1 y boxes
        Softmax scores 1 1 boxes scores
        PriorBox priors 2 1 y x priors -23300=1,30.0
        Concat joined 1 1 priors joined
        DetectionOutput nms 3 1 boxes scores joined found 0=21"""
    graph = read_model(write_param(tmp_path, lines, "<f4"))
    assert list(graph.outputs) == ["boxes", "scores"]
    (note,) = graph.notes
    assert "PriorBox 'priors'" in note and "DetectionOutput 'nms'" in note


def test_outputs_gathered_in_a_noop_stay_apart(tmp_path):
    path = write_param(tmp_path, f"Input x 0 1 x 0=9 1=9 2=3\n{CONV}\nReLU r 1 1 y r\nNoop all 2 1 y r output")
    assert list(read_model(path).outputs) == ["y", "r"]


def test_layers_past_the_stated_count_are_ignored_as_in_ncnn(tmp_path):
    path = write_param(tmp_path, f"Input x 0 1 x 0=9 1=9 2=3\n{CONV}")
    path.write_text(path.read_text() + "ReLU r 1 1 y r\n")
    graph = read_model(path)
    assert list(graph.outputs) == ["y"] and "'ReLU' on is ignored" in graph.notes[0]


def test_all_unsupported_layers_are_listed_at_once(tmp_path):
    lines = "Input x 0 1 x 0=9 1=9 2=3\nUnaryOp u 1 1 x u 0=12\nGridSample g 2 1 x x g\nMine m 1 1 g m"
    with pytest.raises(InputError, match="unsupported layers: GridSample, Mine, UnaryOp with operation 12;"):
        read_model(write_param(tmp_path, lines))


def test_rounding_up_keeps_the_window_that_torch_drops(tmp_path):
    torch_like = Graph("torch")
    y = torch_like.add("max_pool2d", torch_like.input("x", (1, 1, 12, 12)), kernel=1, stride=2, ceil_mode=True)
    assert torch_like.shapes[y] == (1, 1, 6, 6)
    graph = read_model(write_param(tmp_path, "Input x 0 1 x 0=12 1=12 2=1\nPooling p 1 1 x y 1=1 2=2"))
    assert graph.output_shapes == {"y": (1, 1, 7, 7)}


def test_the_focus_layer_is_four_strided_slices(tmp_path):
    graph = read_model(write_param(tmp_path, "Input x 0 1 x 0=6 1=4 2=3\nYoloV5Focus f 1 1 x y"))
    x = graph.random_inputs()["x"]
    parts = [x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
    np.testing.assert_array_equal(graph.reference({"x": x})["y"], np.concatenate(parts, 1))


def test_published_files_agree_with_their_own_shape_hints(shared_data):
    from autotune.models.layered.walk import Walk
    from autotune.models.ncnn.converters import CONVERTERS
    from autotune.models.ncnn.inputs import input_sizes
    from autotune.models.ncnn.param import parse_param
    from autotune.models.ncnn.reader import wired

    checked = 0
    for path in sorted(set((shared_data / "ncnn").glob("*.param")) - set((shared_data / "ncnn").glob("crnn*"))):
        layers, _ = parse_param(path)
        net = wired(path.stem, layers)
        walk = Walk(net, CONVERTERS, input_sizes(net, layers[:1], None)[0], blank=True)
        graph = walk.run()
        for layer in net.layers:
            if (hint := layer.integers(30)) and walk.values[layer.outputs[0]] in graph.shapes:
                assert list(walk.build.shape(walk.values[layer.outputs[0]])[1:]) == hint[hint[0] : 0 : -1], layer
                checked += 1
    assert checked > 900


def test_the_pasted_crnn_names_the_layer_that_does_not_fit(shared_data):
    with pytest.raises(InputError, match="layer '212' does not fit its input"):
        read_model(shared_data / "ncnn" / "crnn_pasted_on_one_line.param", {None: "1x3x32x280"})


def test_published_squeezenet_has_the_keys_of_the_zoo(shared_data):
    ours = cache_keys(read_model(shared_data / "ncnn" / "squeezenet.param", {None: "3x224x224"}))
    (different,) = set(cache_keys(read_model("squeezenet"))) - set(ours) - {"reduce 1x1000x13x13 axes=2,3"}
    assert "out_channels=1000" in different  # Caffe's last convolution pads
