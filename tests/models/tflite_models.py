"""Writes small TFLite files with LiteRT's copy of the schema, and runs them in LiteRT."""

import flatbuffers
import numpy as np
import pytest

from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3


def noise(*shape, dtype=np.float32):
    generator = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return generator.integers(max(limits.min + 1, -3000), min(limits.max, 3000), shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


class Network:
    """Tensors are their numbers. `steps` is a scale and a zero point, or lists of them and their axis."""

    def __init__(self, within=None):
        self.model = within.model if within else schema.ModelT()
        if not within:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.outputs, self.graph.operators = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", steps=None, **fields):
        tensor = schema.TensorT(shape=list(shape), name=f"t{len(self.graph.tensors)}")
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if steps:
            scales, zeros = np.broadcast_arrays(np.ravel(steps[0]), steps[1])
            tensor.quantization = schema.QuantizationParametersT(scale=scales.tolist(), zeroPoint=zeros.tolist())
            tensor.quantization.quantizedDimension = steps[2] if len(steps) > 2 else 0
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", steps=None, **fields):
        """A size of -1 is open."""
        if -1 in shape:
            shape, fields = [abs(size) for size in shape], fields | {"shapeSignature": list(shape)}
        self.graph.inputs.append(self.tensor(shape, dtype, steps, **fields))
        return self.graph.inputs[-1]

    def constant(self, values, steps=None, shape=None, dtype=None, **fields):
        if not isinstance(values, np.ndarray | np.generic):
            values = np.array(values, np.int32 if np.asarray(values).dtype.kind == "i" else np.float32)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(bytearray(values.tobytes()), np.uint8)))
        shape, buffer = values.shape if shape is None else shape, len(self.model.buffers) - 1
        return self.tensor(shape, dtype or values.dtype.name, steps, buffer=buffer, **fields)

    def add(self, kind, inputs, outputs=None, options=None, custom=None, **settings):
        """An input that is no tensor's number is a constant. The result is by default like the first input."""
        inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        if outputs is None:
            like = self.graph.tensors[inputs[0]]
            outputs = self.tensor(like.shape, type=like.type, quantization=like.quantization)
        number = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else kind)
        code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # its first
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, np.ravel(outputs).astype(int).tolist())
        if custom is not None:
            code.customCode, operator.customOptions = kind, list(custom)
        if options and hasattr(schema.BuiltinOptions, name := f"{options}Options"):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = getattr(schema, f"{name}T")(**settings)
        elif options:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
            operator.builtinOptions2 = getattr(schema, f"{name}T")(**settings)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def conv(self, x, weights, bias, output=None, stride=1, depthwise=False, **settings):
        kind, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        return self.add(kind, [x, weights, bias], output, options, **{"strideW": stride, "strideH": stride} | settings)

    def content(self):
        """The outputs are by default those of the last operator."""
        self.graph.outputs = self.graph.outputs or self.graph.operators[-1].outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def saved(self, folder):
        (path := folder / "model.tflite").write_bytes(self.content())
        return path


def in_litert(path, *turns, xnnpack=False):
    """The outputs of the last of these inputs. Its plain kernels define each operator."""
    kernels = litert.OpResolverType.AUTO if xnnpack else litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    for tensor in interpreter.get_input_details():
        interpreter.resize_tensor_input(tensor["index"], turns[0][tensor["name"]].shape)
    interpreter.allocate_tensors()
    for inputs in turns:
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], inputs[tensor["name"]])
        interpreter.invoke()
    return {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()}


def assert_same(found, expected, steps=0, error=2e-5):
    """Integers may be `steps` apart."""
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert found[name].shape == values.shape
        reach = error * abs(values).max() if values.dtype.kind == "f" else steps
        np.testing.assert_allclose(found[name].astype(float), values.astype(float), rtol=0, atol=reach, equal_nan=False)


def check(network, folder, *given, shapes=None, xnnpack=False, **allowed):
    """Compares the rewritten graph with LiteRT, and returns it."""
    graph = read_model(path := network.saved(folder), shapes)
    inputs = graph.random_inputs() | dict(zip(graph.inputs, given, strict=False))
    expected, fused = in_litert(path, inputs, xnnpack=xnnpack), fuse(simplify(graph))
    assert_same(fused.reference(inputs), expected, **allowed)
    assert [graph.types.get(name, "float32") for name in expected] == [x.dtype.name for x in expected.values()]
    return fused


def classifier(dtype="float32", shape=(1, 12, 10, 8)):
    """A small MobileNet with most of what the format has. `dtype` may also be "float16" or "dynamic"."""
    net, is_quantised = Network(), "int" in dtype

    def result(rank, scale=0.04):
        steps = (scale, 5 + 128 * (dtype == "uint8")) if is_quantised else None
        return net.tensor([1] * rank, dtype if is_quantised else "float32", steps)

    def operands(x, *shape, axis=0):
        reach, bias = 1.5 * (np.prod(shape) / shape[axis]) ** -0.5, noise(shape[axis]) / 4
        if dtype == "float32":
            return x, noise(*shape) * np.float32(reach / 2), bias
        if dtype == "float16":
            return x, net.add("DEQUANTIZE", [(noise(*shape) * reach / 2).astype("f2")], net.tensor(shape)), bias
        if dtype == "dynamic":
            return x, net.constant(noise(*shape, dtype=np.int8), (np.full(shape[axis], reach / 127), 0, axis)), bias
        scales = reach / 127 * (np.linspace(0.8, 1.2, shape[axis]) if dtype == "int8" and len(shape) == 4 else 1)
        weights = net.constant(noise(*shape, dtype=dtype), (scales, 130 * (dtype == "uint8"), axis))
        step = scales * net.graph.tensors[x].quantization.scale[0]
        return x, weights, net.constant((bias / step).astype(np.int32), (step, 0))

    x = net.input(shape, dtype if is_quantised else "float32", (0.02, 3) if is_quantised else None, name="image")
    x = net.add("PAD", [x, [[0, 0], [1, 1], [0, 1], [0, 0]]])
    x = net.conv(*operands(x, 16, 3, 3, 8), result(4), 2, padding=VALID, fusedActivationFunction=RELU6)
    y = net.conv(*operands(x, 1, 3, 3, 16, axis=3), result(4), depthwise=True, fusedActivationFunction=RELU)
    x = net.add("ADD", [x, net.conv(*operands(y, 16, 1, 1, 16), result(4))], result(4, 0.06), "Add")
    x = net.add("MAX_POOL_2D", [x], None, "Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)
    x = net.add("MEAN", [x, [1, 2]], result(2), "Reducer")
    net.add("FULLY_CONNECTED", operands(x, 10, 16), result(2, 0.06), "FullyConnected")
    net.graph.tensors[net.graph.operators[-1].outputs[0]].name = "scores"
    return net
