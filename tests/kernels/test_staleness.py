"""Which measurements an edit makes stale. The edits are made in a copy of the package, which a new process imports."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import driver_digest
from autotune.backends.kernel import FIRST_RELEASE
from autotune.backends.opencl.device import OpenclDevice
from autotune.backends.torch.device import TorchDevice
from autotune.families import find_family
from autotune.families.catalogue import lowest_estimate
from autotune.families.fingerprint import source_of, staleness
from autotune.ops.catalogue import parse_problem
from autotune.paths import DATA

AVX2 = CpuDevice("any", "", "avx2", 32 << 10, 1 << 20, 2, driver="cc 1", target="x86_64-linux-gnu")
NEON = replace(AVX2, instruction_set="neon", target="aarch64-linux-gnu")
GPU = OpenclDevice("any", "", "OpenCL 3.0", "GPU", 8, 256, (256,) * 3, 32 << 10, 4, 0, "1")
TORCH = TorchDevice("any", "CPU", "cpu", False, 2, "2")
CONVOLUTION = "conv2d 1x32x14x14 out_channels=32 kernel=3 padding=1"
SPGEMM = "spgemm 64x64x64 nnz=256"
CASES = {
    "matmul": ("matmul 16x32x48", "pointwise", AVX2, {}),
    "relu": ("matmul 16x32x48 post=relu", "pointwise", AVX2, {}),
    "neon relu": ("matmul 16x32x48 post=relu", "pointwise", NEON, {}),
    "tanh": ("matmul 16x32x48 post=tanh", "pointwise", AVX2, {}),
    "winograd": (CONVOLUTION, "winograd", AVX2, {}),
    "average": ("avg_pool2d 1x32x8x8 kernel=2", "pool", AVX2, {}),
    "hash": (SPGEMM, "spgemm", AVX2, {"accumulator": "hash"}),
    "merge": (SPGEMM, "spgemm", AVX2, {"accumulator": "merge"}),
    "scipy": (SPGEMM, "scipy", AVX2, {}),
    "gpu tanh": ("matmul 16x32x48 post=tanh", "pointwise", GPU, {}),
    "gpu fp16": ("matmul 16x32x48", "pointwise", replace(GPU, precision="fp16"), {}),
    "torch": (CONVOLUTION, "library", TORCH, {}),
    "torch dist": ("dist 64", "library", TORCH, {}),
}
PRODUCTS = {"matmul", "relu", "neon relu", "tanh", "gpu tanh", "gpu fp16"}
REWRITTEN = {"neon relu", "gpu tanh", "gpu fp16", "torch", "torch dist"}
"""Since the first release, whose records of them are rightly stale."""


def measured():
    """Each case's configuration and source."""
    found = {}
    for name, (text, family, device, wanted) in CASES.items():
        problem, family = parse_problem(text), find_family(f"{device.backend}/{family}")
        pick = family.pick(problem, device, lowest_estimate(family, problem, device)[1].config | wanted)
        found[name] = pick.config, source_of(pick, problem.text, device)
    return found


def stale(records):
    found = []
    for name, (config, source) in records.items():
        text, family, device, _ = CASES[name]
        if staleness(source, find_family(f"{device.backend}/{family}"), config, parse_problem(text).text, device):
            found.append(name)
    return found


def as_released(records):
    digests = json.loads(FIRST_RELEASE.read_bytes())["families"]
    sources = {name: f"{digests[f'{d.backend}/{f}']}/{driver_digest(d.driver)}" for name, (_, f, d, _) in CASES.items()}
    return {name: (config, sources[name]) for name, (config, _) in records.items()}


@pytest.fixture(scope="module")
def records():
    pytest.importorskip("scipy")
    return measured()


@pytest.fixture
def tree(tmp_path):
    for folder in ("autotune", "kernels", "search_spaces", "cache"):
        shutil.copytree(DATA / folder, tmp_path / folder)
    return tmp_path


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(encoding="utf-8"), flags=re.DOTALL)
    assert count, f"{file} no longer has {pattern}"
    file.write_text(text, encoding="utf-8")


def run_in(tree, *arguments):
    environment = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=tree, env=environment, text=True)


def stale_in(tree, records):
    """Of today's records, and of the first release's."""
    return [set(names) for names in json.loads(run_in(tree, __file__, json.dumps([records, as_released(records)])))]


