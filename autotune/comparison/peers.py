"""One operator as scipy and numpy compute it. What can be done before the timed call is done before it."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.ops import Array, Problem
from autotune.ops.operators.recurrent import Steps
from autotune.ops.operators.sparse import Sparse, scipy_module
from autotune.ops.problem import Operator
from autotune.ops.tensors import is_tensor
from autotune.verification.storage import on_host
from autotune.verification.suite import Call, Settings
from autotune.verification.suites.products import sampled_products

TimedCall = Callable[[], Any]
PEERS = ("scipy", "numpy", "torch")


def _peers_of(operator: Operator) -> list[str]:
    """numpy has no convolutions, pools or recurrent layers. For a user's operator it stands for the reference."""
    if isinstance(operator, Sparse):
        return ["scipy", "torch"]
    if operator.spatial or isinstance(operator, Steps):
        return ["torch"]
    return ["numpy"] if operator.added else ["numpy", "torch"]


def choose_peers(operator: Operator, names: str | None) -> list[str]:
    """Those named, with commas between them; by default those that have the operator and are installed."""
    own = _peers_of(operator)
    if names is None:
        return [peer for peer in own if find_spec(peer)]
    peers = list(dict.fromkeys(filter(None, map(str.strip, names.lower().split(",")))))
    for peer in peers:
        if peer not in PEERS:
            raise unknown_name("peer of an operator", peer, PEERS)
        if peer not in own:
            raise InputError(f"{peer} has no {operator.name}; compare with {' or '.join(own)}")
        if not find_spec(peer):
            raise InputError(f"comparing with {peer} needs its package; run: pip install {peer}")
    return peers


def plain_operands(op: str, trial: Call) -> tuple[list[Any], Settings]:
    """Arrays as they are stored, and each matrix as a peer likes it best: tidy CSR in fp32, with nothing that the
    operator ignores."""
    operands, options = [on_host(x) if is_tensor(x) else x for x in trial.operands], trial.options
    for index, operand in enumerate(operands):
        if not isinstance(operand, np.ndarray):
            operands[index] = operand.tocsr().astype(np.float32)
            operands[index].sum_duplicates()
    if op == "sddmm" and not options["beta"]:
        operands[0].data[:] = 0
    if op == "spgemm" and not options["beta"]:
        del operands[2:]
    if op == "spsm":
        sparse, a, lower = scipy_module("sparse", "timing spsm"), operands[0], options["lower"]
        diagonal = sparse.diags_array(np.ones(a.shape[0]) if options["unit_diagonal"] else a.diagonal(), shape=a.shape)
        operands[0] = sparse.csr_array((sparse.tril(a, -1) if lower else sparse.triu(a, 1)) + diagonal, dtype="f")
    return operands, options


def scaled(scale: float, value: Any) -> Any:
    return value if scale == 1 else scale * value


def _fp32(x: Array) -> Array:
    return x.astype(np.float32, copy=False)


def scipy_call(op: str, operands: list[Any], options: Settings) -> TimedCall:
    a, b, *rest = operands
    if op == "spmm":
        return lambda: a @ _fp32(b)
    alpha, beta = options["alpha"], options.get("beta")
    if op == "spgemm":
        return lambda: scaled(alpha, a @ b) + scaled(beta, rest[0]) if beta and rest else scaled(alpha, a @ b)
    if op == "spsm":
        solve = scipy_module("sparse.linalg", "timing spsm").spsolve_triangular
        return lambda: solve(a, scaled(alpha, _fp32(b)), options["lower"], unit_diagonal=options["unit_diagonal"])
    entries = a.tocoo().coords

    def sddmm() -> Any:
        """scipy has no such function, so this is numpy on its matrix's indices."""
        values = scaled(alpha, sampled_products(entries, _fp32(b), _fp32(rest[0])))
        return type(a)((values + beta * a.data if beta else values, a.indices, a.indptr), a.shape)

    return sddmm


def numpy_call(problem: Problem | None, operands: list[Any], options: Settings) -> TimedCall:
    if problem is None:
        return lambda: np.linalg.norm(np.ravel(_fp32(operands[0]) - _fp32(operands[1])), options["p"])
    reference = partial(problem.reference, *operands)
    return lambda: np.asarray(reference(), order="C")
