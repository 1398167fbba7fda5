"""What the backend asks of CUDA, done on torch's CPU device. It checks our side of each call, and nothing of CUDA's."""

import ctypes
import subprocess
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from autotune.backends.torch import discovery
from autotune.backends.torch.device import TorchDevice


class Graph(TorchDispatchMode):
    """Replays the operators that it saw on the very tensors that they had, so no Python of ours runs again."""

    def __init__(self):
        super().__init__()
        self.calls, self.thread = [], threading.current_thread()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operator(*arguments, **keywords or {})
        if not operator.is_view and "empty" not in operator.name():
            self.calls.append((operator, arguments, keywords or {}, result))
        return result

    def replay(self):
        with torch.inference_mode():
            for operator, arguments, keywords, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(operator(*arguments, **keywords)), strict=True):
                    old.copy_(new)

    @property
    def names(self):
        return [operator.overloadpacket.__name__ for operator, *_ in self.calls]


def capture_graphs(monkeypatch):
    """Returns the list that each new graph joins."""
    graphs, replayable = [], discovery.replayable
    parts = {
        "CUDAGraph": lambda: graphs.append(Graph()) or graphs[-1],
        "graph": lambda graph, stream, capture_error_mode: graph,
        "Stream": lambda address: SimpleNamespace(synchronize=lambda: None),
        "synchronize": lambda address=None: None,
        "device": nullcontext,
        "stream": nullcontext,
    }
    for name, part in parts.items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(discovery, "_capturing_stream", cache(parts["Stream"]))
    monkeypatch.setattr(discovery, "replayable", lambda own, work: replayable(replace(own, address="cuda:0"), work))
    return graphs


@contextmanager
def fused_tails(monkeypatch, folder):
    """cuDNN's operators keep their own signatures, and an elementwise kernel's source is compiled as C++."""

    def with_residual(x, w, residual, alpha, bias, *window):
        y = functional.conv2d(x, w, bias, *window)
        assert residual.shape == y.shape
        return (y + alpha * residual).relu()

    @cache
    def compiled(source, name, count):
        call = f"{name}<float>({', '.join(f'in[{at}][i]' for at in range(count))})"
        loop = f'extern "C" void run(float **in, float *out, int n) {{ for (int i = 0; i < n; i++) out[i] = {call}; }}'
        text = f'extern "C" double exp(double), tanh(double), erf(double);\n{source}\n{loop}'
        command = ["clang", "-x", "c++", "-", "-shared", "-fPIC", "-lm", "-o", library := folder / f"{name}.so"]
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(library).run

    def launch(source, name, by_reference, outputs, tensors, numbers):
        spread = [x.contiguous() for x in torch.broadcast_tensors(*tensors)]
        y, pointers = torch.empty_like(spread[0]), (ctypes.c_void_p * len(spread))(*(x.data_ptr() for x in spread))
        compiled(source, name, len(spread))(pointers, ctypes.c_void_p(y.data_ptr()), y.numel())
        return y

    facts = TorchDevice.facts.fget
    monkeypatch.setattr(TorchDevice, "facts", property(lambda device: facts(device) | {"has_cudnn": True}))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_jiterator_compile_and_launch_kernel", launch, raising=False)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cudnn_convolution_relu", lambda *given: functional.conv2d(*given).relu(), "CPU")
        library.impl("cudnn_convolution_add_relu", with_residual, "CPU")
        yield


def round_to_tf32(monkeypatch):
    """Convolutions drop all but ten bits of each factor's fraction while torch is told that they may."""
    conv2d = functional.conv2d

    def rounded(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    def convolve(x, w, *rest, **keywords):
        may_round = torch.backends.mkldnn.conv.fp32_precision == "tf32"
        return conv2d(*map(rounded, (x, w)) if may_round else (x, w), *rest, **keywords)

    monkeypatch.setattr(functional, "conv2d", convolve)
