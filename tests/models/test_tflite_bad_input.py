"""A TFLite file is untrusted: whatever it holds, it gives a graph or one line, quickly and in bounded memory."""

import os
import random
import tracemalloc

import flatbuffers
import numpy as np
import pytest
from models.test_bad_input import refusal
from models.test_tflite import streaming_network, with_shape_arithmetic
from models.test_tflite_control import branching_network, growing_network, masking_network, recurrent_network
from models.test_tflite_operators import (
    CASES,
    attention_network,
    blockwise_network,
    composite_network,
    detector,
    network_of,
    sparse_network,
)
from models.tflite_models import Network, classifier, noise, schema

from autotune.errors import InputError
from autotune.graph.lowering import lower
from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model

ODD_NUMBERS = (0, 1, 2, 3, 4, 7, 9, -1, -2, 255, 30000, 2**24, 2**29, 2**31 - 1, -(2**31))


def small():
    net = Network()
    weights = net.constant(noise(2, 1, 1, 3, dtype=np.int8), ([0.1, 0.2], 0), name="w")
    net.conv(net.input((1, 4, 4, 3), "int8", (0.1, 0), name="x"), weights, np.zeros(2, np.int32))
    return net


def test_a_cut_at_any_byte(tmp_path):
    path = small().saved(tmp_path)
    for length in reversed(range(1, len(path.read_bytes().rstrip(b"\0")))):
        os.truncate(path, length)
        assert ("cut off" if length >= 8 else "does not start as a TFLite file") in refusal(path)


def changed(change):
    """`change` takes the model, its tensors and its operator."""
    net = small()
    change(net.model, net.graph.tensors, net.graph.operators[0])
    return net


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m, t, o: setattr(m, "version", 2), "the version 2"),
        (lambda m, t, o: setattr(m, "subgraphs", []), "entry 0 of its 0 Subgraphs"),
        (lambda m, t, o: setattr(o, "inputs", [1, 99]), "entry 99 of its 4 Tensors"),
        (lambda m, t, o: setattr(o, "inputs", [1, -2]), "entry -2 of its 4 Tensors"),
        (lambda m, t, o: setattr(o, "inputs", [1]), "it has no input 2"),
        (lambda m, t, o: setattr(o, "inputs", [3, 0, 2]), "cycle"),
        (lambda m, t, o: setattr(o, "opcodeIndex", 5), "entry 5 of its 1 OperatorCodes"),
        (lambda m, t, o: setattr(o.builtinOptions, "strideW", 0), "its option StrideW is 0"),
        (lambda m, t, o: setattr(m.operatorCodes[0], "builtinCode", 999), "unsupported layers: operator number 999"),
        (lambda m, t, o: setattr(t[0], "buffer", 7), "entry 7 of its 3 Buffers"),
        (lambda m, t, o: setattr(t[0], "buffer", 0), "reads 'w', which has no values"),
        (lambda m, t, o: setattr(t[0], "shape", [2, 1, 2, 3]), "'w' has 6 bytes, where 12 values of int8 take 12"),
        (lambda m, t, o: m.buffers.__setitem__(1, schema.BufferT(offset=8, size=2**40)), "points outside"),
        (lambda m, t, o: setattr(t[1], "shape", [1, -4, 4, 3]), "'x' has the size -4"),
        (lambda m, t, o: setattr(t[1], "shape", [1] * 9), "limit of 8 axes"),
        (lambda m, t, o: setattr(t[1], "shape", [1, 2**16, 2**16, 3]), "limit of 2^30 elements"),
        (lambda m, t, o: setattr(t[1], "type", schema.TensorType.STRING), "'x' is an input or an output of string"),
        (lambda m, t, o: setattr(t[1].quantization, "scale", [np.nan]), "'x' has the scale nan"),
        (lambda m, t, o: setattr(t[1].quantization, "zeroPoint", [300]), "zero point 300, which is no int8"),
        (lambda m, t, o: setattr(t[0].quantization, "quantizedDimension", 3), "do not fit axis 3 of 2x1x1x3"),
        (lambda m, t, o: setattr(t[0], "quantization", None), "'w' has no scale"),
        (lambda m, t, o: setattr(t[3], "quantization", None), "'t3' has no scale"),
    ],
)
def test_the_cause_is_named(tmp_path, change, cause):
    assert cause in refusal(changed(change).saved(tmp_path))


def test_unknown_operators_are_listed_together(tmp_path):
    net = Network()
    net.add("Two\nlines", [net.add("UNIQUE", [net.add("FlexErf", [net.input((3,))], custom=b"")])], custom=b"")
    assert r"layers: 'custom:Two\nlines', UNIQUE, custom:FlexErf;" in refusal(net.saved(tmp_path))


def asking(kind, *inputs, options=None, shape=(1, 2, 2, 1), result="float32", **settings):
    net = Network()
    x = net.input(shape)
    net.add(kind, [x if value is None else value for value in inputs], net.tensor(shape, result), options, **settings)
    return net


def endless_composite():
    net = composite_network()
    net.model.subgraphs[1].operators = net.graph.operators[:1]
    return net


