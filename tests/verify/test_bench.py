import csv
import json

import pytest
from planted import FAULTS, RIGHT

from autotune import Picker
from autotune.comparison import contestant
from autotune.comparison.operators import CaseResult
from autotune.comparison.peers import choose_peers
from autotune.reports import comparison
from autotune.verification.judging import Judgement
from autotune.verification.suites import suite_for

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:torch.triangular_solve")


def test_the_fixed_cases_beside_a_peer(call):
    found = call("bench", "--op", "spsm", "--against", "scipy", "--rounds", "1", "--threads", "1", "--json")
    names = ["FIX01_lower_nrhs8", "FIX02_update_matrix", "FIX03_null_values"]
    assert (found["threads"], list(found["speed_ups"])) == (1, names)
    assert [(r["engine"], r["status"]) for r in found["results"]] == [("autotune", "ok"), ("scipy", "ok")] * 3
    ours, peer = found["results"][:2]
    assert found["speed_ups"][names[0]] == pytest.approx(peer["ms"] / ours["ms"])
    assert (ours["kernel"], ours["shape"].split()[0]) == ("cpu/spsm", "256x8")


def test_a_wrong_result_fails_and_names_stay_text(call, miswrite, tmp_path):
    miswrite("cpu/elementwise", RIGHT, FAULTS["wrong"])
    (file := tmp_path / "cases.json").write_text(
        json.dumps({"op": "relu", "cases": [{"name": "=1+1", "shape": "3x70"}]})
    )
    text = call("bench", "--cases", file, "--against", "", "--rounds", "1", "--format", "csv", status=1)
    (row,) = csv.DictReader(text.splitlines())
    assert (row["case"], row["status"]) == ("'=1+1", "wrong output")


def test_markdown_takes_the_fastest_peer_that_is_right():
    row = [
        CaseResult("a|b", "m=1", "autotune", "ok", 0.002, 0.01, 1, error=1e-7, kernel="cpu/spmm", origin="exact"),
        CaseResult("a|b", "m=1", "scipy", "ok", 0.3, 0.02, 150),
        CaseResult("a|b", "m=1", "torch", "wrong output", 0.001, 0, 0.5),
    ]
    lines = comparison.cases_as_text([row], "A heading", "github").splitlines()
    cells = [cell.strip() for cell in lines[4].strip("|").split(" | ")]
    assert cells == [r"a\|b", "m=1", "2.0 ±1%", "300 ±2%", "wrong output", "150.00x", "1e-07", "cpu/spmm (exact)"]
    assert lines[-1] == "Speed-up over the fastest peer: 150.00x"


SIZES = {"m": 30, "k": 20, "n": 9, "nnz": 99, "order": "repeated"}


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("dist", {"x": [9, 1], "y": [7], "p": 3, "types": "fp16"}),
        ("spmm", SIZES | {"out": "given", "transpose_b": True}),
        ("sddmm", SIZES | {"types": "fp16"}),
        ("sddmm", SIZES | {"alpha": 2, "beta": 3}),
        ("spgemm", SIZES | {"b_nnz": 99, "c_nnz": 9, "alpha": 2, "values": "signs"}),
        ("spgemm", SIZES | {"b_nnz": 99, "c_nnz": 9, "alpha": 2, "beta": 3}),
        ("spsm", {"m": 30, "nrhs": 1, "nnz": 99, "vector": True, "lower": False, "alpha": 2, "both_halves": True}),
        ("spsm", {"m": 30, "nrhs": 3, "nnz": 99, "unit_diagonal": True}),
        ("matmul", {"shape": "5x6x7 post=add:c,relu"}),
        ("interleave", {"shape": "1x3x4x5"}),
    ],
)
def test_peers_compute_the_same(op, settings, cache, monkeypatch):
    monkeypatch.setattr(contestant, "threadpool_limits", lambda *_: None)
    monkeypatch.setattr(contestant, "await_silence", lambda: None)
    suite, builder = suite_for(op), Picker(cache, "cpu")._builder()
    for peer in choose_peers(suite.operator, None):
        verdict = contestant.enter(None, peer, builder, suite, suite.case(1, "", settings), None)
        assert isinstance(verdict, Judgement) and not verdict.failure and verdict.error < 1e-6, (peer, verdict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either --model"),
        ("--op dist --model resnet18", "either --model"),
        ("--model resnet18 --shape 3x3", "belong to --op"),
        ("--op dist --input-shape 3x3", "belong to --model"),
        ("--op dist --against scipi", "did you mean 'scipy'"),
        ("--op conv2d --against scipy", "scipy has no conv2d; compare with torch"),
        ("--op dist --device ssh://localhost", "remote device"),
    ],
)
def test_bad_options(arguments, message, call):
    assert message in call("bench", *arguments.split(), status=2)
