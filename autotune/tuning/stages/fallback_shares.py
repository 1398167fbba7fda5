"""Times the layers that another framework runs, inside the tuned plan."""

from collections import defaultdict
from typing import Any

import numpy as np

from autotune.backends.device import TORCH
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.stages.finals import Outcome


def fallback_shares(whole: WholeModel, outcome: Outcome) -> list[dict[str, Any]]:
    """A row for each set of operators, the slowest first."""
    tuned, groups = outcome.plans["auto"], defaultdict(list)
    for index, layer in enumerate(tuned.planned.network.layers):
        if layer.problem.falls_back:
            groups[layer.problem["runs"].framework, layer.problem["runs"].operators].append(index)
    if not groups:
        return []
    total = outcome.latency_ms["tuned"]
    times = 1e3 * np.median(whole.profile([tuned], int(np.clip(100 / total, 1, 15)))[:, 0], axis=0)
    if tuned.plan.machine.torch and tuned.plan.slots:  # each layer of a segment shows the time of them all
        in_torch = np.array([pick.backend == TORCH for pick in tuned.planned.decisions.picks])
        times[1:][in_torch[1:] & in_torch[:-1]] = 0
    times *= total / max(times.sum(), 1e-9)  # the machine's speed drifts, so only shares carry over
    rows = [
        {"framework": framework, "operators": list(operators), "layers": len(layers), "ms": float(times[layers].sum())}
        for (framework, operators), layers in groups.items()
    ]
    return sorted(({**row, "share": min(row["ms"] / total, 1)} for row in rows), key=lambda row: -row["share"])
