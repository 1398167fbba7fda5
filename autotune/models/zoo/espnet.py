"""ESPNetV2 at scale 1.0 (Mehta et al., 2019): the classifier, and the segmentation network."""

from typing import Any

from autotune.models.zoo.layers import Layers

_BRANCHES = 4
_LEVELS = ((64, 13, 0, 0), (128, 11, 3, 9), (256, 9, 7, 7), (512, 7, 3, 5))
"""From level 2 on: channels, the downsampler's limit on the field, the number of blocks, and their limit."""
_CLASSES = 2


def espnetv2(net: Layers, image: str) -> str:
    x = _encoder(net, image, levels=5)[-1]
    x = _conv_norm_prelu(net, x, "level5.depthwise", 512, 3, groups=512)
    x = _conv_norm_prelu(net, x, "level5.expand", 1024, groups=_BRANCHES)
    return net.classifier(x)


def espnetv2_seg(net: Layers, image: str) -> str:
    level1, level2, level3, level4 = _encoder(net, image, levels=4)
    x = _merge(net, level3, _conv_norm_prelu(net, level4, "decode4.project", 128), "decode3")
    x = _pyramid(net, _eesp(net, x, "decode3.eesp", 128, limit=7), "decode3.pyramid")
    x = net.prelu(net.norm(net.conv(x, "decode3.project", _CLASSES), "decode3.bn"), "decode3.prelu")
    x = _conv_norm_prelu(net, _merge(net, level2, x, "decode2"), "decode2.project", _CLASSES)
    x = net.conv(_merge(net, level1, x, "decode1"), "decode1.project", _CLASSES)
    return net.apply("softmax", _resize(net, x, "up", like=image), "softmax", axis=1)


def _encoder(net: Layers, image: str, levels: int) -> list[str]:
    """The result of each level."""
    results = [_conv_norm_prelu(net, image, "level1", 32, 3, stride=2)]
    for level, (channels, down_limit, blocks, limit) in enumerate(_LEVELS[: levels - 1], start=2):
        name = f"level{level}.down"
        pooled = net.avg_pool(results[-1], f"{name}.pool", 3, stride=2, padding=1)
        strided = _branches(net, results[-1], name, channels - net.channels(pooled), down_limit, stride=2)
        x = net.concat([pooled, strided], f"{name}.join")
        if level < 5:  # the published network has weights for a shortcut at level 5, and never runs it
            x = net.add(x, _image_shortcut(net, image, f"{name}.image", channels, halvings=level), f"{name}.add")
        x = net.prelu(x, f"{name}.out")
        for block in range(blocks):
            x = _eesp(net, x, f"level{level}.{block}", channels, limit)
        results.append(x)
    return results


def _image_shortcut(net: Layers, x: str, name: str, channels: int, halvings: int) -> str:
    for step in range(halvings):
        x = net.avg_pool(x, f"{name}.pool{step}", 3, stride=2, padding=1)
    return net.conv_norm(_conv_norm_prelu(net, x, f"{name}.conv", 3, 3), f"{name}.expand", channels, gain=0.5)


def _eesp(net: Layers, x: str, name: str, channels: int, limit: int) -> str:
    residual = net.channels(x) == channels
    y = _branches(net, x, name, channels, limit, gain=0.5 if residual else 1)
    return net.prelu(net.add(y, x, f"{name}.add") if residual else y, f"{name}.out")


def _branches(net: Layers, x: str, name: str, channels: int, limit: int, stride: int = 1, gain: float = 1) -> str:
    """Reduce, filter at four dilations with a running sum, and expand."""
    width = channels // _BRANCHES
    x = _conv_norm_prelu(net, x, f"{name}.reduce", width, groups=_BRANCHES)
    dilations = sorted(dilation if 2 * dilation + 1 <= limit else 1 for dilation in range(1, _BRANCHES + 1))
    sums: list[str] = []
    for index, dilation in enumerate(dilations):
        y = net.conv(x, f"{name}.branch{index}", width, 3, stride=stride, dilation=dilation, groups=width)
        sums.append(net.add(y, sums[-1], f"{name}.sum{index}") if sums else y)
    x = net.prelu(net.norm(net.concat(sums, f"{name}.concat"), f"{name}.bn"), f"{name}.prelu")
    return net.conv_norm(x, f"{name}.expand", channels, groups=_BRANCHES, gain=gain)


def _pyramid(net: Layers, x: str, name: str) -> str:
    channels, pooled, parts = net.channels(x), x, [x]
    for step in range(4):
        pooled = net.avg_pool(pooled, f"{name}.pool{step}", 3, stride=2, padding=1)
        y = net.conv(pooled, f"{name}.conv{step}", channels, 3, groups=channels)
        parts.append(_resize(net, y, f"{name}.up{step}", like=x))
    return _conv_norm_prelu(net, net.concat(parts, f"{name}.concat"), f"{name}.project", channels)


def _merge(net: Layers, skip: str, x: str, name: str) -> str:
    return net.concat([skip, _resize(net, x, f"{name}.up", like=skip)], f"{name}.concat")


def _resize(net: Layers, x: str, name: str, like: str) -> str:
    return net.apply("resize", x, name, size=net.shape(like)[2:], mode="linear", coordinates="align_corners")


def _conv_norm_prelu(net: Layers, x: str, name: str, channels: int, kernel: int = 1, **geometry: Any) -> str:
    return net.prelu(net.norm(net.conv(x, name, channels, kernel, **geometry), f"{name}.bn"), f"{name}.prelu")
