"""How benchmarks/gpu.py goes through its pieces, with a program that stands in for them."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

PIECES = """
import json, os, sys, time
request = json.loads(sys.argv[1])
print("ran", request["piece"])
if request["piece"] == "tune:torch:a":
    os.abort()
time.sleep(600 * (request["piece"] == "race:torch:a"))
with open(request["answer"], "w") as file:
    json.dump({"status": "passed", "table": "Times", "rows": [{"Piece": request["piece"]}]}, file)
"""


@pytest.mark.slow
def test_a_piece_that_crashes_or_hangs_loses_no_other_and_a_later_call_goes_on(tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="the torch extra is not installed")
    pytest.importorskip("scipy")
    spec = importlib.util.spec_from_file_location("gpu", Path(__file__).parents[2] / "benchmarks" / "gpu.py")
    spec.loader.exec_module(gpu := importlib.util.module_from_spec(spec))
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "gpu_pieces.py").write_text(PIECES)
    monkeypatch.setattr(gpu, "ROOT", tmp_path)
    monkeypatch.setattr(gpu, "STARTING_SECONDS", 0.4)

    def call(minutes):
        chosen = ["--only", "*:torch:a", "operator:dist", "tests:torch", "--minutes", minutes]
        monkeypatch.setattr(sys, "argv", ["gpu.py", "a", "--budget", "1", "--output", str(tmp_path), *chosen])
        status = gpu.main()
        return status, [piece["status"] for piece in json.loads((tmp_path / "results.json").read_text()).values()]

    assert call("1") == (3, ["failed", "failed", "passed"])
    assert call("9") == (1, ["failed", "failed", "passed", "passed"])
    assert (tmp_path / "log.txt").read_text().count("ran operator:dist") == 1
    assert "| tests:torch" in (tmp_path / "results.md").read_text()
