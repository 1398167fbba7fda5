"""Builds the zoo's default OpenCL kernels with Mesa's compilers for a Mali-G610 and an Adreno 660. Nothing runs.

python tests/mesa.py
python benchmarks/gpu_compilers.py [MODEL ...] [--like GPU ...] [--family NAME ...] [--precision fp16] [--every N]

It prints, for each family, how many distinct kernels there are and how many use private memory, where spills also go.
It exits with 1 if any does, or fails to build. With `--clean FILE`, a later run builds only what has changed or failed.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from autotune.backends.backend import unit_source
from autotune.backends.device import digest
from autotune.backends.opencl.backend import OPENCL_OPTIONS
from autotune.models.zoo import NETWORKS
from autotune.reports.tables import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import mesa

TOGETHER = 32


def check(gpu: str, arguments: argparse.Namespace) -> bool:
    found = mesa.default_kernels(gpu, arguments.models or NETWORKS, arguments.precision)
    kernels = [kernel for kernel in found if kernel.file.stem in (arguments.family or [kernel.file.stem])]
    chosen = kernels[arguments.first :: arguments.every]
    names = {k: digest(gpu, mesa.RELEASE, OPENCL_OPTIONS, unit_source([k]).replace(k.symbol, "")) for k in chosen}
    clean = set(arguments.clean.read_text().split()) if arguments.clean and arguments.clean.exists() else set()
    new, private, spills = [kernel for kernel in chosen if names[kernel] not in clean], Counter[str](), 0
    for start in range(0, len(new), TOGETHER):
        result = mesa.build(gpu, new[start : start + TOGETHER])
        spills += result.spills
        for kernel, size in result.private_bytes.items():
            if size:
                private[kernel.file.stem] += 1
                print(f"{size} private bytes: {found[kernel]}", flush=True)
            elif arguments.clean and not result.spills:
                with arguments.clean.open("a") as file:
                    print(names[kernel], file=file)
    counts, built = (Counter(kernel.file.stem for kernel in some) for some in (kernels, chosen))
    rows = [[name, count, built[name], private[name]] for name, count in sorted(counts.items())]
    print(table([gpu, "Kernels", "Built", "With private memory"], rows, right=(1, 2, 3)))
    print(f"{len(chosen)} built ({len(new)} now), {private.total()} with private memory, {spills} spills\n", flush=True)
    return not private.total() and not spills


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--like", nargs="+", choices=mesa.GPUS, default=mesa.GPUS)
    parser.add_argument("--family", nargs="+")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument("--every", type=int, default=1, help="Build only each Nth kernel.")
    parser.add_argument("--first", type=int, default=0, help="Begin with this one.")
    parser.add_argument(
        "--clean", type=Path, help="A list of the sources that have passed, which is read and extended."
    )
    given = parser.parse_args()
    if not mesa.is_installed():
        sys.exit("Mesa is not unpacked; install qemu-user and gcc-aarch64-linux-gnu, and run tests/mesa.py")
    sys.exit(not min([check(gpu, given) for gpu in given.like]))
