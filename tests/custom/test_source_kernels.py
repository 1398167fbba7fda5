"""A user's C and OpenCL: calling it, tuning it, and finding it again."""

import json
import shutil

import numpy as np
import pytest

import autotune
from autotune.cache import Contents, Store
from autotune.cache.exchange import to_documents
from autotune.cli.app import run
from autotune.custom.registry import without_added
from autotune.errors import AutotuneError, AutotuneWarning, InputError
from autotune.graph import Graph
from autotune.service.messages import Results
from autotune.service.validation import Validator

X = np.random.default_rng(0).standard_normal(1000, np.float32)
MATMUL = {"operator": "matmul", "reference": None, "sizes": "{M: 5, K: 7, N: 16}"}


def test_c_may_use_headers_libm_threads_and_the_c_librarys_names(kernel_file, tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "step.h").write_text('#pragma once\n#include "step.h"\nfloat step(float v) { return -v; }\n')
    code = """#include <math.h>
    #include "inc/step.h"
    #include <step.h>
    /*
    #include "absent.h" */
    void kernel(int from, int to, float y[][COLUMNS], float *x, int twice, float by) {
        for (int i = from; i < to; i++)
            for (int j = 0; j < COLUMNS; j++) y[i][j] += step((TYPE)tanhf(x[j])) * by * twice * HALF;
    }"""
    arguments = ["from: begin", "to: end", "y: inout[rows, COLUMNS]", "in: in[COLUMNS]", "twice: int = 2 * rows"]
    path = kernel_file(
        code,
        sizes="{rows: 3, COLUMNS: 4}",
        arguments="".join(f"\n  - {line}" for line in [*arguments, "by: float = 1"]),
        parallel="rows",
        flags="[-Iinc]",
        parameters="{TYPE: [double, float], HALF: 0.5}",
        reference="y - tanh(in) * by * rows",
    )
    choice = autotune.Picker(device="cpu").choose(autotune.load_kernel(path), (25, 40), by=0.25)
    assert (choice.origin, choice.config["TYPE"], choice.config["HALF"]) == ("default", "double", 0.5)
    y = X.reshape(25, 40).copy()
    np.testing.assert_allclose(choice(y, X[:40]), y - np.tanh(X[:40]) * 6.25, atol=1e-5)
    assert np.array_equal(y.ravel(), X)


def test_opencl_may_use_vectors_constants_local_memory_and_attributes(kernel_file, opencl_machine, monkeypatch):
    monkeypatch.setattr("autotune.runtime.picker.has_new_driver", lambda *_: True)  # with no CPU kernel to check it by
    code = """__kernel __attribute__((reqd_work_group_size(GROUP, 2, 1)))
    void scale(__global float4 *restrict y,  // four at a time
               __constant float x[], const int n, float by) {
        __local float4 shared[2][GROUP];
        int own = get_local_id(0), half_of = get_local_id(1), i = 2 * get_global_id(0) + half_of;
        if (i < n / 4) shared[half_of][GROUP - 1 - own] = vload4(i, x);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < n / 4) y[i] += by * shared[half_of][GROUP - 1 - own];
    }"""
    geometry = {"global_size": "[ceil_div(n, 8), 2]", "local_size": "[GROUP, 2]", "parameters": "{GROUP: [8]}"}
    arguments = "\n  y: zeroed[n]\n  x: in[n]\n  n: int\n  by: float = 2"
    autotune.load_kernel(kernel_file(code, source="scale.cl", arguments=arguments, **geometry))
    choice = autotune.Picker().choose("scale", (1000,), by=-3)
    assert choice.backend == "opencl"
    for _ in range(2):
        np.testing.assert_allclose(choice(X), -3 * X)
    with pytest.raises(InputError, match="no cpu kernel"):
        autotune.Picker(device="cpu").choose("scale", (1000,))


