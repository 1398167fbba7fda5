"""Whole networks with weights, converted by pnnx, against the ncnn package and against their ONNX form."""

import subprocess
import warnings

import numpy as np
import pytest
from text_models import cache_keys, run_ncnn

import autotune
from autotune.comparison.engines import find_pnnx
from autotune.models import read_model

torch = pytest.importorskip("torch", reason="torch is not installed")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.skipif(not find_pnnx(), reason="pnnx is not installed")


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish())
        self.pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 2, 2, 8), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.LeakyReLU(0.1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 8))
        self.tail = nn.Sequential(nn.Conv2d(16, 8, (1, 3)), nn.SiLU(), nn.AvgPool2d(3, 2, 1), nn.Conv2d(8, 8, 1))
        self.head = nn.Sequential(nn.PReLU(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5), nn.Softmax(1))

    def forward(self, x):
        x = self.pool(self.stem(x))
        y = self.block(x) + x
        return self.head(self.tail(torch.cat([x, y * F.hardsigmoid(self.gate(y)).view(1, 8, 1, 1)], 1)))


class Ocr(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, (16, 1)))
        self.lstm, self.dense = nn.LSTM(16, 12, bidirectional=True, batch_first=True), nn.Linear(24, 10)
        self.gru, self.head = nn.GRU(10, 6, num_layers=2, bidirectional=True, batch_first=True), nn.Linear(12, 7)

    def forward(self, x):
        x = self.features(x).squeeze(2).transpose(1, 2)
        return self.head(self.gru(self.dense(self.lstm(x)[0]))[0]).log_softmax(2)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 16, 8, 8), nn.LayerNorm(16)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, 16)), nn.Parameter(torch.randn(1, 17, 16))
        self.attention = nn.MultiheadAttention(16, 4, batch_first=True)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 5)

    def forward(self, x):
        x = torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1) + self.positions
        y = self.norm(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        q, k, v = (part.reshape(1, 17, 4, 4).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        y = F.scaled_dot_product_attention(q, k, v) + (q @ k.transpose(2, 3) / 2).softmax(3) @ v
        return self.head((x + F.gelu(y.transpose(1, 2).reshape(1, 17, 16)))[:, 0])


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.ConvTranspose2d(8, 8, 3, 2, 1, 1, 2)
        self.group, self.instance = nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True)

    def forward(self, x):
        y = self.down(x)
        batch, channels, height, width = y.shape
        y = y.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(batch, channels, height, width)
        z = self.group(self.up(y)) + F.interpolate(y, size=x.shape[2:], mode="bilinear")
        for mode, corners in (("nearest", None), ("bicubic", False), ("bilinear", True)):
            z = z + F.interpolate(y, scale_factor=2, mode=mode, align_corners=corners)
        z = self.instance(z)[:, :, :height, 1 : width + 1] * y.mean((2, 3), keepdim=True)
        return F.pixel_shuffle(F.normalize(z), 2), F.adaptive_avg_pool2d(z, (3, 5)), F.max_pool2d(z, 1, 2)


SHAPE, OTHER_SHAPE = (1, 3, 32, 32), (1, 3, 24, 40)


def converted(folder, network, *options):
    torch.manual_seed(0)
    module = network().eval()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, torch.zeros(SHAPE), check_trace=False).save(folder / "net.pt")
    command = [find_pnnx(), "net.pt", f"inputshape={list(SHAPE)}".replace(" ", ""), *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return module, folder / "net.ncnn.param"


def assert_matches_ncnn(path, shape):
    graph = read_model(path, {None: shape[1:]})
    assert graph.notes == []
    inputs = graph.random_inputs()
    ours = graph.reference(inputs)
    for name, expected in run_ncnn(path, inputs, ours).items():
        np.testing.assert_allclose(ours[name], expected.astype(float), atol=2e-5, strict=True)


@pytest.mark.parametrize("fp16", [0, 1])
@pytest.mark.parametrize("network", [Classifier, Ocr, Transformer, Decoder])
def test_a_converted_network_matches_ncnn(tmp_path, network, fp16):
    assert_matches_ncnn(converted(tmp_path, network, f"fp16={fp16}")[1], SHAPE)


def test_size_expressions_follow_the_input(tmp_path):
    _, path = converted(tmp_path, Decoder, f"inputshape2={list(OTHER_SHAPE)}".replace(" ", ""))
    assert '="' in path.read_text()
    assert_matches_ncnn(path, (1, 3, 20, 28))


def test_a_session_matches_torch_and_has_the_keys_of_the_onnx_export(tmp_path, cache):
    module, path = converted(tmp_path, Classifier, "fp16=0")
    x = torch.randn(SHAPE)
    found = autotune.load(path, cache=cache, device="cpu", input_shapes={"in0": SHAPE}).run({"in0": x.numpy()})
    np.testing.assert_allclose(found["out0"], module(x).detach().numpy(), atol=1e-5)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), tmp_path / "net.onnx", dynamo=False)
    assert cache_keys(read_model(path, {None: SHAPE})) == cache_keys(read_model(tmp_path / "net.onnx"))
