import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import io, sparse

import autotune
from autotune import AutotuneError, Picker
from autotune import functional as F
from autotune.cache import Store
from autotune.cli.app import run
from autotune.models.matrix_market import read_matrix

LOWER = sparse.tril(sparse.random_array((300, 300), density=0.05, rng=0) + 4 * sparse.eye_array(300), format="csr")
X = np.random.default_rng(0).standard_normal((300, 8), np.float32)
CALLS = {
    "spmm": ("k=8", (LOWER, X), LOWER @ X),
    "sddmm": ("k=8", (LOWER, X, X.T.copy()), (LOWER != 0).multiply(X @ X.T).toarray()),
    "spgemm": ("", (LOWER, LOWER), (LOWER @ LOWER).toarray()),
    "spsm": ("nrhs=8", (LOWER, X), np.linalg.solve(LOWER.toarray(), X)),
}


@pytest.fixture
def lower(tmp_path):
    io.mmwrite(tmp_path / "lower.mtx", LOWER)
    return str(tmp_path / "lower.mtx")


@pytest.mark.parametrize("op", CALLS)
@pytest.mark.slow
def test_a_tuned_matrix_is_served(op, lower, cache, capsys):
    shape, operands, expected = CALLS[op]
    command = ["tune", "--op", op, "--matrix", lower, "--shape", shape, "--cache", str(cache), "--device", "cpu"]
    assert run([*command, "--budget", "2s", "--json", *["--with-scipy"] * (op != "spmm")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["failed"], report["max_error"] < 1e-5) == (0, True)
    picker, problem = Picker(cache, "cpu"), F.problem(op, *operands)
    choice = picker.choose(op, problem.shape_text)
    for found in (getattr(F, op)(*operands, picker=picker), choice(*operands)):
        np.testing.assert_allclose(found.toarray() if sparse.issparse(found) else found, expected, atol=2e-5)
    assert (choice.origin, picker.stats()["misses"]) == ("exact", 0)
    device = choice._machine.cpu
    tried = {trial.family for trial in Store(cache).trials(device.key, device.core_set)[problem.text]}
    assert tried == ({op} if op == "spmm" else {op, "scipy"})


def test_logged_misses_are_tuned_and_a_bundle_serves_them_with_no_compiler(cache, tmp_path):
    picker, bundle = Picker(cache, "cpu", misses=tmp_path / "misses"), str(tmp_path / "app.atc")
    F.spsm(LOWER, X, picker=picker), F.dist(X, X[0], 1, picker=picker)
    where = ["--cache", str(cache)]
    assert run(["tune", "--from-misses", str(tmp_path / "misses"), "--device", "cpu", "--budget", "3s", *where]) == 0
    assert run(["cache", "export", "--output", bundle, *where]) == 0
    script = f"""
import numpy as np, scipy.sparse as s, autotune
F, picker = autotune.functional, autotune.Picker({bundle!r})
a = s.tril(s.random_array((300, 300), density=0.05, rng=0) + 4 * s.eye_array(300), format="csr")
x = np.ones((300, 8))
assert np.allclose(a @ F.spsm(a, x, picker=picker), x, atol=1e-5) and F.dist(x, x[0] * 2, 1, picker=picker) == 2400
assert picker.stats()["hits"] == 2, picker.stats()
assert abs(F.spgemm(a, a, picker=picker) - a @ a).max() < 1e-5 and F.dist(x, 3, np.inf, picker=picker) == 2
assert np.allclose(F.spmm(a, x, picker=picker), a @ x) and (F.sddmm(a, x, x.T, picker=picker).data == 8).all()
"""
    environment = os.environ | {"CC": "no-such-compiler", "XDG_CACHE_HOME": str(tmp_path / "home")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_opencl_competes(opencl_machine, cache):
    report = autotune.tune(F.problem("spsm", LOWER, X), "opencl", budget=3, cache=cache)
    assert (report.latency_ms.keys() >= {"cpu", "opencl"}, report.failed) == (True, 0)


SYMMETRIC = "%%MatrixMarket matrix coordinate pattern symmetric\n% a comment\n2 2 2\n1 1\n2 1\n"
REAL = b"%%MatrixMarket matrix coordinate real general\n1 2 1\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SYMMETRIC.encode(), [[1, 1], [1, 0]]),
        (SYMMETRIC.replace("\n", "\r\n").encode("utf-8-sig"), [[1, 1], [1, 0]]),
        (SYMMETRIC.replace("\n", "\r\n").encode(), [[1, 1], [1, 0]]),
        (SYMMETRIC.encode("utf-16"), [[1, 1], [1, 0]]),
        (gzip.compress(SYMMETRIC.encode(), mtime=0), [[1, 1], [1, 0]]),
        (b"%%MatrixMarket matrix coordinate integer skew-symmetric\n2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        (b"%%MatrixMarket matrix coordinate real general\n1 2 2\n1 2 .5\n1 2 1e0\n", [[0, 1.5]]),
        (b"%%MatrixMarket matrix array real general\n1 2\n0\n2\n", [[0, 2]]),
        (REAL + b"1 2 2 ", [[0, 2]]),
        (gzip.compress(REAL + b"1 2 2\t", mtime=0), [[0, 2]]),
        (REAL.replace(b"\n", b"\r") + b"1 2 2\r", [[0, 2]]),
        (REAL + b"% \0\n\n1 2 1.5D+02 % from Fortran", [[0, 150]]),
    ],
    ids=range(12),
)
def test_matrix_market(content, expected, tmp_path):
    path = tmp_path / ("a.mtx.gz" if content.startswith(b"\x1f") else "a.mtx")
    path.write_bytes(content)
    assert read_matrix(path).toarray().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not begin with"),
        (SYMMETRIC.replace("2 1\n", "3 1\n"), "Line 5"),
        (SYMMETRIC.replace("2 1\n", ""), "not valid"),
        (SYMMETRIC.replace("2 2 2", "2 2 900000000"), "cut short"),
        (SYMMETRIC.replace("2 2 2", "2 99999999999 2"), "limit"),
        (SYMMETRIC.replace("pattern", "complex"), "complex"),
        (REAL.decode() + "1 2 1,5\n", "line 3 has ','"),
        (REAL.decode() + "1 2 1\0\n", "no part of a number"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "a.mtx").write_text(text)
    with pytest.raises(AutotuneError, match=message):
        read_matrix(tmp_path / "a.mtx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--op spmm", "needs --matrix FILE"),
        ("--op spmm --shape k=64", "needs --matrix FILE"),
        ("--op matmul --matrix A", "--matrix belongs to"),
        ("--op spmm --matrix A --shape nrhs=8", "unknown spmm option 'nrhs'"),
        ("--op spsm --matrix A --shape nrhs=0", "at least 1"),
        ("--op sddmm --matrix A --shape 3x4x5", "sizes come from the file"),
        ("--op spmm --matrix A --shape k=99999999", "limit"),
        ("--op spmm --matrix missing.mtx", "cannot read"),
    ],
)
def test_bad_commands(arguments, message, lower, cache, capsys):
    assert run(["tune", "--cache", str(cache), *(lower if word == "A" else word for word in arguments.split())]) == 2
    assert message in capsys.readouterr().err
    assert not cache.exists()


def test_published_matrices(shared_data):
    for path in sorted((shared_data / "sparse").glob("*.mtx")):
        a = read_matrix(path)
        expected = a.astype(float) @ a.T.astype(float)
        assert abs(F.spgemm(a, a.T) - expected).max() <= 1e-6 * abs(expected).max()
