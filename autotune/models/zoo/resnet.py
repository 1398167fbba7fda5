"""ResNet (He et al., 2016). A bottleneck strides in its 3×3 convolution, as torchvision's does."""

from autotune.models.zoo.layers import Layers


def resnet(net: Layers, x: str, blocks: tuple[int, ...], bottleneck: bool) -> str:
    x = net.max_pool(net.conv_norm_relu(x, "conv1", 64, 7, stride=2), "maxpool", kernel=3, stride=2, padding=1)
    for stage, count in enumerate(blocks):
        for block in range(count):
            stride = 2 if stage and not block else 1
            x = _block(net, x, f"layer{stage + 1}.{block}", 64 << stage, stride, bottleneck)
    return net.classifier(x)


def _block(net: Layers, x: str, name: str, width: int, stride: int, bottleneck: bool) -> str:
    if bottleneck:
        y = net.conv_norm_relu(x, f"{name}.conv1", width)
        y = net.conv_norm_relu(y, f"{name}.conv2", width, 3, stride=stride)
        y = net.conv_norm(y, f"{name}.conv3", 4 * width, gain=0.3)
    else:
        y = net.conv_norm_relu(x, f"{name}.conv1", width, 3, stride=stride)
        y = net.conv_norm(y, f"{name}.conv2", width, 3, gain=0.3)
    if net.channels(x) != net.channels(y):
        x = net.conv_norm(x, f"{name}.downsample", net.channels(y), stride=stride)
    return net.relu(net.add(y, x, f"{name}.add"), f"{name}.relu")
