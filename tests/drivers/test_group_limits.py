"""A compiled kernel may allow smaller work-groups than its device does."""

import math
from dataclasses import replace

import pytest
from open_models import tiny_lstm
from simulation import DESK, GPU, SimulatedMeasurer, simulated_tune

from autotune.cache import Contents, Store
from autotune.models import read_model
from autotune.planning.group_limits import within_limits
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

LIMIT = 2
MACHINE = replace(DESK, beside=GPU)
RUN = """
import sys, numpy as np, autotune
from open_models import assert_right
for sizes in ({"input_shapes": {"x": (3, 1, 8)}}, {"axes": {"steps": "2..6"}}):
    session = autotune.load(sys.argv[1], placement="opencl", shipped=False, **sizes)
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 1, 8), np.float32)}
    assert_right(sys.argv[1], inputs, session.run(inputs))
    print(*{layer.backend for layer in session.layers})
"""


@pytest.fixture
def lstm(tmp_path):
    """All the work-items of a sequence share its state, so their group has a fixed size."""
    return tiny_lstm(tmp_path)


def fixed_groups(planned):
    return [math.prod(launch.group) for launch in planned.plan().launches if launch.fixed_group]


def test_only_layers_past_their_limit_change(lstm):
    planned = decide(Model(read_model(lstm, {"x": (3, 1, 8)})), MACHINE, "opencl", Knowledge(Contents(), False))
    changed = within_limits(planned, planned.plan(), lambda symbol: LIMIT)
    assert max(fixed_groups(planned)) > LIMIT >= max(fixed_groups(changed))
    moved = sum(a != b for a, b in zip(planned.decisions.picks, changed.decisions.picks, strict=True))
    assert moved == sum(size > LIMIT for size in fixed_groups(planned)) < len(planned.decisions.picks)
    assert within_limits(changed, changed.plan(), lambda symbol: LIMIT) is None


def test_a_tune_starts_from_a_default_within_the_limit(lstm, cache, monkeypatch):
    def failure(measurer, worker, task, pick):
        is_refused = task.launch(pick).fixed_group and math.prod(task.launch(pick).group) > LIMIT
        return f"this driver runs a kernel in work-groups of at most {LIMIT}; tune again" * is_refused

    monkeypatch.setattr(SimulatedMeasurer, "_failure", failure)
    monkeypatch.setattr("autotune.tuning.stages.baseline.SPARE_PICKS", 0)
    simulated_tune(read_model(lstm, {"x": (3, 1, 8)}), cache, 1, MACHINE, placement="opencl")
    assert any(key.problem.startswith("lstm") for key in Store(cache).read().records)


@pytest.mark.slow
def test_an_untuned_load_takes_another_configuration(lstm, mock_driver):
    assert mock_driver.python("-c", RUN, lstm, kernel_group=LIMIT).stdout.split() == ["opencl", "opencl"]
