"""DenseNet-BC (Huang et al., 2017)."""

from autotune.models.zoo.layers import Layers


def densenet(net: Layers, x: str, blocks: tuple[int, ...], growth: int) -> str:
    x = net.max_pool(net.conv_norm_relu(x, "conv0", 2 * growth, 7, stride=2), "pool0", kernel=3, stride=2, padding=1)
    for block, count in enumerate(blocks, start=1):
        features = [x]
        for layer in range(1, count + 1):
            name = f"block{block}.layer{layer}"
            y = net.concat(features, f"{name}.concat") if layer > 1 else x
            y = net.conv(_norm_relu(net, y, f"{name}.norm1"), f"{name}.conv1", 4 * growth)
            features.append(net.conv(_norm_relu(net, y, f"{name}.norm2"), f"{name}.conv2", growth, 3))
        x = net.concat(features, f"block{block}.concat")
        if block < len(blocks):
            name = f"transition{block}"
            x = net.conv(_norm_relu(net, x, f"{name}.norm"), f"{name}.conv", net.channels(x) // 2)
            x = net.avg_pool(x, f"{name}.pool", 2, stride=2)
    return net.classifier(_norm_relu(net, x, "norm5"))


def _norm_relu(net: Layers, x: str, name: str) -> str:
    return net.relu(net.norm(x, name), f"{name}.relu")