def edit_nothing_that_runs(tree):
    for file in (path for path in (tree / "kernels").glob("*/*") if path.suffix in (".c", ".cl", ".h")):
        text = file.read_text(encoding="utf-8").replace(" = ", "\t=  ").replace(") {\n", ")\n{ // a remark\n\n")
        file.write_text(f"/* A remark. */\n{text}#define UNUSED_MACRO(x) (x)\n", encoding="utf-8")
    edit(tree / "kernels/common/activations.h", r"\Z", "HELPER vec op_unused(vec x) { return vsin(x) * MR; }\n")
    edit(tree / "kernels/common/activations.h", r"(op_mish\(vec x\)\s*\{)", r"\1 x = x + 1.0f;")
    edit(tree / "kernels/cpu/spmm.c", r"(void run\(.*?\{)", r"\1 pieces += 0;")
    edit(tree / "kernels/cpu/tile.h", r"\Z", "#if LANES == 5\nint never;\n#endif\n")
    for file in (*(tree / "autotune/families").rglob("*.py"), tree / "autotune/backends/torch/operators.py"):
        edit(file, r"\Z", "\n\n# A remark.\ndef unused():\n    return 1\n")
    edit(tree / "autotune/families/common/products.py", r'(def pack_panels\(.*?""")', r"\1Other words. ")


def test_an_edit_to_nothing_that_runs_leaves_all_fresh(tree, records):
    edit_nothing_that_runs(tree)
    assert stale_in(tree, records) == [set(), REWRITTEN]


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "expected"),
    [
        ("kernels/common/activations.h", r"(op_tanh\(vec x\) \{)", r"\1 x = -x;", {"tanh", "gpu tanh"}),
        ("kernels/cpu/vector.h", r'(__aarch64__\)\n#define BINARY.*?)"=w"', r'\1"=&w"', {"neon relu"}),
        ("kernels/cpu/spgemm.c", "2654435769u", "40503u", {"hash"}),
        ("kernels/opencl/halves.h", r"(void store_half\w*\(.*?\{)", r"\1 value = -value;", {"gpu fp16"}),
        ("autotune/families/common/products.py", "packed = np.zeros", "packed = np.ones", {*PRODUCTS, "winograd"}),
        ("autotune/families/common/toom_cook.py", r"(def transforms\(.*?:\n)", r"\1    assert 1\n", {"winograd"}),
        ("autotune/backends/torch/operators.py", r"\(x - y\)\.abs_", "(y - x).abs_", {"torch dist"}),
        ("autotune/ops/operators/sparse.py", r"alpha \* a\) @", "a * alpha) @", {"scipy"}),
    ],
)
def test_an_edit_makes_stale_just_what_reaches_it(tree, records, file, pattern, replacement, expected):
    edit(tree / file, pattern, replacement)
    assert stale_in(tree, records) == [expected, expected | REWRITTEN]


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "expected"),
    [
        ("families/spec.py", r'("START\(p, c, n\)", )(\w+)', r'\1f"({\2})"', PRODUCTS - {"gpu tanh", "gpu fp16"}),
        ("families/spec.py", r'f"op_\{', 'f"+op_{', PRODUCTS - {"matmul", "gpu fp16"}),
        ("families/cpu/sparse.py", '"hash": 8', '"hash": 16', {"hash"}),
    ],
)
def test_generated_macros_and_geometry_count(tree, records, file, pattern, replacement, expected):
    edit(tree / "autotune" / file, pattern, replacement)
    assert stale_in(tree, records)[0] == expected


def test_another_driver_or_an_unknown_source_is_stale(records):
    (text, name, device, _), (config, source) = CASES["matmul"], records["matmul"]
    family = find_family(f"cpu/{name}")
    assert staleness(source, family, config, text, replace(device, driver="cc 2")) == "the compiler has changed to cc 2"
    for other in ("-", f"00000000/{driver_digest(device.driver)}"):
        assert staleness(other, family, config, text, device) == "the kernel's source has changed"
    assert staleness(f"0{source}", family, config, text, device) == ""
    assert staleness(f"0{source}", family, config, "no such problem", device) == "the kernel's source has changed"


def test_the_shipped_tunings_are_of_these_kernels():
    """It also holds the fingerprints equal across versions of Python. See "Shipped tunings" in docs/cache.md."""
    from kernels.carry_over import SHIPPED, read, winners

    changed = [
        f"{pick.family.key} for {key.problem}"
        for path in SHIPPED
        for key, record, pick, device in winners(read(path))
        if staleness(record.source, pick.family, record.config, key.problem, replace(device, driver=""))
    ]
    assert not changed, "tune these again, or if their speed is the same, run tests/kernels/carry_over.py"


if __name__ == "__main__":
    assert Path.cwd() == DATA
    print(json.dumps([stale(records) for records in json.loads(sys.argv[1])]))
