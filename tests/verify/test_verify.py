import json
import shlex

import pytest
from planted import FAULTS, RIGHT


def test_the_fixed_cases_come_first(call):
    found = call("verify", "--op", "sddmm", "--end", "4", "--threads", "1", "--variants", "0", "--json")
    assert (found["total"], found["passed"], found["failures"]) == (4, 4, [])
    names = [case["name"] for case in found["cases"]]
    assert names == ["FIX01_fp32_beta0", "FIX02_fp32_beta", "FIX03_fp16_m1", "ACC004"]
    assert 0 < found["max_error"] < 1e-6


def test_a_wrong_opencl_kernel_is_caught_though_the_picker_would_not_use_it(call, miswrite, opencl_machine):
    miswrite("opencl/spmm", "starts[row + 1], SPLIT_K", "starts[row + 1] - (row == 77), SPLIT_K")
    text = call("verify", "--op", "spmm", "--device", "opencl", "--end", "1", "--variants", "0", status=1)
    assert "ok" in text.splitlines()[1].split() and "FAILED" in text.splitlines()[1]
    assert "64 of 262144 values are wrong" in text and "at (77, " in text
    assert text.rstrip().endswith("spmm: 0 of 1 cases passed.")

    repeat = shlex.split(text.partition("Repeat it: ")[2].splitlines()[0])
    (failure,) = call(*repeat[1:], "--json", status=1)["failures"]
    assert (failure["number"], failure["backend"], failure["picked"]) == (1, "opencl", True)
    assert failure["failure"] in text


def test_a_kernel_that_only_a_tune_would_pick_is_checked(call, miswrite, tmp_path):
    miswrite("cpu/spgemm", "r.values[at++] += scale *", "r.values[at++] += 1.00001f * scale *")
    cases = [{"m": 30, "k": 20, "n": 40, "nnz": 90, "b_nnz": 90}]
    (file := tmp_path / "cases.json").write_text(json.dumps({"op": "spgemm", "cases": cases}))
    (case,) = call("verify", "--cases", file, "--variants", "5", "--json", status=1)["cases"]
    assert not case["runs"][0]["failure"]
    assert all(bool(run["failure"]) == (run["config"]["accumulator"] != "dense") for run in case["runs"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [("lazy", "were not written"), ("crash", "crashed (SIGSEGV)"), ("typo", "the compiler failed"), ("hang", "hung")],
)
def test_a_kernel_that_misbehaves_fails_its_case(fault, message, call, miswrite):
    miswrite("cpu/elementwise", RIGHT, FAULTS[fault])
    limits = ["--end", "1", "--variants", "0", "--timeout", "1" if fault == "hang" else "120"]
    (failure,) = call("verify", "--op", "relu", "--shape", "3x70", *limits, "--json", status=1)["failures"]
    assert message in failure["failure"]


def test_saved_cases_run_alike(call, tmp_path):
    file, quick = tmp_path / "my cases.json", ("--variants", "0", "--json")
    first = call("verify", "--op", "spsm", "--start", "6", "--end", "8", "--save-cases", file, *quick)
    file.write_text(file.read_text(), encoding="utf-16")
    again = call("verify", "--cases", file, "--start", "2", *quick)
    assert [case["number"] for case in first["cases"]] == [6, 7, 8]
    assert [case | {"number": 0} for case in again["cases"]] == [case | {"number": 0} for case in first["cases"][1:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --op"),
        ("--op sddm", "did you mean 'sddmm'"),
        ("--op dist --start 201", "they run from 1 to 200"),
        ("--op dist --start 9 --end 3", "no case from 9 to 3"),
        ("--op dist --matrix a.mtx", "belongs to the sparse operators"),
        ("--op spmm --matrix missing.mtx", "cannot read missing.mtx"),
        ("--op relu --shape 30000x30000", "past the limit of 2^27"),
        ("--op spmm --shape 9x9x9", "needs nnz"),
        ("--op relu --device cpu --placement opencl", "needs an OpenCL device"),
        ("--op relu --save-cases no/such/folder.json", "cannot write"),
        ("--cases missing.json", "cannot read"),
    ],
)
def test_bad_options(arguments, message, call):
    assert message in call("verify", *arguments.split(), status=2)


GOOD = {"m": 4, "k": 4, "n": 4, "nnz": 4}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"op": "spmm", "cases": [', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ({"op": "spmm"}, "lacks"),
        ({"op": "spsm", "cases": [GOOD]}, "cases of spsm, not of spmm"),
        ([3], "case 1 of"),
        ([GOOD, {"m": 4}], "needs k"),
        ([GOOD | {"formt": "csr"}], "did you mean 'format'"),
        ([GOOD | {"format": ["csr"]}], "give one of csr, csc"),
        ([GOOD | {"m": -1}], "m is -1"),
        ([GOOD | {"m": 1.5}], "m is 1.5"),
        ([GOOD | {"nnz": 10**400}], "past the limit"),
        ([GOOD | {"m": 10**5, "n": 10**5}], "past the limit"),
        ([GOOD] * 10_001, "past the limit of 10,000 cases"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files(content, message, call, tmp_path):
    (file := tmp_path / "cases.json").write_text(content if isinstance(content, str) else json.dumps(content))
    assert message in call("verify", "--op", "spmm", "--cases", file, status=2)


def test_the_file_that_is_read_is_not_overwritten(call, tmp_path):
    (file := tmp_path / "cases.json").write_text(text := json.dumps([GOOD, GOOD]))
    assert "overwrite" in call("verify", "--op", "spmm", "--cases", file, "--save-cases", file, "--end", "1", status=2)
    assert file.read_text() == text


def test_a_write_past_the_result_is_caught(call, miswrite):
    miswrite("cpu/elementwise", RIGHT, FAULTS["overrun"])
    found = call("verify", "--op", "relu", "--shape", "3x70", "--start", "4", "--end", "4", "--json", status=1)
    assert {failure["failure"] for failure in found["failures"]} == {"wrote out of bounds: 1 values outside its result"}
