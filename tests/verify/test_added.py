import pytest

import autotune
from autotune.families import all_families, default_pick
from autotune.ops import OPERATORS
from autotune.verification.suites import suite_for


@pytest.fixture(autouse=True)
def row_sums():
    @autotune.operator("row_sums", "(m,n)->(m)")
    def reference(x):
        return x.sum(axis=1)

    @autotune.implementation("row_sums", constraints=["n % 4 == 0"])
    def by_fours(x):
        return x.reshape(len(x), -1, 4).sum(axis=(1, 2))

    yield
    del OPERATORS["row_sums"]
    for key in [key for key, family in all_families().items() if "row_sums" in family.operators]:
        del all_families()[key]
    default_pick.cache_clear()


def test_shapes_meet_the_constraints():
    shapes = {case["shape"] for case in suite_for("row_sums").cases(0, {})}
    assert len(shapes) > 50
    assert all(int(shape.split("x")[1]) % 4 == 0 for shape in shapes)


def test_every_implementation_runs_every_case_that_it_applies_to(call):
    @autotune.implementation("row_sums")
    def forgets_the_rest(x):
        return x[:, : x.shape[1] // 4 * 4].sum(axis=1)

    found = call("verify", "--op", "row_sums", "--end", "20", "--json", status=1)
    for case in found["cases"]:
        fits = int(case["settings"]["shape"].split("x")[1]) % 4 == 0
        verdicts = {run["family"].partition(".")[2]: not run["failure"] for run in case["runs"]}
        assert verdicts == ({"by_fours": True, "forgets_the_rest": True} if fits else {"forgets_the_rest": False})
    assert found["passed"] and found["failed"]
