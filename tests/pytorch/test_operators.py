"""Each kind of operator against eager torch, through the graph's numpy reference."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from torch import nn
from torch.nn import functional as F
from torch_modules import Calls, assert_close, trained

import autotune
from autotune.models import read_model, read_open
from autotune.models.axes import OpenShapes
from autotune.models.torch_model import TorchModel
from autotune.ops.dims import at

IMAGE, LINE, TOKENS = (2, 4, 9, 10), (2, 4, 11), (2, 5, 8)


def assigned(x):
    y = x.clone()
    y[:, 1:3] = y[:, :2].relu()
    y[:, 0].mul_(2)
    return y


def with_no_grad(x):
    with torch.enable_grad():
        y = x * 2
    return y + 1


def attention(x):
    q, mask = x.unflatten(2, (2, 4)).transpose(1, 2), x[:, None, :, :5] > 1
    run = F.scaled_dot_product_attention
    return run(q, q, q, mask), run(q, q, q, is_causal=True, scale=0.3), run(q, q[:, :1], q[:, :1], enable_gqa=True)


def each(*makers):
    return lambda: Calls(lambda x, *modules: [module(x) for module in modules], *(make() for make in makers))


def of(function):
    return lambda: Calls(function)


ACTIVATIONS = "ReLU ReLU6 SiLU GELU Mish ELU SELU CELU Hardswish Hardsigmoid Hardtanh LeakyReLU Softplus Softsign Tanh"
ACTIVATIONS += " Sigmoid LogSigmoid Tanhshrink Softshrink Hardshrink RReLU GLU PReLU Dropout Dropout2d Identity"
NATIVE = {
    "activations": (each(*(getattr(nn, name) for name in ACTIVATIONS.split()), lambda: nn.Threshold(0.1, 2)), IMAGE),
    "convolutions": (
        each(
            lambda: nn.Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2),
            lambda: nn.Conv2d(4, 4, 4, padding="same", dilation=(1, 2), bias=False),
            lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
            lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
            lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1)),
        ),
        IMAGE,
    ),
    "lines": (
        each(
            lambda: nn.Conv1d(4, 6, 3, 2, 1),
            lambda: nn.ConvTranspose1d(4, 2, 4, 2, 1),
            lambda: nn.MaxPool1d(3, 2, 1),
            lambda: nn.AvgPool1d(2),
            lambda: nn.AdaptiveAvgPool1d(4),
            lambda: nn.BatchNorm1d(4),
            lambda: nn.Upsample(scale_factor=2, mode="linear"),
            lambda: nn.ReplicationPad1d(2),
        ),
        LINE,
    ),
    "pools": (
        each(
            lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            lambda: nn.AdaptiveAvgPool2d(1),
            lambda: nn.AdaptiveAvgPool2d((4, 7)),
            lambda: nn.AdaptiveMaxPool2d((3, 5)),
            lambda: nn.LPPool2d(2, 2),
        ),
        IMAGE,
    ),
    "norms": (
        each(
            lambda: nn.BatchNorm2d(4, affine=False),
            lambda: nn.BatchNorm2d(4, track_running_stats=False),
            lambda: nn.InstanceNorm2d(4, affine=True),
            lambda: nn.GroupNorm(2, 4),
            lambda: nn.LayerNorm((9, 10)),
            lambda: nn.RMSNorm(10),
            lambda: nn.LogSoftmax(1),
            lambda: nn.Softmin(2),
            lambda: nn.LocalResponseNorm(3, alpha=1),
        ),
        IMAGE,
    ),
    "resizing": (
        of(
            lambda x: [
                F.interpolate(x, scale_factor=2),
                F.interpolate(x, (13, 7), mode="nearest-exact"),
                F.interpolate(x, scale_factor=1.7, mode="bilinear"),
                F.interpolate(x, (12, 4), mode="bicubic", align_corners=True),
                F.interpolate(x, (4, 5), mode="bicubic", antialias=True),
                F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2),
            ]
        ),
        IMAGE,
    ),
    "movement": (
        of(
            lambda x: [
                *x.chunk(3, 2),
                torch.stack(x.unbind(1), -1),
                torch.cat([x[:, :0], x[:, -3::2]], 1).flip(2, 3).roll((1, -2), (2, 3)),
                x[:, :1].repeat(2, 1, 3, 1, 2).movedim(0, -1),
                F.pad(x, (1, -2, 0, 3), value=2.0),
                F.pad(x, (1, 2, 2, 1), "reflect").triu(1),
                x[:, [0, -1], [2, -3]],
                x.gather(3, x.argmax(3, keepdim=True)),
                F.channel_shuffle(x, 2).repeat_interleave(2, 1),
            ]
        ),
        IMAGE,
    ),
    "arithmetic": (
        of(
            lambda x: [
                torch.add(1 - x, x, alpha=3) / (x.abs() + 1).rsqrt() ** 3,
                torch.where((x > 0) & ~(x >= 1), x, 2.0).masked_fill(x < -1, 5),
                (x * 3).long() + 1,
                x.exp2().log10().tan() + x.log().nan_to_num(),
                x != x.clamp(max=0.5),
                torch.lerp(x, torch.ones_like(x), 0.3).addcmul(x, x),
            ]
        ),
        LINE,
    ),
    "reductions": (
        of(lambda x: [x.sum(), x.mean((0, -1)), *x.max(1), x.argmin(), x.std(2), F.normalize(x), (x > 1).any(1)]),
        LINE,
    ),
    "products": (
        of(lambda x: [x @ x.mT, x @ x[0, 0], torch.einsum("bij,bkj->bik", x, x), F.linear(x, x[0], x[1, :, 0])]),
        TOKENS,
    ),
    "attention": (of(attention), TOKENS),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), TOKENS),
    "embedding": (lambda: Calls(lambda x, table: table((x > 0).long()), nn.Embedding(2, 3)), LINE),
    "recurrent": (
        each(
            lambda: nn.LSTM(8, 3, 2, bidirectional=True, batch_first=True),
            lambda: nn.GRU(8, 3, 2),
            lambda: nn.RNN(8, 3, nonlinearity="relu", bias=False),
        ),
        TOKENS,
    ),
    "cells": (each(lambda: nn.LSTMCell(8, 3), lambda: nn.GRUCell(8, 3)), (2, 8)),
    "writes through views": (of(assigned), LINE),
    "a change of grad mode": (of(with_no_grad), LINE),
}
LEFT_TO_TORCH = {
    "aten.cumsum": lambda x: x.relu().cumsum(1) + 1,
    "aten.topk": lambda x: [y + 1 for y in x.transpose(0, 2).topk(2, 0)],
    "aten.fft_rfft": lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2j).relu(),
    "aten.nonzero": lambda x: (x.relu(), (x > 0).nonzero()),
    "aten.index": lambda x: x[x > 0].sum() * x,
    "aten.conv1d": lambda x: F.conv1d(x, x[:, :, :3]),
    "aten.gcd": lambda x: torch.gcd((x > 0).long() * 1234567891 + 7, (x * 9000).long()) % 1000,
    "aten.cumprod": lambda x: ((x * 9000).long() * (x * 7001).long()).cumprod(2) % 10,
    "aten.view": lambda x: (x[..., :1] * 9).long().view(torch.uint8),
    "aten.where": lambda x: torch.where(x > 0),
    "higher_order.cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) + 1,
}


@pytest.mark.parametrize("name", NATIVE)
def test_operators_match_eager_with_none_left_to_torch(name):
    make, shape = NATIVE[name]
    module = trained(make)
    x = torch.randn(shape)
    graph = read_model(TorchModel(module, x))
    assert graph.notes == []
    assert_close(graph.reference({graph.inputs[0]: x.numpy()}), module(x))


def test_operators_match_eager_at_sizes_that_they_were_not_read_at():
    def function(x):
        n, q, line = x.shape[1], x.unflatten(2, (2, 4)).transpose(1, 2), x.transpose(1, 2)
        return [
            torch.cat([x[:, 1::2], x[:, -2:], x[:, n // 2, None]], 1).flip(1).roll(1, 1).repeat(1, 2, 1),
            x.masked_fill(x > 0, n).clamp(max=n - 9) + torch.arange(3, 3 + 2 * n, 2)[:, None],
            (x @ line).tril() + torch.ones(n, n) + torch.full((n,), n % 4) + x.new_zeros(max(n - 4, 1)).sum(),
            F.scaled_dot_product_attention(q, q, q, is_causal=True),
            F.interpolate(F.pad(line, (1, n % 3)), scale_factor=2) * x.std(1)[..., None],
            F.interpolate(line, n + 3, mode="linear"),
            torch.einsum("bij,bik->bjk", x, x),
        ]

    axes = OpenShapes({"x": (2, 7, 8)}, open_axes={"x": (0, 1)})
    graph = read_open(TorchModel(Calls(function).eval(), torch.zeros(2, 7, 8)), axes)
    sizes, x = {"batch": 3, "x:1": 10}, torch.randn(3, 10, 8)
    assert graph.notes == [] and all(at(guard, sizes) >= 0 for guard in axes.guards)
    assert_close(graph.at(sizes).reference({"x": x.numpy()}), function(x))


@pytest.mark.parametrize("operator", LEFT_TO_TORCH)
def test_an_operator_with_no_kernel_runs_in_torch_and_is_named(operator):
    module, x = Calls(LEFT_TO_TORCH[operator]).eval(), torch.randn(LINE)
    session = autotune.load(module, example_inputs=x, device="cpu")
    assert operator in " ".join(session.notes)
    for other in (x, -x):
        assert_close(session.run({"x": other}), module(other))


def test_a_random_operator_is_not_folded_into_a_constant():
    module, x = Calls(lambda x: x + torch.rand(4)).eval(), np.zeros(4, np.float32)
    session = autotune.load(module, example_inputs=x, device="cpu")
    assert (session.run({"x": x})["output"] != session.run({"x": x})["output"]).any()


def with_no_fallback(function, x):
    session = autotune.load(Calls(function).eval(), example_inputs=(x,), device="cpu")
    assert all(layer.op != "fallback" for layer in session.layers)
    return list(session.run(dict.fromkeys(session.inputs, x.numpy())).values())


def test_products_and_remainders_of_integers_are_exact():
    def function(x):
        return ((x > 0).long() * 1234567891 + 7) % 1000, ((x * 9000).long() * (x * 7001).long()) % -10

    x = torch.randn(LINE)
    for found, expected in zip(with_no_fallback(function, x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


@pytest.mark.parametrize(("base", "reach"), [(2, 126), (10, 37)])
def test_the_logarithm_of_a_power_of_its_base_is_whole(base, reach):
    whole = np.arange(-reach, reach + 1.0)
    x = np.concatenate([base**whole, [0, np.inf, -1, np.nan, 3.4e38, 1.0001], base ** (whole + 0.4)]).astype("f")
    (found,) = with_no_fallback(getattr(torch, f"log{base}"), torch.from_numpy(x))
    np.testing.assert_array_equal(found[: len(whole)], whole)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.log(x.astype(float)) / np.log(base), rtol=5e-7)


def test_whole_results_are_exact_and_a_nan_is_the_extreme():
    def function(x):
        return x.exp2(), x.var(1), x.argmax(1), x.argmin(1), x.amax(1), F.celu(x.abs(), -1.5)

    x = torch.tensor([[-41.0, 0, 41], [13, 14, 15], [1, torch.nan, 3], [torch.nan, 2, torch.nan]])
    for found, expected in zip(with_no_fallback(function, x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected.numpy())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_default_epsilon_is_that_of_the_sums(dtype):
    module, x = nn.RMSNorm(4).to(dtype).eval(), torch.tensor([[0.01, -0.02, 0.03, 0.02]], dtype=dtype)
    (found,) = read_model(TorchModel(module, (x,))).reference({"x": x.float().numpy()}).values()
    np.testing.assert_allclose(found, module(x).detach().float(), rtol=1e-2)


@pytest.mark.parametrize(("dtype", "value"), [(torch.bool, 2), (torch.int64, 7.9), (torch.float16, 1e-9)])
def test_a_value_to_fill_with_takes_the_type(dtype, value):
    def filled(x):
        mask = torch.tensor([True, False, True])
        return [y.float() * 1e9 for y in (x.masked_fill(mask, value), F.pad(x, (1, 0), value=value))]

    graph = read_model(TorchModel(Calls(filled).eval(), (x := torch.ones(3, dtype=dtype),)))
    assert not graph.notes
    assert_close(graph.reference({"x": x.numpy()}), filled(x))
