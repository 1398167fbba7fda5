"""What a kernel's YAML file may say, and the line that each mistake gets."""

import numpy as np
import pytest

import autotune
from autotune.custom.formulas import Formula
from autotune.errors import InputError
from autotune.families import all_families
from autotune.ops import make_problem

ARGUMENTS = "\n  y: out[n]\n  x: in[n]\n  n: int\n  by: float = 2"
ATTACKS = ["__import__('os').mkdir('ran')", "x.__class__", "open('ran', 'w')", "[n for n in (1,)]", "(lambda: 1)()"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": None}, "source is missing"),
        ({"source": "scale.cpp"}, "source: 'scale.cpp' is not a C or OpenCL file"),
        ({"reference": None}, "reference is missing"),
        ({"parameter": "{A: [1]}"}, "unknown key 'parameter'; did you mean 'parameters'?"),
        ({"sizes": "[n]"}, "sizes: it does not map"),
        ({"sizes": "{n: 0}"}, "sizes.n: it is 0"),
        ({"sizes": "{n: 2000000000}"}, "sizes and arguments: shape 2000000000 is past the limit"),
        ({"sizes": "{n: 1, n: 2}"}, "the key 'n' comes twice"),
        ({"sizes": "{n: 1"}, "is not valid YAML"),
        ({"sizes": "&a {n: 1}", "flags": "*a"}, "it has an alias"),
        ({"sizes": "!!python/object/apply:os.mkdir [ran]"}, "is not valid YAML"),
        ({"name": "a b"}, "name: 'a b' is not a name"),
        ({"name": "relu"}, "name: relu is a built-in operator"),
        ({"operator": "matmull", "reference": None}, "operator: unknown operator 'matmull'; did you mean 'matmul'?"),
        ({"operator": "dense", "reference": None}, "operator: dense runs as matmul"),
        ({"operator": "relu", "reference": None}, "arguments.by: name an attribute of relu"),
        ({"function": "scal"}, "function: scale.c has no function 'scal'; name one of scale"),
        ({"arguments": ARGUMENTS.replace("in[n]", "in[m]")}, "arguments.x: unknown name 'm'"),
        ({"arguments": ARGUMENTS.replace("in[n]", "double[n]")}, "arguments.x: a tensor always holds fp32"),
        ({"arguments": ARGUMENTS.replace("in[n]", "out[n]")}, "arguments: it has 2 results"),
        ({"arguments": ARGUMENTS.replace("n: int", "m: int")}, "arguments.m: no size"),
        ({"arguments": ARGUMENTS.replace(" = 2", "")}, "arguments.by: it has no default"),
        ({"parallel": "n"}, "arguments: a `begin`, an `end` and the key `parallel` go together"),
        ({"global_size": "[n]"}, "global_size: it is not for scale.c"),
        ({"source": "scale.cl"}, "global_size is missing"),
        ({"source": "scale.cl", "global_size": "[n / 4]"}, "global_size: bad expression 'n / 4'"),
        ({"source": "scale.cl", "global_size": "n", "local_size": "[1, 1]"}, "local_size: give it as many"),
        ({"source": "scale.cl", "global_size": "n", "arguments": ARGUMENTS + "\n  m: int = 1"}, "has 4 parameters"),
        ({"parameters": "{TILE: []}"}, "parameters.TILE: it needs 1 to 255 values"),
        ({"parameters": "{TILE: [1, 2]}"}, "parameters.TILE: nothing uses it"),
        ({"parameters": '{TILE: ["1\\n#include <x>"]}'}, "parameters.TILE: '1\\n#include <x>' is not a number"),
        ({"parameters": "{TILE: [1]}", "constraints": "[tile > 1]"}, "unknown name 'tile'; did you mean 'TILE'?"),
        ({"parameters": "{HOW: [a]}", "constraints": "[HOW * 99999999999]"}, "constraints: 'HOW * 99999999999' is not"),
        ({"constraints": "[n > 1000]"}, "no configuration of scale is valid for scale 1000"),
        ({"reference": "by * z"}, "reference: unknown name 'z'"),
        ({"reference": "sum(x)"}, "the reference of scale returned the shape scalar, not 1000"),
        ({"reference": "x @ by"}, "the reference of scale raised ValueError"),
        ({"reference": "log(-x * x)"}, "the reference of scale has no finite value"),
        ({"reference": "missing.py:f"}, "reference: cannot read"),
        ({"ranges": "{x: [2, 1]}"}, "ranges.x: [2, 1] is not a range"),
        ({"error_factor": "0"}, "error_factor: it is 0"),
        *(({"reference": f'"{text}"'}, "reference: ") for text in ATTACKS),
        *(({"constraints": f'["{text}"]'}, "constraints: bad constraint") for text in ATTACKS),
    ],
)
def test_a_mistake_gets_one_line(kernel_file, tune, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    status, line = tune("--kernel", kernel_file(**changes), "--device", "cpu")
    assert status == 2 and message in line and not (tmp_path / "ran").exists()


def test_other_files_are_refused(tune, tmp_path):
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "plain.py").write_text("x = 1")
    (tmp_path / "broken.py").write_text("\n1 / 0")
    causes = {"empty.yaml": "has no keys", "no.yaml": "cannot read", "a.c": "give the YAML file", "": "is not a file"}
    causes |= {"plain.py": "registers no implementation", "broken.py": "division by zero at broken.py:2"}
    for name, cause in causes.items():
        status, line = tune("--kernel", tmp_path / name)
        assert status == 2 and cause in line


def test_the_space_leaves_out_what_the_device_would_refuse(kernel_file, opencl_machine):
    device = opencl_machine.beside
    path = kernel_file(
        source="scale.cl",
        global_size="[ceil_div(n, max(PER, 1))]",
        local_size="[GROUP]",
        parameters=f"{{GROUP: [0, 4, {2 * device.max_group}], PER: [1, 2, 3]}}",
        constraints="[PER not in (2, 5), -PER < 0]",
    )
    problem, family = make_problem(autotune.load_kernel(path), "10"), all_families()["opencl/scale"]
    points = family.points(problem, device)
    assert [points.config(i) for i in range(len(points))] == [{"GROUP": 4, "PER": 1}, {"GROUP": 4, "PER": 3}]
    assert not family.pick(problem, device, {"GROUP": 8, "PER": 1})


def test_a_shape_is_the_sizes_or_the_operands():
    autotune.operator("slide", "(n + k - 1),(k)->(n)")(lambda x, w: np.correlate(x, w))
    autotune.operator("outer", "(m),(n)->(m,n)")(np.outer)
    assert make_problem("slide", (8, 3)).operands == ((10,), (3,))
    assert make_problem("outer", [(4,), (5,)]).text == "outer 4x5"
    with pytest.raises(InputError, match="takes the shape m x n"):
        make_problem("outer", (4,))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("np.exp(x - x.max(axis=-1, keepdims=True))", lambda x: np.exp(x - x.max(axis=-1, keepdims=True))),
        ("x[1:, ::2].T @ x[:-1, None, 0] ** 2", lambda x: x[1:, ::2].T @ x[:-1, None, 0] ** 2),
        ("where((x > 0) & (x < 1), -x, n / 2)", lambda x: np.where((x > 0) & (x < 1), -x, 2)),
        ("einsum('ij,kj->ik', x, x).reshape(n - 1, 3)", lambda x: x @ x.T),
    ],
)
def test_a_formula_means_what_numpy_does(text, expected):
    x = np.random.default_rng(0).standard_normal((3, 4))
    np.testing.assert_allclose(Formula.checked(text, ["x"], ["n"])([x], {}, {"n": 4}), expected(x))
