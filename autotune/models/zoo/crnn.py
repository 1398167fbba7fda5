"""A CRNN for lines of text (Shi et al., 2017), with the pools and the 8691 characters of chineseocr_lite."""

from autotune.errors import InputError
from autotune.models.zoo.layers import Layers


def crnn(net: Layers, x: str) -> str:
    if net.shape(x)[2] != 32:
        raise InputError(f"a CRNN reads lines 32 pixels high, not {net.shape(x)[2]}; give the input shape as Nx3x32xW")
    x = net.max_pool(net.conv_bias_relu(x, "conv0", 64, 3), "pool0", kernel=2)
    x = net.max_pool(net.conv_bias_relu(x, "conv1", 128, 3), "pool1", kernel=2)
    x = net.conv_bias_relu(net.conv_bias_relu(x, "conv2", 256, 3), "conv3", 256, 3)
    x = net.max_pool(x, "pool2", kernel=(1, 2), stride=(2, 1))
    for name in ("conv4", "conv5"):
        x = net.relu(net.norm(net.bias(net.conv(x, name, 512, 3), name), f"{name}.bn"), f"{name}.relu")
    x = net.max_pool(x, "pool3", kernel=(1, 2), stride=(2, 1))
    x = net.conv_bias_relu(x, "conv6", 512, 2, padding=0)

    batch, channels, _, steps = net.shape(x)
    x = net.apply("transpose", net.apply("reshape", x, "squeeze", to=(batch, channels, steps)), "steps", axes=(2, 0, 1))
    for name, features in (("rnn0", 512), ("rnn1", 8691)):
        x = net.apply(
            "reshape", net.bidirectional_lstm(x, f"{name}.lstm", 256), f"{name}.rows", to=(steps * batch, 512)
        )
        x = net.apply("reshape", net.linear(x, f"{name}.dense", features), f"{name}.steps", to=(steps, batch, features))
    return x
