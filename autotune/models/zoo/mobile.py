"""Small classifiers for phones: ShuffleNetV2 1.0, MobileNetV2 1.0 and SqueezeNet 1.1."""

from typing import Any

from autotune.models.zoo.layers import Layers


def shufflenet_v2(net: Layers, x: str) -> str:
    x = net.max_pool(net.conv_norm_relu(x, "conv1", 24, 3, stride=2), "maxpool", kernel=3, stride=2, padding=1)
    for stage, (channels, count) in enumerate(((116, 4), (232, 8), (464, 4)), start=2):
        for unit in range(count):
            x = _shuffle_unit(net, x, f"stage{stage}.{unit}", channels // 2, stride=1 if unit else 2)
    return net.classifier(net.conv_norm_relu(x, "conv5", 1024))


def _shuffle_unit(net: Layers, x: str, name: str, half: int, stride: int) -> str:
    if stride == 1:
        left = net.apply("slice", x, f"{name}.left", start=0, size=half)
        right = net.apply("slice", x, f"{name}.right", start=half, size=half)
    else:
        left = net.conv_norm(x, f"{name}.left.depthwise", net.channels(x), 3, stride=stride, groups=net.channels(x))
        left, right = net.conv_norm_relu(left, f"{name}.left.conv", half), x
    right = net.conv_norm_relu(right, f"{name}.right.conv1", half)
    right = net.conv_norm(right, f"{name}.right.depthwise", half, 3, stride=stride, groups=half)
    right = net.conv_norm_relu(right, f"{name}.right.conv2", half)
    return net.apply("shuffle", net.concat([left, right], f"{name}.concat"), f"{name}.shuffle", groups=2)


_INVERTED_RESIDUALS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""For each stage: expansion, channels, blocks, and the first block's stride."""


def mobilenet_v2(net: Layers, x: str) -> str:
    x = _conv_norm_relu6(net, x, "conv1", 32, 3, stride=2)
    for stage, (expansion, channels, count, stride) in enumerate(_INVERTED_RESIDUALS, start=1):
        for block in range(count):
            name, width = f"stage{stage}.{block}", expansion * net.channels(x)
            y = _conv_norm_relu6(net, x, f"{name}.expand", width) if expansion > 1 else x
            y = _conv_norm_relu6(net, y, f"{name}.depthwise", width, 3, stride=1 if block else stride, groups=width)
            y = net.conv_norm(y, f"{name}.project", channels, gain=0.5 if block else 1)
            x = net.add(x, y, f"{name}.add") if block else y
    return net.classifier(_conv_norm_relu6(net, x, "conv2", 1280))


def _conv_norm_relu6(net: Layers, x: str, name: str, channels: int, kernel: int = 1, **geometry: Any) -> str:
    return net.relu6(net.norm(net.conv(x, name, channels, kernel, **geometry), f"{name}.bn"), f"{name}.relu6")


def squeezenet(net: Layers, x: str) -> str:
    x = net.conv_bias_relu(x, "conv1", 64, 3, stride=2, padding=0)
    for fire, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64), start=2):
        if fire in (2, 4, 6):
            x = net.max_pool(x, f"pool{fire - 1}", kernel=3, stride=2, ceil_mode=True)
        x = net.conv_bias_relu(x, f"fire{fire}.squeeze", width)
        expanded = [net.conv_bias_relu(x, f"fire{fire}.expand{size}x{size}", 4 * width, size) for size in (1, 3)]
        x = net.concat(expanded, f"fire{fire}.concat")
    return net.pool_to_vector(net.conv_bias_relu(x, "classifier", 1000))
