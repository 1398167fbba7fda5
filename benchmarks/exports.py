"""Exports nine common networks from PyTorch, with random weights, for `peers.py` to time.

    pip install torch onnxscript && pip install --no-deps torchvision pillow
    python benchmarks/exports.py FOLDER [--legacy]

Seven are torchvision's. ESPNetV2 and the CRNN are written here as modules, as their users would write them.
"""

import argparse
import sys
import types
from pathlib import Path

import torch
from torch import nn

sys.modules["torchvision._meta_registrations"] = types.ModuleType(
    "unused"
)  # needs compiled operators; the models do not
from torchvision import models  # noqa: E402


def conv_norm(inputs: int, outputs: int, kernel: int = 1, *, prelu: bool = True, **geometry: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **geometry)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *[nn.PReLU(outputs)] * prelu)


class Eesp(nn.Module):
    def __init__(self, inputs: int, outputs: int, limit: int, stride: int = 1) -> None:
        super().__init__()
        width, dilations = outputs // 4, sorted(d if 2 * d + 1 <= limit else 1 for d in range(1, 5))
        self.reduce = conv_norm(inputs, width, groups=4)
        self.branches = nn.ModuleList(nn.Conv2d(width, width, 3, stride, d, d, width, bias=False) for d in dilations)
        self.expand = nn.Sequential(
            nn.BatchNorm2d(outputs), nn.PReLU(outputs), conv_norm(outputs, outputs, prelu=False, groups=4)
        )
        self.activation = nn.PReLU(outputs) if stride == 1 else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        reduced, sums = self.reduce(x), []
        for branch in self.branches:
            sums.append(branch(reduced) + sums[-1] if sums else branch(reduced))
        y = self.expand(torch.cat(sums, 1))
        return self.activation(y + x) if self.activation else y


class Level(nn.Module):
    def __init__(self, channels: int, down_limit: int, blocks: int, limit: int, sees_image: bool) -> None:
        super().__init__()
        self.pool, self.strided = nn.AvgPool2d(3, 2, 1), Eesp(channels // 2, channels // 2, down_limit, stride=2)
        self.image = nn.Sequential(conv_norm(3, 3, 3), conv_norm(3, channels, prelu=False)) if sees_image else None
        self.rest = nn.Sequential(nn.PReLU(channels), *(Eesp(channels, channels, limit) for _ in range(blocks)))

    def forward(self, x: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        y = torch.cat([self.pool(x), self.strided(x)], 1)
        while self.image and image.shape[2] != y.shape[2]:
            image = self.pool(image)
        return self.rest(y + self.image(image) if self.image else y)


class EspNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        levels = ((64, 13, 0, 0, True), (128, 11, 3, 9, True), (256, 9, 7, 7, True), (512, 7, 3, 5, False))
        self.stem, self.levels = conv_norm(3, 32, 3, stride=2), nn.ModuleList(Level(*level) for level in levels)
        last = conv_norm(512, 512, 3, groups=512), conv_norm(512, 1024, groups=4)
        self.head = nn.Sequential(*last, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1024, 1000))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image)
        for level in self.levels:
            x = level(x, image)
        return self.head(x)


class Crnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers, widths = [], (3, 64, 128, 256, 256, 512, 512)
        pools = {0: (2, 2), 1: (2, 2), 3: ((1, 2), (2, 1)), 5: ((1, 2), (2, 1))}
        for index in range(6):
            layers += [nn.Conv2d(widths[index], widths[index + 1], 3, padding=1), *[nn.BatchNorm2d(512)] * (index > 3)]
            layers += [nn.ReLU(), *([nn.MaxPool2d(*pools[index])] if index in pools else [])]
        self.image = nn.Sequential(*layers, nn.Conv2d(512, 512, 2), nn.ReLU())
        self.lstms = nn.ModuleList(nn.LSTM(512, 256, bidirectional=True) for _ in range(2))
        self.denses = nn.ModuleList(nn.Linear(512, features) for features in (512, 8691))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.image(x).squeeze(2).permute(2, 0, 1)
        for lstm, dense in zip(self.lstms, self.denses, strict=True):
            x = dense(lstm(x)[0].reshape(-1, 512)).view(*x.shape[:2], -1)
        return x


NETWORKS = {
    "espnetv2": (EspNetV2, (224, 224)),
    "shufflenet_v2": (models.shufflenet_v2_x1_0, (224, 224)),
    "squeezenet": (models.squeezenet1_1, (224, 224)),
    "mobilenet_v2": (models.mobilenet_v2, (224, 224)),
    "resnet18": (models.resnet18, (224, 224)),
    "resnet50": (models.resnet50, (224, 224)),
    "densenet121": (models.densenet121, (224, 224)),
    "inception_v3": (lambda: models.inception_v3(aux_logits=False, init_weights=False), (299, 299)),
    "crnn": (Crnn, (32, 280)),
}


def export(name: str, folder: Path, legacy: bool) -> None:
    torch.manual_seed(0)
    network, size = NETWORKS[name]
    module, x = network(), torch.randn(2, 3, *size)
    with torch.no_grad():
        # As after training: exporters merge equal tensors, and drop a bias of zero.
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.uniform_(0.8, 1.2)
                layer.bias.uniform_(0.5, 1)
            elif isinstance(layer, nn.PReLU):
                layer.weight.uniform_(0.1, 0.4)
        module.train()(x)
    names = {"input_names": ["input"], "output_names": ["output"], "external_data": False, "verbose": False}
    torch.onnx.export(module.eval(), (x[:1],), folder / f"{name}.onnx", dynamo=not legacy, **names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in NETWORKS:
        export(name, arguments.folder, arguments.legacy)
