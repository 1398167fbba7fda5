"""Times `torch.compile(backend="autotune")` beside eager torch and Inductor, in turns, in one process.

    pip install transformers && pip install --no-deps timm torchvision pillow
    python benchmarks/pytorch.py --cache torch.atc --budget 30 [MODEL ...]

The Hugging Face models have their real weights, and the others random ones. With no budget, nothing is tuned.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from exports import EspNetV2, models
from tabulate import tabulate
from torch._inductor import config as inductor_config

import autotune
from autotune.backends.machine import find_machine
from autotune.compiling.backend import backend

MOBILE = {
    "mobilenet_v2": models.mobilenet_v2,
    "mobilenet_v3_small": models.mobilenet_v3_small,
    "shufflenet_v2": models.shufflenet_v2_x1_0,
    "squeezenet": models.squeezenet1_1,
    "espnetv2": EspNetV2,
}
PRETRAINED = ("timm/resnet18.a1_in1k", "microsoft/resnet-50", "facebook/dinov2-small")
SETTLE_SECONDS = 0.02  # for the last engine's threads to stop spinning


def make(name: str) -> torch.nn.Module:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    if name in PRETRAINED:
        import transformers

        kind = transformers.AutoModelForImageClassification if "resnet" in name else transformers.AutoModel
        return kind.from_pretrained(name).eval()
    module = MOBILE[name]()
    for layer in module.modules():  # statistics as after training, or the outputs would fade to nothing
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.bias.uniform_(0.5, 1)
    module(torch.randn(2, 3, 224, 224))
    return module.eval()


def in_turns(engines: dict, x: torch.Tensor, rounds: int) -> dict[str, list[float]]:
    """Milliseconds: in each round, the median of three calls that follow a warm-up."""
    times = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(SETTLE_SECONDS)
            marks = [(engine(x), time.perf_counter())[1] for _ in range(4)]
            times[name].append(1e3 * median(b - a for a, b in pairwise(marks)))
    return times


@torch.no_grad()
def compare(name: str, cache: Path, budget: float | None, rounds: int, inductor: bool) -> list:
    torch.manual_seed(0)
    torch.compiler.reset()
    module, x = make(name), torch.randn(1, 3, 224, 224)
    options = {"cache": cache, "device": "cpu"} | ({"budget": budget} if budget else {})
    engines = {"eager": module, "autotune": torch.compile(module, backend=backend, options=options)}
    if inductor:
        engines["inductor"] = torch.compile(module)
        with inductor_config.patch(freezing=True):  # its best for inference: it too then folds and packs weights
            engines["inductor"](x)
    outputs = {key: torch.utils._pytree.tree_leaves(engine(x))[0] for key, engine in engines.items()}
    error = float((outputs["autotune"] - outputs["eager"]).abs().max())
    left = sum(layer.op == "fallback" for layer in autotune.load(module, cache, "cpu", example_inputs=x).layers)
    times = in_turns(engines, x, rounds)
    ratios = [
        median(a / b for a, b in zip(times[key], times["autotune"], strict=True)) if key in times else None
        for key in ("eager", "inductor")
    ]
    return [
        name,
        *(median(times[key]) if key in times else None for key in ("eager", "inductor", "autotune")),
        *ratios,
        error,
        left,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MOBILE, *PRETRAINED])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--budget", type=float, help="seconds of tuning for each model")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--inductor", action=argparse.BooleanOptionalAction, default=True)
    given, cpu = parser.parse_args(), find_machine("cpu").cpu
    torch.set_num_threads(cpu.threads)
    rows = [compare(name, given.cache, given.budget, given.rounds, given.inductor) for name in given.models]
    headers = [
        "Model",
        "Eager ms",
        "Inductor ms",
        "autotune ms",
        "Over eager",
        "Over Inductor",
        "Largest error",
        "Left to torch",
    ]
    print(f"{cpu.name}: {cpu.summary}; torch {torch.__version__}\n")
    print(tabulate(rows, headers, "github", floatfmt=("", *[".2f"] * 5, ".1e")))
