"""For each kind of operator: its fixed cases, how further ones are drawn, their operands and their reference."""

from autotune.ops.catalogue import find_operator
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
    return _OWN.get(op, LayerSuite)(find_operator(op))
