"""For each kind of operator: its fixed cases, how further ones are drawn, their operands and their reference."""

from autotune.errors import unknown_name
from autotune.ops import OPERATORS
from autotune.verification.suite import Suite
from autotune.verification.suites.dist import DistSuite
from autotune.verification.suites.layers import LayerSuite
from autotune.verification.suites.products import SddmmSuite, SpgemmSuite, SpmmSuite
from autotune.verification.suites.spsm import SpsmSuite

_OWN: dict[str, type[Suite]] = {
    "dist": DistSuite,
    "spmm": SpmmSuite,
    "sddmm": SddmmSuite,
    "spgemm": SpgemmSuite,
    "spsm": SpsmSuite,
}


def suite_for(op: str) -> Suite:
    """An operator needs no suite of its own: its example and its reference are enough."""
    if op not in OPERATORS:
        raise unknown_name("operator", op, OPERATORS)
    return _OWN.get(op, LayerSuite)(OPERATORS[op])
