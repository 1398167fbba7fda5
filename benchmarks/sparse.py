"""dist and the sparse operators through `autotune.functional`, in turns with scipy and torch, on two threads.

    python benchmarks/sparse.py [OPERATOR ...] [--folder DIR] [--only WORDS] [--budget SECONDS]

The matrices are generated, and read from the .mtx files in `--folder` that have over 10,000 non-zeros. Without a budget
nothing is tuned. `spmv` is `spmm` with one vector. Each library is given its own CSR matrix.
`--only` keeps the cases whose name has one of the words.
"""

import argparse
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

import autotune
from autotune import functional as F
from autotune.models.matrix_market import read_matrix
from autotune.tuning.sample_patterns import sample_pattern

GENERATED = {  # rows, non-zeros, skew and band
    "uniform-1e4": (1_000, 12_000, 1, 0),
    "uniform-1e5": (10_000, 100_000, 1, 0),
    "skewed-1e5": (10_000, 100_000, 200, 0),
    "uniform-1e6": (100_000, 1_000_000, 1, 0),
    "skewed-1e6": (100_000, 1_000_000, 1000, 0),
    "banded-1e6": (100_000, 1_000_000, 1, 16),
    "long-1e7": (100_000, 10_000_000, 1, 0),
    "banded-1e7": (1_000_000, 10_000_000, 1, 16),
}
MOST_MULTIPLICATIONS = 150_000_000  # of a product; the peers need gigabytes for more
SPINNING = 0.03  # seconds, after which a library's idle threads sleep
generator = np.random.default_rng(0)

# A name, our operands and options, and each peer's call.
Case = tuple[str, tuple[Any, ...], dict[str, Callable[[], Any]]]


def dense(*shape: int) -> np.ndarray:
    return generator.standard_normal(shape, np.float32)


def tensor(a: Any) -> torch.Tensor:
    if isinstance(a, np.ndarray):
        return torch.from_numpy(a)
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (a.indptr, a.indices, a.data)), a.shape)


def matrices(folder: Path | None, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    for path in sorted(folder.glob("*.mtx")) if folder else ():
        if is_wanted(path.stem) and (matrix := read_matrix(path)).nnz > 10_000:
            yield path.stem, matrix
    for name, (rows, *features) in GENERATED.items():
        if is_wanted(name):
            pattern = sample_pattern(rows, rows, *features)
            yield name, sparse.csr_array((dense(pattern.nnz), pattern.indices, pattern.starts), (rows, rows))


def dist_cases() -> Iterator[Case]:
    x, y = dense(1000, 1000), dense(1000, 1000)
    for p in (2, 0, np.inf):
        yield f"p={p}", (x, y, p), {"torch": partial(torch.dist, tensor(x), tensor(y), p)}


def spmm_cases(a: Any, widths: tuple[int, ...] = (16, 64)) -> Iterator[Case]:
    for width in widths:
        b = dense(a.shape[1], width) if width > 1 else dense(a.shape[1])
        yield f"k={width}", (a, b), {"scipy": partial(a.__matmul__, b), "torch": partial(tensor(a).matmul, tensor(b))}


def sddmm_cases(c: Any) -> Iterator[Case]:
    """scipy has no such operator."""
    for depth in (16, 64):
        a, b = dense(c.shape[0], depth), dense(depth, c.shape[1])
        yield f"k={depth}", (c, a, b), {"torch": partial(torch.sparse.sampled_addmm, *map(tensor, (c, a, b)), beta=0)}


def spgemm_cases(a: Any) -> Iterator[Case]:
    if np.diff(a.indptr)[a.indices].sum() <= MOST_MULTIPLICATIONS:
        yield "", (a, a), {"scipy": partial(a.__matmul__, a), "torch": partial(tensor(a).matmul, tensor(a))}


def spsm_cases(a: Any) -> Iterator[Case]:
    below = sparse.tril(a, -1, "csr")
    lower = sparse.csr_array(below + sparse.diags_array(abs(below).sum(axis=1) + 1), dtype=np.float32)
    for width in (1, 8, 32):
        b = dense(a.shape[0], width)
        solve = partial(torch.triangular_solve, tensor(b), tensor(lower), upper=False)
        yield f"nrhs={width}", (lower, b), {"scipy": partial(spsolve_triangular, lower, b), "torch": solve}


CASES = {
    "spmv": partial(spmm_cases, widths=(1,)),
    "spmm": spmm_cases,
    "sddmm": sddmm_cases,
    "spgemm": spgemm_cases,
    "spsm": spsm_cases,
}


def seconds(function: Callable[[], Any]) -> float:
    """The median of the calls in 10 ms, or of one that takes longer."""
    time.sleep(SPINNING)
    samples, end = [], time.perf_counter() + 0.01
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        samples.append(time.perf_counter() - start)
    return float(np.median(samples))


def values(result: Any) -> Any:
    result = result.solution if hasattr(result, "solution") else result
    if not isinstance(result, torch.Tensor):
        return result
    if not result.is_sparse_csr:
        return result.numpy()
    return sparse.csr_array((result.values(), result.col_indices(), result.crow_indices()), result.shape)


def size(operand: Any) -> int:
    parts = (operand.data, operand.indices, operand.indptr) if sparse.issparse(operand) else (operand,)
    return sum(getattr(part, "nbytes", 0) for part in parts)


def measure(op: str, name: str, case: Case, picker: autotune.Picker, cache: Path, budget: float) -> float:
    label, operands, peers = case
    ours = partial(getattr(F, op), *operands, picker=picker)
    tracemalloc.start()
    result = ours()
    memory = tracemalloc.get_traced_memory()[1] / sum(map(size, (*operands, result)))
    tracemalloc.stop()
    if budget:
        autotune.tune(F.problem(op, *operands), "cpu", budget, cache, threads=2, shipped=False)
        picker.reload()
    for peer, function in peers.items():
        if abs(values(function()) - ours()).max() > 1e-3 * abs(result).max():
            raise SystemExit(f"{op} {name} {label} differs from {peer}")
    del result
    samples, end = [], time.perf_counter() + 1
    while len(samples) < 3 or (len(samples) < 15 and time.perf_counter() < end):
        samples.append([seconds(function) for function in (ours, *peers.values())])
    medians = np.median(samples, axis=0)
    gain = float(np.median([row[1 + medians[1:].argmin()] / row[0] for row in samples]))
    times = "  ".join(f"{who} {1e3 * t:8.3f}" for who, t in zip(("autotune", *peers), medians, strict=True))
    print(f"{op:7}{name:12}{label:8}{gain:6.2f}×  ms: {times}  memory {memory:.1f}× the operands", flush=True)
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=["dist", *CASES])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--budget", type=float, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # torch's sparse tensors are in beta
    torch.set_num_threads(2)
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache.atc")
        picker = autotune.Picker(cache, "cpu", 2, shipped=False)
        for op in given.operators:
            found = matrices(given.folder, lambda name: any(word in name for word in given.only))
            if op == "dist":
                cases = (("1000x1000", case) for case in dist_cases())
            else:
                cases = ((name, case) for name, matrix in found for case in CASES[op](matrix))
            function = "spmm" if op == "spmv" else op
            if gains := [measure(function, name, case, picker, cache, given.budget) for name, case in cases]:
                print(f"{op}: geometric mean {geometric_mean(gains):.2f}, lowest {min(gains):.2f}\n")


if __name__ == "__main__":
    main()