def test_faulty_candidates_are_rejected_and_never_served(kernel_file, tune, cache, new_process, monkeypatch):
    monkeypatch.setattr("autotune.tuning.measure.measurer.RUN_SECONDS", 0.5)
    code = """enum { crash, wrong, overrun, spoil, hang, right };
    void scale(float *y, float *x, int n, float by) {
        for (int i = 0; i < n + (HOW == overrun); i++) y[i] = HOW == wrong ? 1.001f * by * x[i] : by * x[i < n ? i : 0];
        if (HOW == crash) *(volatile int *)8 = 1;
        if (HOW == spoil) x[0] = 0;
        for (volatile int forever = HOW == hang; forever;) {}
    }"""
    path = kernel_file(code, parameters="{HOW: [crash, wrong, overrun, spoil, hang, typo, right]}")
    status, out = tune("--kernel", path, "--json")
    assert status == 0, out
    (row,) = json.loads(out)["families"]
    causes = {failure["config"]["HOW"]: failure["cause"] for failure in row["failures"]}
    expected = {"crash": "crashed", "wrong": "wrong values", "overrun": "out of bounds", "hang": "hung"}
    expected |= {"spoil": "wrote to one of its inputs", "typo": "typo"}
    assert row["config"] == {"HOW": "right"}
    assert all(cause in causes[how] for how, cause in expected.items())
    new_process()
    for size, origin in ((1000, "exact"), (300, "near-shape")):
        choice = autotune.Picker(cache).choose("scale", (size,))
        assert (choice.origin, choice.config) == (origin, {"HOW": "right"})
        np.testing.assert_allclose(choice(X[:size]), 2 * X[:size])


def test_a_kernel_that_is_never_right_fails_the_check_until_its_reference_is(kernel_file, tune, tmp_path):
    path = kernel_file(reference="expected.py:scaled", ranges="{x: [1, 2]}")
    (tmp_path / "expected.py").write_text("def scaled(x, by):\n    return by / abs(x)\n")
    status, line = tune("--kernel", path)
    assert status == 1 and "scale does not work for scale 1000 (wrong values" in line
    (tmp_path / "expected.py").write_text("def scaled(x, by):\n    return by * abs(x)\n")
    assert tune("--kernel", path)[0] == 0


@pytest.mark.parametrize("suffix", [".c", ".cl"])
def test_the_compilers_message_has_the_users_file_and_line(kernel_file, tune, tmp_path, request, suffix):
    geometry = {"global_size": "n"} if suffix == ".cl" and request.getfixturevalue("opencl_machine") else {}
    (tmp_path / "long.h").write_text("\n" * 30)
    code = f"""/* two
    lines */
    #if 0
    #include "long.h"
    #endif
    {"__kernel" * bool(geometry)} void scale({"__global" * bool(geometry)} float *y,
               {"__global" * bool(geometry)} const float *x, int n,
               float by)
    {{
        y[0] = missing;
    }}"""
    status, line = tune("--kernel", kernel_file(code, source=f"scale{suffix}", **geometry))
    assert status == 2 and f"{tmp_path / 'scale'}{suffix}:10:16" in line and "missing" in line


def test_errors_elsewhere_name_their_place(kernel_file, tmp_path):
    def message(*arguments, **changes):
        choice = autotune.Picker(device="cpu").choose(autotune.load_kernel(kernel_file(*arguments, **changes)), (1000,))
        with pytest.raises(AutotuneError) as raised:
            choice(X)
        return str(raised.value)

    (tmp_path / "bad.h").write_text("\nint broken = ;\n")
    assert "bad.h:2:" in message('#include "bad.h"\nvoid scale(void);')
    assert "scale.yaml:3:" in message("void scale(float *y, float *x) {}")
    assert "absent" in message("void absent(void); void scale(float *y, float *x, int n, float by) { absent(); }")
    code = "#define TILE 4\nvoid scale(float *y, float *x, int n, float by) {}"
    assert "inside #ifndef TILE" in message(code, parameters="{TILE: [2, 4]}")


