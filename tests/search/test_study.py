import math
import tracemalloc

import numpy as np
import optuna
import pytest

from autotune.errors import InputError
from autotune.tuning.candidates import Candidates
from autotune.tuning.sampler import ModelSampler
from autotune.tuning.study import SAMPLERS, Study

SMALL = Candidates.from_configs([{"a": a, "b": b} for a in range(6) for b in "xyz" if (a, b) != (2, "y")])

every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def run(study, costs, trials, batch=1):
    for _ in range(trials // batch):
        for index in [study.ask() for _ in range(batch)]:
            study.tell(index, costs[index])
    return list(study.costs)


@every_sampler
@pytest.mark.parametrize("costs", [np.arange(17.0), np.ones(17), np.full(17, math.inf), np.full(17, math.nan)])
def test_a_small_space_is_enumerated(sampler, costs):
    study = Study(SMALL, sampler=sampler)
    assert sorted(run(study, costs, 17)) == list(range(17))
    assert study.exhausted
    assert study.ask() is None
    assert study.expected_gain() == 0


@every_sampler
def test_pending_points_are_not_repeated(sampler):
    study = Study(SMALL, sampler=sampler)
    told = run(study, np.arange(17.0), 7)
    assert sorted(told + [study.ask() for _ in range(10)]) == list(range(17))


@every_sampler
def test_the_seed_decides_the_trials(kernel, sampler):
    first, again, other = (run(Study(kernel.candidates, sampler=sampler, seed=s), kernel.costs, 16) for s in (1, 1, 2))
    assert first == again != other


@every_sampler
def test_asks_stay_within_the_mask(sampler):
    study = Study(SMALL, sampler=sampler, hints=[SMALL.config(0)])
    allowed = np.isin(np.arange(17), [3, 9])
    assert {study.ask(allowed), study.ask(allowed)} == {3, 9}
    assert study.ask(allowed) is None
    assert study.ask() == 0


@every_sampler
def test_hints_come_first_and_only_once(sampler):
    study = Study(SMALL, sampler=sampler, hints=[{"a": 0, "b": "x"}, {"a": 9, "b": "z"}, {"a": 5, "b": "z"}, {"a": 1}])
    study.tell(0, 1.0)
    assert [SMALL.config(study.ask()) for _ in range(2)] == [{"a": 5, "b": "z"}, {"a": 1, "b": "x"}]


def test_telling_again_replaces_the_cost():
    study = Study(SMALL)
    for index, cost in [(4, 1.0), (5, 2.0), (4, 3.0)]:
        study.tell(index, cost)
    study.ask()
    assert (study.costs, study.best) == ({4: 3.0, 5: 2.0}, 5)


@pytest.mark.parametrize("batch", [1, 6])
def test_the_model_beats_random_search(kernel, batch):
    def mean_share(sampler):
        studies = (Study(kernel.candidates, sampler=sampler, seed=seed) for seed in range(8))
        return np.mean([1 / kernel.costs[run(study, kernel.costs, 48, batch)].min() for study in studies])

    assert mean_share("model") > 0.85
    assert mean_share("random") < 0.7


def test_the_model_learns_to_avoid_failures(kernel):
    costs = np.array([cost if config["y"] == 4 else math.inf for config, cost in kernel.results()])
    later = run(Study(kernel.candidates), costs, 40)[15:]
    assert np.isinf(costs).mean() > 0.75
    assert np.isinf(costs[later]).mean() < 0.25


def test_a_batch_spreads_out():
    line = Candidates.from_configs([{"x": x} for x in range(501)])
    study = Study(line)
    for x in range(0, 501, 100):
        study.tell(x, abs(x - 240))
    assert np.diff(sorted(study.ask() for _ in range(4))).min() > 5


def test_a_long_search_keeps_going(kernel):
    tried = run(Study(kernel.candidates), kernel.costs, 200)
    assert len(tried) == 200
    assert kernel.costs[tried].min() == 1


def test_a_sparse_prior_from_another_space_helps(kernel, related_kernel):
    prior = [(config | {"x": config["x"] + 1, "extra": 0}, cost) for config, cost in related_kernel.results()[::37]]

    def mean_cost(priors):
        studies = (Study(kernel.candidates, seed=seed, priors=priors) for seed in range(5))
        return np.mean([kernel.costs[run(study, kernel.costs, 8, batch=4)].min() for study in studies])

    assert mean_cost([prior, []]) < 0.8 * mean_cost([])


def test_a_misleading_prior_is_overcome(kernel):
    backwards = [(config, -cost) for config, cost in kernel.results()]
    assert kernel.costs[run(Study(kernel.candidates, priors=[backwards]), kernel.costs, 70)].min() < 1.25


def test_expected_gain_falls_and_changes_no_trial(kernel):
    study, gains = Study(kernel.candidates), []
    for _ in range(6):
        gains.append(study.expected_gain())
        tried = run(study, kernel.costs, 12)
    assert gains[1] > 0.03 > gains[-1] > 0
    assert tried == run(Study(kernel.candidates), kernel.costs, 72)


def test_nothing_is_expected_of_a_flat_space(kernel):
    study = Study(kernel.candidates)
    run(study, np.random.default_rng(0).uniform(1, 1.01, len(kernel.costs)), 10)
    assert study.expected_gain() < 0.005


def test_a_large_space_takes_little_memory():
    codes = np.indices((500, 500)).reshape(2, -1).T
    candidates = Candidates(("a", "b"), (tuple(range(500)),) * 2, codes)
    costs = np.hypot(*(codes - (123, 400)).T)
    tracemalloc.start()
    tried = run(Study(candidates), costs, 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert costs[tried].min() < 15


def test_trials_are_stored_quietly_under_a_free_name(tmp_path, capfd):
    url = f"sqlite:///{tmp_path}/trials.db"
    study = Study(SMALL, storage=url, name="conv")
    study.tell(3, math.inf)
    index = study.ask()
    study.tell(index, 2.5)
    changed = Study(Candidates.from_configs([{"a": 7}]), storage=url, name="conv")
    changed.tell(changed.ask(), 1)
    assert changed.name == "conv (2)"
    stored = [(trial.params, trial.value) for trial in optuna.load_study(study_name="conv", storage=url).trials]
    assert stored == [(SMALL.config(3), None), (SMALL.config(index), 2.5)]
    assert capfd.readouterr() == ("", "")


def test_bad_arguments(tmp_path):
    with pytest.raises(InputError, match="did you mean 'model'"):
        Study(SMALL, sampler="modle")
    for url in ("trials.db", f"sqlite:///{tmp_path}/missing/trials.db"):
        with pytest.raises(InputError, match="cannot open the storage"):
            Study(SMALL, storage=url)


def test_the_sampler_serves_plain_optuna_until_the_space_is_spent():
    def objective(trial):
        a, b = trial.suggest_int("a", 0, 5), trial.suggest_categorical("b", ["x", "y", "z"])
        if a == 0:
            raise optuna.TrialPruned
        return a + (b == "y")

    study = optuna.create_study(sampler=ModelSampler(SMALL), direction="maximize")
    study.enqueue_trial({"a": 3, "b": "z"})
    study.optimize(objective, n_trials=50)
    assert sorted(SMALL.index(trial.params) for trial in study.trials) == list(range(17))
    assert study.best_params in [trial.params for trial in study.trials[:10]]
