"""Builds the zoo's default OpenCL kernels with Mesa's compilers for a Mali-G610 and an Adreno 660. Nothing runs.

python tests/mesa.py
python benchmarks/gpu_compilers.py [MODEL ...] [--like GPU ...] [--family NAME ...] [--precision fp16] [--every N]

It prints, for each family, how many distinct kernels there are and how many use private memory, where spills also go.
It exits with 1 if any does, or fails to build.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from autotune.models.zoo import NETWORKS
from autotune.reports.tables import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import mesa

TOGETHER = 12


def check(gpu: str, arguments: argparse.Namespace) -> bool:
    found = mesa.default_kernels(gpu, arguments.models or NETWORKS, arguments.precision)
    kernels = [kernel for kernel in found if kernel.file.stem in (arguments.family or [kernel.file.stem])]
    built, private, spills = Counter[str](), Counter[str](), 0
    chosen = kernels[arguments.first :: arguments.every]
    for start in range(0, len(chosen), TOGETHER):
        result = mesa.build(gpu, chosen[start : start + TOGETHER])
        spills += result.spills
        for kernel, size in result.private_bytes.items():
            built[kernel.file.stem] += 1
            private[kernel.file.stem] += size > 0
            if size:
                print(f"{size} private bytes: {found[kernel]}", flush=True)
    counts = Counter(kernel.file.stem for kernel in kernels)
    rows = [[name, count, built[name], private[name]] for name, count in sorted(counts.items())]
    print(table([gpu, "Kernels", "Built", "With private memory"], rows, right=(1, 2, 3)))
    print(f"{built.total()} built, {private.total()} with private memory, {spills} spills\n", flush=True)
    return not private.total() and not spills


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--like", nargs="+", choices=mesa.GPUS, default=mesa.GPUS)
    parser.add_argument("--family", nargs="+")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument("--every", type=int, default=1, help="Build only each Nth kernel.")
    parser.add_argument("--first", type=int, default=0, help="Begin with this one.")
    given = parser.parse_args()
    if not mesa.is_installed():
        sys.exit("Mesa is not unpacked; install qemu-user and gcc-aarch64-linux-gnu, and run tests/mesa.py")
    sys.exit(not min([check(gpu, given) for gpu in given.like]))
