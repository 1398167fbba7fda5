"""Small torch modules for the tests."""

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree


class Calls(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


class Small(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        self.mix, self.head = nn.Conv2d(width, width, 1), nn.Linear(width, 5)

    def forward(self, x):
        x = self.stem(x)
        y = self.mix(x)
        y += x
        return self.head(y.mean((2, 3)))


class Decoder(nn.Module):
    """One block with a key-value cache, whose embedding is also its last layer."""

    def __init__(self, width=16):
        super().__init__()
        self.words, self.places = nn.Embedding(40, width), nn.Embedding(80, width)
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width)

    def forward(self, tokens, keys, values):
        past, count = keys.shape[2], tokens.shape[1]
        places = torch.arange(past, past + count)
        x = self.words(tokens) + self.places(places)
        query, key, value = (y.unflatten(2, (2, -1)).transpose(1, 2) for y in self.mix(self.norm(x)).chunk(3, 2))
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        y = nn.functional.scaled_dot_product_attention(
            query, keys, values, places[:, None] >= torch.arange(past + count)
        )
        return y.transpose(1, 2).flatten(2)[:, -1:] @ self.words.weight.T, keys, values


def trained(make=Small, seed=0):
    """In evaluation mode, with no scale left at 1 and no shift at 0."""
    torch.manual_seed(seed)
    module = make()
    for values in module.state_dict().values():
        if values.is_floating_point() and values.ndim == 1:
            values.uniform_(0.5, 1.5)
    return module.eval()


def assert_close(found, expected):
    found = list(found.values()) if isinstance(found, dict) else pytree.tree_leaves(found)
    for index, (a, b) in enumerate(zip(found, pytree.tree_leaves(expected), strict=True)):
        a = a.detach().cpu().numpy() if isinstance(a, torch.Tensor) else a
        assert a.shape == tuple(b.shape), f"output {index}"
        np.testing.assert_allclose(a, b.detach().cpu().numpy(), rtol=1e-4, atol=2e-5, err_msg=f"output {index}")
