import numpy as np
import pytest
from planted import slow_down

import autotune
from autotune.cache import Store
from autotune.cli.app import run
from autotune.families import all_families, default_pick
from autotune.families.python import PythonFamily
from autotune.families.space import Space
from autotune.ops import make_problem


def plant(monkeypatch, name, function, **lists):
    class Planted(PythonFamily):
        operators = ("softmax",)
        space = Space(name, lists, {}, ())

        def open(self, problem, config):
            return lambda x: function(x, **config)

    monkeypatch.setitem(all_families(), f"cpu/{name}", Planted("cpu", name))


@pytest.fixture(autouse=True)
def defaults_of_the_planted_families():
    yield
    default_pick.cache_clear()


def test_a_python_family_competes_and_is_served(cache, cpu_machine, monkeypatch, tmp_path):
    slow_down(monkeypatch, tmp_path, "cpu/softmax")
    plant(monkeypatch, "right", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    plant(monkeypatch, "faulty", lambda x, how: {"wrong": x, "short": x[0]}[how], how=("wrong", "short", "raises"))
    problem = make_problem("softmax", "4x33 post=mul:c")
    assert default_pick(problem, cpu_machine.cpu).family.name == "softmax"
    autotune.tune(problem, "cpu", 5, cache, shipped=False)

    trials = Store(cache).trials(cpu_machine.cpu.key, cpu_machine.cpu.core_set)[problem.text]
    failures = {trial.config["how"]: trial.failure for trial in trials if trial.family == "faulty"}
    causes = {"wrong": "wrong values", "short": "faulty returned the shape", "raises": "faulty raised KeyError"}
    assert failures and all(failure.startswith(causes[how]) for how, failure in failures.items())

    bundle = tmp_path / "bundle.atc"
    assert run(["cache", "export", "--cache", str(cache), "--no-binaries", "--output", str(bundle)]) == 0
    for file in (cache, bundle):
        choice = autotune.Picker(file, "cpu").choose("softmax", problem.shape_text)
        assert (choice.family, choice.origin) == ("right", "exact")
        x, scale = (np.random.default_rng(0).random(shape, np.float32) for shape in problem.operands)
        np.testing.assert_allclose(choice(x, scale), problem.reference(x, scale), rtol=1e-5)