def vast_sparse_weights():
    net = sparse_network(1)
    net.graph.tensors[0].shape = [6, 1, 1, 2**27]
    return net


def one_table_for_all():
    """Four thousand operators that are one table, with a long list of inputs."""
    net, builder = asking("ADD_N", *[None] * 20000), flatbuffers.Builder()
    packed = net.graph.operators[0].Pack(builder)
    net.graph.outputs, net.graph.operators = [1], [type("Same", (), {"Pack": lambda *_: packed})()] * 4000
    builder.Finish(net.model.Pack(builder), b"TFL3")
    net.content = lambda: bytes(builder.Output())
    return net


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: asking("FILL", [2**15, 2**14], np.float32(1)), "limit"),
        (lambda: asking("RANGE", np.int32(0), np.int32(2**30), np.int32(1), result="int32"), "limit"),
        (lambda: asking("TILE", noise(9), [2**26]), "limit"),
        (lambda: asking("GATHER", noise(1, 9000), np.zeros(9000, np.int32), options="Gather"), "limit"),
        (lambda: asking("RESIZE_BILINEAR", None, [2**28, 1], options="ResizeBilinear"), "limit"),
        (lambda: asking("RFFT2D", None, [1, 2**28], result="complex64"), "complex64"),
        (lambda: asking("ARG_MAX", None, np.int32(0), shape=(2**29,), result="int32"), "limit"),
        (lambda: asking("BROADCAST_TO", None, [3] * 900), "900 axes"),
        (vast_sparse_weights, "limit"),
        (endless_composite, "composite"),
        (one_table_for_all, "many times more than it holds"),
    ],
)
def test_limits_are_told_before_anything_large_is_made(tmp_path, make, cause):
    path = make().saved(tmp_path)
    tracemalloc.start()
    try:
        assert cause in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def seeds():
    networks = [small(), streaming_network(), with_shape_arithmetic(), composite_network(), sparse_network(4)]
    networks += [branching_network(), growing_network(), masking_network(), recurrent_network(2), attention_network()]
    networks += [blockwise_network()[0], detector(), detector(use_regular_nms=True)]
    return [net.content() for net in networks], [network_of(row).content() for row in CASES if row[0] != "uint8"]


def mutated(content, chance):
    """Mostly whole numbers that are small, as sizes and indices are, so that many files get past the tables."""
    data = np.frombuffer(content, np.uint8).copy()
    words = data[: len(data) // 4 * 4].view(np.int32)
    for _ in range(chance.randint(1, 3)):
        if chance.random() < 0.3:
            data[chance.randrange(8, len(data))] = chance.randrange(chance.choice((24, 256)))
        else:
            words[chance.choice(np.flatnonzero(abs(words) < chance.choice((8, 8, 999))))] = chance.choice(ODD_NUMBERS)
    return data.tobytes()


def rebuilt(content, chance):
    """A sound file that means something odd, which reaches the converters."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(content))
    graph = chance.choice([graph for graph in model.subgraphs if graph.operators])
    for _ in range(chance.randint(1, 2)):
        tensor, operator, odd = chance.choice(graph.tensors), chance.choice(graph.operators), chance.choice(ODD_NUMBERS)
        shape, data, inputs = list(tensor.shape), model.buffers[tensor.buffer].data, list(operator.inputs)
        options = vars(operator.builtinOptions) if operator.builtinOptions else {}
        match chance.randrange(7):
            case 0:
                place = chance.randint(0, len(shape))
                tensor.shape = [
                    *shape[:place],
                    *[odd % 2**31] * chance.randrange(2),
                    *shape[place + chance.randrange(2) :],
                ]
            case 1:
                tensor.type = chance.randrange(20)
            case 2:
                place = chance.randint(0, len(inputs))
                operator.inputs = [*inputs[:place], chance.randrange(-1, len(graph.tensors)), *inputs[place + 1 :]]
            case 3:
                code = model.operatorCodes[operator.opcodeIndex]
                code.builtinCode = chance.randrange(162)
                code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            case 4 if numbers := [name for name, value in options.items() if type(value) is int]:
                name = chance.choice(numbers)
                options[name] = odd % 8 if name in ("padding", "mode") or "Type" in name or "F" in name else odd
            case 5 if operator.customOptions is not None and len(custom := list(operator.customOptions)):
                custom[chance.randrange(len(custom))] = odd % 256
                operator.customOptions = custom
            case _ if data is not None and not len(data) % 4:
                data.view(np.int32)[chance.randrange(len(data) // 4)] = odd
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def is_read(path):
    try:
        graph = read_model(path)
    except InputError as error:
        assert "; " in str(error) and "\n" not in str(error) and len(str(error)) < 1000
        return False
    lower(fuse(simplify(graph)))
    return True


@pytest.mark.parametrize("mutate", [mutated, rebuilt])
def test_mutated_files_give_a_graph_or_one_line(tmp_path, mutate):
    chance, read = random.Random(0), 0
    groups = (*seeds(), [classifier("int8").content()])
    for path in (tmp_path / f"{number}.tflite" for number in range(200)):
        path.write_bytes(mutate(chance.choice(chance.choices(groups, (3, 6, 1))[0]), chance))
        read += is_read(path)
    assert 10 < read < 170
