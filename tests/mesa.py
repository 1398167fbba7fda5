"""Mesa's OpenCL, unpacked from Debian into one folder: `python tests/mesa.py`. Nothing is installed in the system.

Its compilers for Mali and Adreno are Arm programs. They run under qemu, with a shim in the place of the GPU, so they
build kernels and cannot run them. Its driver for the CPU, llvmpipe, runs them, with half arithmetic.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HOME = Path(os.environ.get("AUTOTUNE_TEST_MESA") or Path(__file__).parents[1] / ".mesa").absolute()
RELEASE = "trixie"
ARCHITECTURES = {"aarch64": "arm64", "x86_64": "amd64"}
GPUS = {
    "mali-g610": ("panfrost", {"PAN_GPU_ID": "a867", "BIFROST_MESA_DEBUG": "shaderdb"}),
    "adreno-660": ("freedreno", {"FD_GPU_ID": "660", "MESA_LOADER_DRIVER_OVERRIDE": "msm"}),
}
_PROGRAM = HOME / "private_memory"
# Debian signs every return address. A core that ignores that is emulated ten times as fast as qemu's default.
_QEMU = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", HOME / "aarch64"]


def _libraries(machine):
    return HOME / machine / f"usr/lib/{machine}-linux-gnu"


def _mirror():
    """The one that this machine's own Debian packages come from."""
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"]
    sources = (line.split() for line in subprocess.check_output(command, text=True).splitlines())
    return next(uri for uri, release, *rest in sources if release.isalpha() and rest == ["main"] and "debian" in uri)


def _unpack(machine):
    with tempfile.TemporaryDirectory(dir=HOME) as name:
        work, architecture = Path(name), ARCHITECTURES[machine]
        for folder in ("lists/partial", "archives/partial", "empty"):
            (work / folder).mkdir(parents=True)
        (work / "status").touch()
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work / "sources.list").write_text(f"deb [signed-by={keys}] {_mirror()} {RELEASE} main\n")
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
            "Debug::NoLocking": 1,
            "Dir::Cache": work,
            "Dir::State::Lists": work / "lists",
            "Dir::State::status": work / "status",
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": work / "empty",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        subprocess.run([*apt, "update"], check=True)
        packages = ["mesa-opencl-icd", "mesa-drm-shim", "ocl-icd-libopencl1"]
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
        for package in (work / "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, work / "root"], check=True)
        (work / "root/lib").symlink_to("usr/lib")
        if machine == platform.machine():  # no emulator redirects its paths, so they become relative to the root
            driver = (work / f"root/usr/lib/{machine}-linux-gnu/libRusticlOpenCL.so.1").resolve()
            driver.write_bytes(re.sub(rb"/usr/lib/(clc/|llvm-)", rb"usr//lib/\1", driver.read_bytes()))
        (work / "root").rename(HOME / machine)


def install():
    HOME.mkdir(parents=True, exist_ok=True)
    for machine in {"aarch64", platform.machine()}:
        if not (HOME / machine).exists():
            _unpack(machine)
    source, loader = Path(__file__).parent / "drivers/private_memory.c", _libraries("aarch64") / "libOpenCL.so.1"
    link = [loader, "-Wl,--allow-shlib-undefined"]
    subprocess.run(["aarch64-linux-gnu-gcc", "-O1", "-Wall", source, *link, "-o", _PROGRAM], check=True)
    for gpu in GPUS:  # each translates its built-in functions once, which takes longer than a dozen kernels
        _compile(gpu, "__kernel void first(__global int *y) { *y = 1; }", "", HOME / gpu)


def is_installed():
    return all((HOME / gpu).exists() for gpu in GPUS) and bool(shutil.which("qemu-aarch64"))


def _environment(machine, driver):
    return {
        "OCL_ICD_VENDORS": str(HOME / machine / "etc/OpenCL/vendors/rusticl.icd"),
        "RUSTICL_ENABLE": driver,
        "RUSTICL_FEATURES": "fp16",
    }


def on_llvmpipe(*command):
    """Runs a program with the libraries of Mesa's Debian, which are newer than this system's may be."""
    root, libraries = HOME / platform.machine(), _libraries(platform.machine())
    loader = [next(libraries.glob("ld-linux-*")), "--library-path", libraries]
    paths = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
    environment = os.environ | _environment(platform.machine(), "llvmpipe") | paths
    return subprocess.run([*loader, *command], cwd=root, env=environment, capture_output=True, text=True, check=False)


class Built(NamedTuple):
    private_bytes: dict
    """Of each kernel. What it spills lies there too."""
    spills: int
    """Of all together, by the Mali compiler's own count."""


def _compile(gpu, source, options, cache):
    (driver, settings), libraries = GPUS[gpu], _libraries("aarch64")
    environment = _environment("aarch64", driver) | settings | {"MESA_SHADER_CACHE_DIR": cache}
    environment |= {"LD_LIBRARY_PATH": libraries, "LD_PRELOAD": libraries / f"lib{driver}_noop_drm_shim.so"}
    variables = ",".join(f"{name}={value}" for name, value in environment.items())
    command = [*_QEMU, "-E", variables, _PROGRAM, "/dev/stdin", options]
    done = subprocess.run(command, cwd=HOME / "aarch64", input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"the compiler for {gpu} has failed: {done.stderr[-2000:]}")
    return done


def build(gpu, kernels):
    """With a cache that has only the built-in functions, since a cached kernel reports no spills."""
    from autotune.backends.backend import unit_source  # installing needs nothing but Python
    from autotune.backends.opencl.backend import OPENCL_OPTIONS

    with tempfile.TemporaryDirectory() as folder:
        done = _compile(gpu, unit_source(kernels), OPENCL_OPTIONS, shutil.copytree(HOME / gpu, Path(folder, "cache")))
    private, spills = dict(map(str.split, done.stdout.splitlines())), re.findall(r"(\d+):\d+ spills", done.stderr)
    assert len(spills) >= len(kernels) or "mali" not in gpu, done.stderr
    return Built({kernel: int(private[kernel.symbol]) for kernel in kernels}, sum(map(int, spills)))


def default_kernels(gpu, models, precision="fp32"):
    """Each with a layer that runs it, and its configuration."""
    from autotune.backends.opencl.stand_ins import machine_like
    from autotune.cache import Contents
    from autotune.models import read_model
    from autotune.planning.model import Model
    from autotune.planning.planner import decide
    from autotune.selection.lookup import Knowledge

    found, machine = {}, machine_like(gpu).in_precision(precision)
    for model in models:
        planned = decide(Model(read_model(model)), machine, "opencl", Knowledge(Contents()))
        for layer, pick, launch in zip(
            planned.network.layers, planned.decisions.picks, planned.plan().launches, strict=True
        ):
            found |= {one.kernel: f"{layer.problem} {pick.family} {pick.config}" for one in (launch, *launch.then)}
    return found


if __name__ == "__main__":
    install()
