"""Kernel Tuner's strategies on a recorded space, with their default options, for `search_quality.py`."""

import contextlib
import io
import json
import math
import random
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from kernel_tuner import interface, tune_kernel, util

from autotune.tuning.replay import RecordedSpace

STRATEGIES = {
    "genetic": "genetic_algorithm",
    "particle swarm": "pso",
    "differential evolution": "diff_evo",
    "simulated annealing": "simulated_annealing",
    "dual annealing": "dual_annealing",
    "Bayesian": "bayes_opt",
}


class _Log(list[str]):
    """Stands in for the runner's set of measured configurations, and keeps their order."""

    add = list.append


def run_strategies(space: RecordedSpace, seeds: range, trials: int) -> dict[str, list[list[float]]]:
    """For each strategy and seed, the costs of the distinct valid configurations that it tried, in order."""
    names = space.candidates.names
    cost_of = {tuple(config.values()): cost for config, cost in space.results()}
    cost_by_key = {",".join(map(str, point)): cost for point, cost in cost_of.items()}
    runs: dict[str, list[list[float]]] = {label: [] for label in STRATEGIES}

    def recorded(*values: Any, **config: Any) -> bool:
        """The restriction. Kernel Tuner passes a dict, the values, or keywords, by turns."""
        if len(values) == 1 and isinstance(values[0], dict):
            config = values[0]
        return (tuple(config[name] for name in names) if config else values) in cost_of

    # Kernel Tuner takes longer to set a space up than to search it, so all runs happen inside one custom strategy.
    def tune(searchspace: Any, runner: Any, options: Any) -> list[Any]:
        assert searchspace.size == len(cost_of)
        for label, strategy in STRATEGIES.items():
            for seed in seeds:
                random.seed(seed)
                np.random.seed(seed)
                log = runner.visited_results = _Log()
                fresh = interface.Options(options)
                fresh["budget"] = util.TuningBudget(None, trials)
                vars(fresh).update(vars(options), strategy_options=interface.Options(options.strategy_options))
                try:
                    interface.strategy_map[strategy].tune(searchspace, runner, fresh)
                except Exception as error:  # the run counts as one that stopped early
                    print(f"{label} raised {error!r} on {space.name} after {len(log)} trials", file=sys.stderr)
                runs[label].append([cost_by_key[key] for key in log][:trials])
        return []

    parameters = {name: list(values) for name, values in zip(names, space.candidates.values, strict=True)}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        cache = Path(folder, "cache.json")
        cache.write_text(json.dumps(_as_cache(space, parameters)))
        tune_kernel(
            "kernel",
            "__global__ void kernel() {}",
            1,
            [],
            parameters,
            restrictions=recorded,
            strategy=type("AllStrategies", (), {"tune": tune}),
            strategy_options={"max_fevals": trials},
            cache=str(cache),
            simulation_mode=True,
            quiet=True,
        )
    return runs


def _as_cache(space: RecordedSpace, parameters: dict[str, list[Any]]) -> dict[str, Any]:
    entries = {
        ",".join(map(str, config.values())): config | {"time": cost if cost < math.inf else "RuntimeFailedConfig"}
        for config, cost in space.results()
    }
    header = {"device_name": "Simulation", "kernel_name": "kernel", "problem_size": [1], "objective": "time"}
    return header | {"tune_params_keys": list(parameters), "tune_params": parameters, "cache": entries}
