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
    channels = 4 * width if bottleneck else width
    if bottleneck:
        y = net.conv_norm_relu(x, f"{name}.conv1", width)
        y = net.conv_norm_relu(y, f"{name}.conv2", width, 3, stride=stride)
        y = net.conv(y, f"{name}.conv3", channels)
    else:
        y = net.conv_norm_relu(x, f"{name}.conv1", width, 3, stride=stride)
        y = net.conv(y, f"{name}.conv2", channels, 3)
    if net.channels(x) != channels:
        x = net.conv_norm(x, f"{name}.downsample", channels, stride=stride)
    # After the max pool every value is far above zero, and the last ReLU would have nothing to cut.
    y = net.norm(y, f"{y}.bn", gain=0.3, shift=-1 if x == "maxpool" else 0)
    return net.relu(net.add(y, x, f"{name}.add"), f"{name}.relu")
