"""Inception v3 (Szegedy et al., 2016) in torchvision's form, without the auxiliary classifier."""

from autotune.models.zoo.layers import Layers

_Step = tuple[int, int | tuple[int, int]]
"""A convolution's channels and kernel."""

_ROW, _COLUMN = (1, 7), (7, 1)


def inception_v3(net: Layers, x: str) -> str:
    x = _unit(net, x, "stem.0", 32, 3, stride=2, padding=0)
    x = _unit(net, _unit(net, x, "stem.1", 32, 3, padding=0), "stem.2", 64, 3)
    x = net.max_pool(x, "stem.pool1", kernel=3, stride=2)
    x = _unit(net, _unit(net, x, "stem.3", 80, 1), "stem.4", 192, 3, padding=0)
    x = net.max_pool(x, "stem.pool2", kernel=3, stride=2)
    for name, pooled in (("mixed5b", 32), ("mixed5c", 64), ("mixed5d", 64)):
        x = _mixed(net, x, name, [[(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)]], pooled)
    x = _reduction(net, x, "mixed6a", [[(384, 3)], [(64, 1), (96, 3), (96, 3)]])
    for name, width in (("mixed6b", 128), ("mixed6c", 160), ("mixed6d", 160), ("mixed6e", 192)):
        single: list[_Step] = [(width, 1), (width, _ROW), (192, _COLUMN)]
        double: list[_Step] = [(width, 1), (width, _COLUMN), (width, _ROW), (width, _COLUMN), (192, _ROW)]
        x = _mixed(net, x, name, [[(192, 1)], single, double], 192)
    x = _reduction(net, x, "mixed7a", [[(192, 1), (320, 3)], [(192, 1), (192, _ROW), (192, _COLUMN), (192, 3)]])
    for name in ("mixed7b", "mixed7c"):
        parts = [
            _chain(net, x, f"{name}.branch0", [(320, 1)]),
            _fork(net, _chain(net, x, f"{name}.branch1", [(384, 1)]), f"{name}.branch1"),
            _fork(net, _chain(net, x, f"{name}.branch2", [(448, 1), (384, 3)]), f"{name}.branch2"),
            _pooled(net, x, name, 192),
        ]
        x = net.concat(parts, f"{name}.concat")
    return net.classifier(x)


def _mixed(net: Layers, x: str, name: str, branches: list[list[_Step]], pooled: int) -> str:
    parts = [_chain(net, x, f"{name}.branch{index}", steps) for index, steps in enumerate(branches)]
    return net.concat([*parts, _pooled(net, x, name, pooled)], f"{name}.concat")


def _reduction(net: Layers, x: str, name: str, branches: list[list[_Step]]) -> str:
    """A block that halves the image in the last step of each branch."""
    parts = []
    for index, (*steps, last) in enumerate(branches):
        y = _chain(net, x, f"{name}.branch{index}", steps)
        parts.append(_unit(net, y, f"{name}.branch{index}.{len(steps)}", *last, stride=2, padding=0))
    return net.concat([*parts, net.max_pool(x, f"{name}.pool", kernel=3, stride=2)], f"{name}.concat")


def _fork(net: Layers, x: str, name: str) -> str:
    parts = [_unit(net, x, f"{name}.row", 384, (1, 3)), _unit(net, x, f"{name}.column", 384, (3, 1))]
    return net.concat(parts, f"{name}.concat")


def _pooled(net: Layers, x: str, name: str, channels: int) -> str:
    return _unit(net, net.avg_pool(x, f"{name}.pool", 3, stride=1, padding=1), f"{name}.pool.conv", channels, 1)


def _chain(net: Layers, x: str, name: str, steps: list[_Step]) -> str:
    for index, step in enumerate(steps):
        x = _unit(net, x, f"{name}.{index}", *step)
    return x


def _unit(net: Layers, x: str, name: str, channels: int, kernel: int | tuple[int, int], **geometry: int) -> str:
    y = net.conv(x, name, channels, kernel, **geometry)
    return net.relu(net.norm(y, f"{name}.bn", epsilon=1e-3), f"{name}.relu")
