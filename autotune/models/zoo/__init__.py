"""Well-known networks with seeded random weights, node for node as PyTorch would export them."""

from collections.abc import Callable
from functools import partial

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.zoo.crnn import crnn
from autotune.models.zoo.densenet import densenet
from autotune.models.zoo.espnet import espnetv2, espnetv2_seg
from autotune.models.zoo.inception import inception_v3
from autotune.models.zoo.layers import Layers
from autotune.models.zoo.mobile import mobilenet_v2, shufflenet_v2, squeezenet
from autotune.models.zoo.resnet import resnet
from autotune.ops import Shape

_IMAGENET = (1, 3, 224, 224)

NETWORKS: dict[str, tuple[Callable[[Layers, str], str], Shape]] = {
    "espnetv2": (espnetv2, _IMAGENET),
    "espnetv2_seg": (espnetv2_seg, (1, 3, 256, 256)),
    "shufflenet_v2": (shufflenet_v2, _IMAGENET),
    "squeezenet": (squeezenet, _IMAGENET),
    "mobilenet_v2": (mobilenet_v2, _IMAGENET),
    "resnet18": (partial(resnet, blocks=(2, 2, 2, 2), bottleneck=False), _IMAGENET),
    "resnet34": (partial(resnet, blocks=(3, 4, 6, 3), bottleneck=False), _IMAGENET),
    "resnet50": (partial(resnet, blocks=(3, 4, 6, 3), bottleneck=True), _IMAGENET),
    "resnet101": (partial(resnet, blocks=(3, 4, 23, 3), bottleneck=True), _IMAGENET),
    "resnet152": (partial(resnet, blocks=(3, 8, 36, 3), bottleneck=True), _IMAGENET),
    "densenet121": (partial(densenet, blocks=(6, 12, 24, 16), growth=32), _IMAGENET),
    "densenet161": (partial(densenet, blocks=(6, 12, 36, 24), growth=48), _IMAGENET),
    "densenet169": (partial(densenet, blocks=(6, 12, 32, 32), growth=32), _IMAGENET),
    "densenet201": (partial(densenet, blocks=(6, 12, 48, 32), growth=32), _IMAGENET),
    "inception_v3": (inception_v3, (1, 3, 299, 299)),
    "crnn": (crnn, (1, 3, 32, 280)),
}
"""Each network's builder, and the shape of its input unless another is given."""


def build(name: str, input_shapes: InputShapes | None = None) -> Graph:
    network, usual = NETWORKS[name]
    shape = resolve_shapes({"input": usual}, input_shapes)["input"]
    if shape[1] != usual[1]:
        raise InputError(f"{name} takes {usual[1]} channels, not {shape[1]}; give the input shape as Nx{usual[1]}xHxW")
    net = Layers(Graph(name))
    net.graph.outputs["output"] = network(net, net.input("input", shape))
    return net.graph
