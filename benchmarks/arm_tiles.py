"""The inner loops of the default NEON kernels, as llvm-mca's models of three Arm cores run them. It needs no Arm core.

    python benchmarks/arm_tiles.py [MODEL or PROBLEM ...] [--compilers gcc,clang,zig] [--features dotprod]

Of a model's layers that multiply, the heaviest of each family and tile is built. Its inner loop is the innermost one
with the most multiplications, and the last columns give how many of them start in each cycle. A real Cortex-A53 or A55
can start one of 128 bits, and an A76 two. llvm-mca's A55 can start two, and its A76, which is its A57, one.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from autotune.backends.backend import unit_source
from autotune.backends.cpu.compiler import compile_source, kernel_flags, require_cross_compiler
from autotune.backends.cpu.device import CpuDevice
from autotune.families import Pick, default_pick
from autotune.graph.layers import Layer, lone_layer
from autotune.models import read_model
from autotune.ops.catalogue import parse_problem
from autotune.planning.model import Model
from autotune.reports.tables import table

TARGET = "aarch64-linux-gnu"
CORES = ("cortex-a55", "cortex-a53", "cortex-a76")
MODELS = ("espnetv2", "mobilenet_v2", "shufflenet_v2", "resnet18", "densenet121", "crnn")
LEAST_SHARE = 0.01  # of a model's operations
_MULTIPLIES = re.compile(r"(f?ml[as]|[su]mlal2?|[su]dot|\.inst)\s")
_SPILL = re.compile(r"(ld|st)\w*\s+\{?\s*[qdsv]\d+.*\[(sp\b|x29, #-)")


def compiler_named(name: str) -> list[str]:
    if name == "zig":
        return require_cross_compiler(TARGET)
    return [f"{TARGET}-gcc"] if name == "gcc" else [name, f"--target={TARGET}"]


def inner_loops(assembly: str) -> Iterator[list[str]]:
    """The instructions from a label to a branch back to it, if they multiply, and hold no jump or other such loop."""
    code: list[str] = []
    labels: dict[str, int] = {}
    for line in (line.partition("//")[0].strip() for line in assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
        elif line and (line[0] not in ".#" or line.startswith(".inst")):
            code.append(line)
            is_back = (target := line.split()[-1]) in labels and line.startswith(("b", "cb", "tb"))
            loop = code[labels[target] :] if is_back else []
            if multiplications(loop) and not any(own.split()[0] == "b" for own in loop[:-1]):
                yield loop
                labels.clear()


def multiplications(loop: list[str]) -> int:
    return sum(bool(_MULTIPLIES.match(line)) for line in loop)


def spills(loop: list[str]) -> int:
    return sum(bool(_SPILL.match(line)) for line in loop)


def inner_loop(pick: Pick, layer: Layer, cpu: CpuDevice, compiler: list[str]) -> list[str]:
    source = unit_source([pick.launch(layer, cpu).kernel])
    assembly = compile_source(source, [*compiler, "-fPIC", "-S"], kernel_flags("neon"), 120).decode()
    return max(inner_loops(assembly), key=multiplications, default=[])


def cycles(loop: list[str], core: str) -> float | None:
    """None for a loop with instructions that the kernel gives by their encodings."""
    if any(line.startswith(".inst") for line in loop):
        return None
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100", "--all-views=0", "--summary-view"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def layers_of(subject: str) -> list[Layer]:
    if " " in subject:
        return [lone_layer(parse_problem(subject))]
    graph = read_model(subject)
    layers = Model(graph).network().layers
    return [layer for layer in layers if layer.problem.weights and layer.problem.flops >= LEAST_SHARE * graph.flops]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("subjects", nargs="*", default=MODELS)
    parser.add_argument("--compilers", default="gcc,clang,zig")
    parser.add_argument("--features", default="", help="optional instructions, such as dotprod,i8mm")
    given = parser.parse_args()
    cpu = replace(CpuDevice.baseline("neon", features=tuple(given.features.split(","))), target=TARGET)
    heaviest: dict[tuple[str, str], tuple[Pick, Layer]] = {}
    layers = [layer for subject in given.subjects for layer in layers_of(subject)]
    for layer in sorted(layers, key=lambda layer: layer.problem.flops):
        pick = default_pick(layer.problem, cpu)
        tile = "×".join(str(pick.config[name]) for name in ("mr", "nv") if name in pick.config)
        heaviest[pick.family.name, tile] = pick, layer
    rows = []
    for (family, tile), (pick, layer) in sorted(heaviest.items()):
        for name in given.compilers.split(","):
            loop = inner_loop(pick, layer, cpu, compiler_named(name))
            count = multiplications(loop)
            rates = [f"{count / taken:.2f}" if count and (taken := cycles(loop, core)) else "" for core in CORES]
            rows.append([family, tile, name, count, len(loop) - count, spills(loop), *rates, layer.problem.text[:60]])
    print(table(["Family", "Tile", "Compiler", "Multiplies", "Others", "Spills", *CORES, "Layer"], rows, range(3, 9)))


if __name__ == "__main__":
    main()
