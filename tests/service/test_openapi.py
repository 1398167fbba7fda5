import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from served import ADRENO, ARM, TOKEN

from autotune.cache import Store
from autotune.ops import OPERATORS

# No schema can say which shapes an operator takes or which configurations a space has, so 422 may answer a valid body.
CONFIGURATION = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "304", "404", "422"]
"""


@pytest.mark.slow
def test_schemathesis_finds_nothing(server, served_cache, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", "all"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--max-examples", "10", "--seed", "0"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "60"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (finished.returncode, "Tested: 9" in finished.stdout) == (0, True), finished.stdout + finished.stderr
    Store(served_cache).read_whole()


NUMBERS = st.one_of(st.integers(1, 9), st.sampled_from([0, -1, 64, 1 << 16, 1 << 29, 10**30, 10**400]))
VALUES = st.one_of(NUMBERS, st.lists(NUMBERS, max_size=4), st.sampled_from([True, 0.5, 1e308, "", "nan", "x"]))


@given(st.data())
@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
def test_queries_near_each_operators_example(unchanging, data):
    """Schemathesis seldom guesses an operator with a shape that it takes, and so never reaches what is behind."""
    operator = OPERATORS[data.draw(st.sampled_from(sorted(OPERATORS)))]
    first, _, rest = operator.example.partition(" ")
    sizes = [data.draw(st.one_of(st.just(size), st.just(size), NUMBERS)) for size in first.split("x")]
    names = st.sampled_from([*operator.attributes, "post", "layout"])
    query = {"op": operator.name, "shape": f"{'x'.join(map(str, sizes))} {rest}"}
    query["attributes"] = data.draw(st.dictionaries(names, VALUES, max_size=2))
    query["device"] = data.draw(st.sampled_from([ARM.key, ADRENO.key]))
    response = unchanging.post("/v1/choose", json=query)
    assert (response.status_code, "family" in response.json()) in ((200, True), (422, False))
