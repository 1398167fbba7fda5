"""Writes a graph in the forms that exporters use, which are the ones that other engines recognise and fuse."""

from collections.abc import Callable

import onnx
from onnx import helper, numpy_helper

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.models.onnx.converters.recurrent import GATE_ORDERS
from autotune.models.onnx.writers import elementwise, movement, products, quantisation, recurrent, reductions, windows
from autotune.models.onnx.writers.file import Writer, element_type
from autotune.ops.operators.products import Product


def to_onnx(graph: Graph) -> onnx.ModelProto:
    if graph.head:
        raise InputError(
            f"the head of {graph.name!r} runs in onnxruntime, and cannot be saved; use the model's own file"
        )
    writer = Writer(graph)
    for node in graph.nodes:
        if node.op == "dequantize" and recurrent.only_recurrent_weights(writer, node.name):
            continue
        if node.problem.post or (node.op not in elementwise.PLAIN and node.op not in _WRITERS):
            raise InputError(f"layer {node.name!r} has no form in ONNX; save the graph as read_model returned it")
        if isinstance(node.problem.operator, Product) and node.problem.dtype.is_byte:
            products.integer_product(writer, node)
        elif node.name not in writer.written:
            _WRITERS.get(node.op, elementwise.plain)(writer, node)
    for name, tensor in graph.outputs.items():
        if writer.tensor(tensor) != name:
            writer.nodes.append(helper.make_node("Identity", [writer.tensor(tensor)], [name]))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element_type(graph.dtype(x)), graph.shapes[x]) for name, x in tensors]
        for tensors in ([(name, name) for name in graph.input_shapes], graph.outputs.items())
    )
    opsets = [helper.make_opsetid("", writer.opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in writer.nodes} - {""})]
    body = helper.make_graph(writer.nodes, graph.name or "graph", inputs, outputs)
    model = helper.make_model(body, opset_imports=opsets, producer_name="autotune")
    model.ir_version = helper.find_min_ir_version_for(opsets[:1])
    for name, value in writer.initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


_WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(("rsub", "rdiv", "rpow"), elementwise.swapped),
    "clip": elementwise.clip,
    **dict.fromkeys(elementwise.COMPARISONS, elementwise.comparison),
    **dict.fromkeys(elementwise.OF_INTEGERS, elementwise.of_integers),
    "floor_div": elementwise.floor_div,
    "cast": elementwise.cast,
    "round_div": elementwise.round_div,
    "saturate": elementwise.saturate,
    "byte_range": quantisation.byte_range,
    "quantize": quantisation.linear,
    "dequantize": quantisation.linear,
    "keep_if": elementwise.keep,
    "keep_unless": elementwise.keep,
    "trunc": elementwise.trunc,
    "mish": elementwise.mish,
    "gelu_tanh": elementwise.gelu_tanh,
    "gather": movement.gather,
    "cumsum": reductions.cumsum,
    "scatter": movement.scatter,
    "nonzero": movement.nonzero,
    "top_k": movement.top_k,
    "uniform": elementwise.uniform,
    "layer_norm": reductions.layer_norm,
    "silu": elementwise.silu,
    "gelu": elementwise.gelu,
    "prelu": elementwise.prelu,
    "conv2d": products.conv,
    "max_pool2d": windows.pool,
    "avg_pool2d": windows.pool,
    "dense": products.dense,
    "matmul_nbits": products.nbits_product,
    "attention": products.attention,
    "reshape": movement.reshape,
    "expand": movement.expand,
    "transpose": movement.transpose,
    "slice": movement.slice_or_split,
    "shuffle": movement.shuffle,
    "pad": movement.pad,
    "resize": windows.resize,
    "reduce": reductions.reduction,
    **dict.fromkeys(GATE_ORDERS, recurrent.recurrent),
}
