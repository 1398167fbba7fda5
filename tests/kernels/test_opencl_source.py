"""The text that a driver gets: it means what the kernel's files mean, it is short, and it draws no warning."""

import random
import re
import subprocess

import pytest
from contract import OPERATOR_PROBLEMS, PROBLEMS, TYPED_PROBLEMS, a_few, draw_cases, failures
from libraries import require
from marks import slow

from autotune.backends.backend import unit_source
from autotune.backends.kernel import Kernel, Parameter
from autotune.backends.opencl import backend
from autotune.backends.opencl.source.expressions import Folder
from autotune.backends.opencl.source.tokens import nested, tokens_of
from autotune.backends.opencl.source.unit import reached_definitions
from autotune.backends.opencl.stand_ins import STAND_INS, machine_like
from autotune.cache import Contents
from autotune.families import all_families
from autotune.models import read_model
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

FAMILIES = [family for family in all_families().values() if family.backend == "opencl"]
ENTRY = backend.BACKEND.entry
UNROLLED = '_Pragma("unroll") for (int i = 0; i < 4; i++) '


def own_kernel(folder):
    constants = ("HELPER", "static"), ("ON", "1"), ("OFF", "0")
    return Kernel("opencl", folder / "own.cl", constants, (Parameter("y", "out"),))


def written(tmp_path, body, before=""):
    (tmp_path / "own.cl").write_text(f"{before}\nHELPER void run(ARGUMENTS) {{ {body} }}\n")
    return " ".join(unit_source([own_kernel(tmp_path)]).partition("__kernel")[0].split())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (OFF) y[0] = 1; else if (ON && y[1] > 0) y[2] = 3;", "if (y[1] > 0) y[2] = 3;"),
        ("if (y[0]) if (OFF) y[1] = 1; else y[1] = 2;", "if (y[0]) y[1] = 2;"),
        ("if (y[0]) if (ON) { if (y[1]) y[1] = 1; } else y[3] = 0; else y[1] = 2;", "{ if (y[1]) y[1] = 1; } else"),
        ("if (y[0]) if (ON) if (y[1]) y[1] = 1; else ; else ; else y[1] = 2;", "{ if (y[1]) y[1] = 1; } else"),
        ("int a = 1, b = a, c = 2; y[c] = OFF ? b : 0;", "{ int c = 2; y[c] = 0; }"),
        ("int a = atomic_inc(y);", "int a = atomic_inc(y); (void)a;"),
        ("y[-7 / 2] = (float)-7 % 2 - -(-y[0]);", "y[-3] = (float)-7 % 2 - -(-y[0]);"),
        (
            "y[0] = 1.5e+3f * (0x1p-2f + 010) + 1u * (ON && (int)y[1]);",
            "1.5e+3f * (0x1p-2f + 010) + 1u * ((int)y[1] != 0)",
        ),
        ("y[0] = y[1] / (sizeof(float) * 4) + 65536 * 65536;", "y[1] / (sizeof(float) * 4) + 65536 * 65536;"),
        ("y[0] = (float4)(((int *)y)[1]) + (float2)(1, 2);", "(float4)(((int *)y)[1]) + (float2)(1, 2);"),
        ("float a[2]; a[0] = f(a, sizeof(a));", "float a[2]; a[zeroth] = f(&a[zeroth], sizeof(a));"),
        (
            UNROLLED + "y[i] = f(i / 2u, y[i + 1].i);",
            "(ptrdiff_t i = 0; i < 4; i++) y[i] = f((int)i / 2u, y[(int)i + 1].i);",
        ),
        (UNROLLED + "{ y[i] = 0; i += 1; }", "(int i = 0; i < 4; i++) { y[i] = 0; i += 1; }"),
        (UNROLLED + "for (int i = 0; i < 2; i++) y[i] = 0;", "(int i = 0; i < 4; i++) for (int i = 0;"),
        ("y[0] = f(y) && OFF;", "f(y) && 0;"),
        ("do { y[0] = CALL(SUM, 1, (2, 3)); } while (OFF);", "do { y[0] = 1 + (2, 3); } while (0);"),
        ("y[0] = JOINED(ON, ON) + JOINED(O, N); // ON", "y[0] = ONON + 1; }"),
    ],
)
def test_what_constants_decide(tmp_path, body, expected):
    macros = "#define SUM(a, b) a + b\n#define CALL(f, ...) f(__VA_ARGS__)\n#define JOINED(a, b) a##b"
    assert expected in written(tmp_path, body + "\n", macros)