def test_a_cache_finds_the_kernel_and_an_edit_makes_it_stale(
    kernel_file, tune, cache, tmp_path, new_process, monkeypatch, cpu_machine
):
    monkeypatch.setattr("autotune.bundles.code.generic_kernels", lambda cpu: [])  # they take long to compile
    monkeypatch.setattr("autotune.bundles.code._X86", [cpu_machine.cpu.instruction_set])

    def choose(file=cache, **options):
        new_process()
        choice = autotune.Picker(file, **options).choose("scale", (1000,))
        np.testing.assert_allclose(choice(X), 2 * X)
        return choice.origin

    def trials(*arguments):
        return json.loads(tune(*arguments, "--json")[1])["trials"]

    path, source, bundle = kernel_file(), tmp_path / "scale.c", tmp_path / "bundle.atc"
    assert trials("--kernel", path) and not trials("--kernel", path)
    source.write_text("// a comment\n\n" + source.read_text().replace(" = ", " = /* another */ "))
    assert choose() == "exact"
    source.write_text(source.read_text().replace("by * x[i]", "x[i] * by"))
    assert choose() == "stale"
    new_process()
    assert trials("--stale") and choose() == "exact"
    shared, left = without_added(Store(cache).read())
    assert left == {"cpu/scale"} and not (shared.records or shared.plans or shared.losses)

    new_process()
    assert run(["cache", "prune", "--cache", str(cache)]) == 0
    new_process()
    assert run(["cache", "export", "--cache", str(cache), "--output", str(bundle)]) == 0
    source.write_text(source.read_text().replace("x[i] * by", "by * x[i] + 0"))
    assert choose(bundle) == "exact"

    path.write_text("source: [")
    with pytest.warns(AutotuneWarning, match="runs as it was when it was tuned"):
        assert choose() == "exact"
    path.unlink(), source.unlink()
    assert choose(shutil.copy(cache, tmp_path / "moved.atc")) == "exact"
    with pytest.raises(InputError, match="unknown operator"):
        choose(binaries=False)


def test_a_kernel_competes_for_a_built_in_operator(kernel_file, tune, cache, new_process):
    code = """void naive(const float *a, const float *b, float *c) {
        for (int i = 0; i < M; i++)
            for (int k = 0; k < K; k++)
                for (int j = 0; j < N; j++) c[i * N + j] += a[i * K + k] * b[k * N + j];
    }"""
    path = kernel_file(code, "naive", arguments="\n  a: in[M, K]\n  b: in[K, N]\n  c: zeroed[M, N]", **MATMUL)
    autotune.load_kernel(path)
    assert autotune.Picker(cache).choose("matmul", (5, 7, 16)).family != "naive"
    assert "does not apply to matmul 5x7x16 post=relu" in tune("--kernel", path, "--shape", "post=relu")[1]
    rows = json.loads(tune("--kernel", path, "--budget", "1", "--json")[1])["families"]
    assert {row["family"] for row in rows if row["ms"]} >= {"naive", "pointwise"}

    new_process()
    pin = ["cache", "pin", "--cache", str(cache), "--op", "matmul", "--shape", "5x7x16", "--family", "naive"]
    assert run(pin) == 0
    shared, _ = without_added(Store(cache).read())
    (document,) = json.loads(json.dumps(list(to_documents(shared))))
    assert Validator({}).checked(Results(**document), Contents()).records and not shared.pins
    new_process()
    a, b = X[:35].reshape(5, 7), X[:112].reshape(7, 16)
    choice = autotune.Picker(cache).choose("matmul", (5, 7, 16))
    assert choice.family == "naive"
    np.testing.assert_allclose(choice(a, b), a @ b, atol=1e-5)

    graph = Graph("with gaps between the product's rows")
    x = graph.input("x", a.shape)
    graph.outputs["y"] = graph.add("concat", graph.add("matmul", x, b), x, axis=1)
    y = autotune.load(graph, cache, "cpu").run({"x": a})["y"]
    np.testing.assert_allclose(y, np.hstack([a @ b, a]), atol=1e-5)


def test_verify_finds_a_missing_constraint(kernel_file, cache, capsys):
    def verify(**changes):
        code = (
            "void scale(float *y, float *x, int n, float by) { for (int i = 0; i < n / 4 * 4; i++) y[i] = by * x[i]; }"
        )
        arguments = ["--kernel", str(kernel_file(code, **changes)), "--cache", str(cache), "--end", "24", "--json"]
        return run(["verify", *arguments]), json.loads(capsys.readouterr().out)

    status, found = verify()
    assert status == 1 and 0 < found["failed"] < 24 and "--kernel" in found["failures"][0]["repeat"]
    status, found = verify(constraints="[n % 4 == 0]")
    assert (status, found["passed"]) == (0, 24)
