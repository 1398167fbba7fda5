"""Generates text with a Hugging Face decoder, in eager torch and through `torch.compile(backend="autotune")`.

    pip install transformers
    python benchmarks/torch_generation.py [MODEL] [--tokens 64]

Each engine has a process of its own, so that its memory can be told. It generates once to compile, and then in timed
rounds. Nothing is tuned unless a budget is given.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from tabulate import tabulate

sys.modules["torchvision"] = None  # transformers would import it, which fails if it was built for another torch

PROMPT = "The quick brown fox jumps over the lazy dog, and then"


def mebibytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def generate(engine: str, given: argparse.Namespace) -> tuple[list[int], list]:
    import torch
    import transformers

    import autotune
    from autotune.compiling.backend import backend

    torch.set_num_threads(given.threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(given.model)(PROMPT, return_tensors="pt")
    if engine == "autotune":
        options = {"device": "cpu", "threads": given.threads, "grow_caches": True, "cache": given.cache}
        options |= {"budget": given.budget} if given.budget else {}
        model.forward = torch.compile(model.forward, backend=backend, dynamic=True, fullgraph=True, options=options)
    seconds, length = [], {"min_new_tokens": given.tokens, "max_new_tokens": given.tokens}
    for _ in range(1 + given.rounds):
        started = time.perf_counter()
        tokens = model.generate(**prompt, **length, do_sample=False, pad_token_id=0)[0].tolist()
        seconds.append(time.perf_counter() - started)
    if engine == "autotune":
        print(autotune.compile_report(), end="\n\n", flush=True)
    return tokens, [engine, seconds[0], median(seconds[1:]), mebibytes("VmHWM"), mebibytes("VmRSS")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--budget", type=float, help="seconds of tuning for each graph")
    given = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (expected, eager), (found, ours) = pool.map(generate, ("eager", "autotune"), (given, given))
    print(tabulate([eager, ours], ["Engine", "First, s", "Later, s", "Peak, MiB", "At the end, MiB"], "github", ".2f"))
    print(f"\nThe tokens are {'the same' if found == expected else 'NOT the same'}.")