@pytest.mark.parametrize(
    "before", ["#include <own.h>", "#define y y", "int f(int a) { switch (a) { default: return 1; } }"]
)
def test_what_cannot_be_read_is_left_to_the_driver(tmp_path, before):
    assert "y[0] = f(ON);" in written(tmp_path, "y[0] = f(ON);", before)


def test_what_only_the_driver_knows_is_written_both_ways(tmp_path):
    before = "#if OFF && defined(cl_a)\n#elif ON && defined cl_b\n#define N 1\n#else\n#define N 2\n#endif"
    written(tmp_path, "y[0] = N;", before)
    source = unit_source([own_kernel(tmp_path)])
    assert re.fullmatch(r"(?s).*#if defined\(cl_b\).*= 1;.*__kernel.*#else.*= 2;.*__kernel.*#endif\s*", source)
    assert "cl_a" not in source and len(set(re.findall(r"__kernel void (\w+)", source))) == 1


def test_expressions_keep_their_values(tmp_path):
    """By the compiler's account, with letters for the numbers that the folder may not see."""
    generator = random.Random(0)

    def drawn(depth):
        if not depth:
            return generator.choice(["0", "1", "1", "2", "7", "a", "b"])
        a, b, c = (drawn(generator.randrange(depth)) for _ in range(3))
        sign = generator.choice(["+", "-", "*", "<", "<=", "==", "!=", "&&", "||", "&", "|", "^"])
        forms = [f"{a} {sign} {b}", f"({a} {sign} {b})", f"({a} ? {b} : {c})", f"- {a}", f"!{a}", f"({a}) / (0 - 3)"]
        return generator.choice([*forms, f"({a}) % 3", f"(int)({a})"])

    texts = [drawn(5) for _ in range(2000)]
    folded = [Folder().expression(nested(tokens_of(text))).text for text in texts]
    assert sum(map(len, folded)) < 0.7 * sum(map(len, texts))
    checks = "".join(f'_Static_assert(({a}) == ({b}), "");\n' for a, b in zip(texts, folded, strict=True))
    for letters in ("enum { a = -5, b = 3 };", "enum { a = 2, b = 0 };"):
        subprocess.run(["cc", "-x", "c", "-fsyntax-only", "-w", "-"], input=letters + checks, text=True, check=True)


def drawn_kernels(most):
    problems, gpu = PROBLEMS + OPERATOR_PROBLEMS + TYPED_PROBLEMS, STAND_INS["intel-iris-xe"]
    cases = (
        case
        for device in (gpu, gpu.in_precision("fp16"))
        for family in FAMILIES
        for case in draw_cases(family, device, a_few(family, problems, most), 1, len(device.precision) + most)
    )
    return list(dict.fromkeys(one.kernel for _, _, launch in cases for one in (launch, *launch.then)))


@pytest.mark.parametrize("most", [1, slow(3)])
def test_every_family_is_specialised_and_draws_no_warning(most):
    require("clang")
    kernels = drawn_kernels(most)
    assert [kernel.symbol for kernel in kernels if not reached_definitions(kernel, ENTRY)] == []
    command = ["clang", "-x", "cl", "-Wall", "-S", "-emit-llvm", "-o", "-", "-"]
    assert subprocess.run(command, input=unit_source(kernels), capture_output=True, text=True, check=False).stderr == ""


@pytest.mark.slow
def test_the_driver_has_no_warning(opencl_machine, cache, monkeypatch):
    assert "-w" not in backend.OPENCL_OPTIONS.split()
    monkeypatch.setattr(backend, "OPENCL_OPTIONS", f"{backend.OPENCL_OPTIONS} -Werror")
    families = [family for family in FAMILIES if family.name in ("pointwise", "depthwise", "layer_norm")]
    cases = [case for f in families for case in draw_cases(f, opencl_machine.beside, a_few(f, PROBLEMS, 2), 1, 9)]
    assert failures(opencl_machine, cases, cache) == []


def test_a_models_kernels_are_short_together_and_apart():
    planned = decide(Model(read_model("espnetv2")), machine_like("mali-g610"), "opencl", Knowledge(Contents()))
    kernels = list(dict.fromkeys(planned.plan().kernels))
    together, apart = unit_source(kernels), [unit_source([kernel]) for kernel in kernels]
    assert len(together) < 0.9 * sum(map(len, apart)) < 4000 * len(kernels)
    assert len(re.findall(r"\bvec vmax\(", together)) == 1
