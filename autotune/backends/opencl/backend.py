"""OpenCL behind the backend protocol: the driver builds kernels from source, and the C runtime queues them."""

import ctypes
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from autotune.backends.backend import Backend, Code, Probes, unit_source
from autotune.backends.device import digest
from autotune.backends.kernel import EntryPoint, Kernel, Parameter
from autotune.backends.opencl.device import GPU_DRIVER_HELP, OPENCL, OpenclDevice
from autotune.backends.opencl.discovery import find_opencl
from autotune.errors import InputError, NoDeviceError
from autotune.native.engine import Engine, Queue
from autotune.paths import DATA

OPENCL_OPTIONS = "-cl-std=CL1.2 -cl-mad-enable -cl-denorms-are-zero"
_PROBES = DATA / "kernels" / "probes"
_READS, _SUMS, _STEPS, _GROUP = 4, 12, 512, 64


def build_options(code: Code, device: OpenclDevice) -> str:
    """Khronos's subgroups need a later language than the rest, so only a unit that uses them is built in that."""
    uses_subgroups = b"sub_group_" in (code.encode() if isinstance(code, str) else code)
    if device.subgroups and uses_subgroups and (version := re.match(r"OpenCL ([23])\.", device.version)):
        return f"{OPENCL_OPTIONS.replace('CL1.2', f'CL{version[1]}.0')} -cl-uniform-work-group-size"
    return OPENCL_OPTIONS


class OpenclBackend(Backend[OpenclDevice]):
    name, title, device_type, suffix = OPENCL, "OpenCL", OpenclDevice, ".cl"
    device_help = "an OpenCL device; use --device opencl"
    is_native = builds_on_device = True
    trial_seconds, least_trial_seconds = 0.6, 0.15
    borrowed_worth = 0.3  # its estimates know too little of a GPU to overrule much
    precisions = ("fp32", "fp16")
    typical_facts = {"max_group": 256, "max_side": 256, "max_depth": 64, "local_floats": 8192}
    flush_periods = (0, 4, 16)

    def devices(self) -> Iterator[OpenclDevice]:
        return find_opencl()

    def find(self, name: str, index: str | None, host: Any) -> OpenclDevice:
        count = 0
        for count, device in enumerate(self.devices(), start=1):
            if index is None or (index.isdecimal() and int(index) == count - 1):
                return device
        if not count:
            raise NoDeviceError(f"no OpenCL device was found; for a GPU, {GPU_DRIVER_HELP}, or use --device cpu")
        raise InputError(
            f"there is no device 'opencl:{index}'; `autotune devices` lists opencl:0 to opencl:{count - 1}"
        )

    def entry(self, kernel: Kernel) -> EntryPoint:
        """Its arguments are the memory objects, then an offset into each, then the launch's integers."""
        declarations, forwarded, passed, memory, offsets = [], [], [], [], []
        for p in kernel.parameters:
            offsets.append(f"int {p.name}_offset")
            if p.kind == "image":
                memory.append(f"__read_only image1d_buffer_t {p.name}")
                declarations += [memory[-1], offsets[-1]]
                forwarded += [p.name, f"{p.name}_offset"]
                passed += forwarded[-2:]
            elif p.kind == "plane":
                memory.append(f"__read_only image2d_t {p.name}")
                for names, name in ((declarations, memory[-1]), (forwarded, p.name), (passed, p.name)):
                    names.append(name)
            else:
                memory.append(f"__global {'const ' * (p.kind == 'in')}{p.dtype.opencl} *restrict {p.name}")
                declarations.append(memory[-1].replace("restrict", ""))  # Oclgrind cannot run an inlined `restrict`
                forwarded.append(p.name)
                passed.append(f"{p.name} + {p.name}_offset")
        sizes = [f"size{index}" for index in range(len(kernel.integers))]
        integers = [f"int {name}" for name in sizes]
        local = ["scratch"] if kernel.local_floats else []
        body = f"__local float scratch[{kernel.local_floats}] __attribute__((aligned(64))); " if local else ""
        return EntryPoint(
            declarations + integers + ["__local float *scratch"] * len(local),
            forwarded + sizes + local,
            sizes,
            f"__kernel void {kernel.symbol}({', '.join(memory + offsets + integers)}) "
            f"{{ {body}run({', '.join(passed + sizes + local)}); }}",
        )

    def source(self, kernels: Iterable[Kernel]) -> str:
        from autotune.backends.opencl.source.unit import specialised_unit  # which stored binaries do not need

        return specialised_unit(kernels, self.entry)

    def options(self, kernel: Kernel, device: OpenclDevice) -> tuple[str, ...]:
        return tuple(build_options(self.source([kernel]), device).split())

    def compile(self, kernels: Sequence[Kernel], device: OpenclDevice) -> str:
        return unit_source(kernels)

    def load(self, engine: Engine, device: OpenclDevice, code: Code, symbols: Sequence[str]) -> None:
        queue, data = self.queue(engine, device), code.encode() if isinstance(code, str) else code
        program = engine.native.cl_build(
            queue.handle, data, len(data), data is code, build_options(code, device).encode()
        )
        queue.programs |= dict.fromkeys(symbols, program)

    def loaded(self, engine: Engine, device: OpenclDevice) -> Collection[str]:
        return self.queue(engine, device).programs

    def binary(self, engine: Engine, device: OpenclDevice, symbol: str) -> bytes:
        queue = self.queue(engine, device)
        for name in (name for name, program in queue.programs.items() if program == queue.programs[symbol]):
            self.group_limit(engine, device, name)  # which makes a lazy driver compile it
        binary = ctypes.create_string_buffer(engine.native.cl_binary(queue.handle, queue.programs[symbol], None))
        engine.native.cl_binary(queue.handle, queue.programs[symbol], binary)
        return binary.raw

    def group_limit(self, engine: Engine, device: OpenclDevice, symbol: str) -> int | None:
        queue, compile_kernel = self.queue(engine, device), getattr(engine.native, "cl_compile_kernel", None)
        return compile_kernel(queue.handle, queue.programs[symbol], symbol.encode()) if compile_kernel else None

    def compiles_at_launch(self, device: OpenclDevice) -> bool:
        return device.is_cpu  # PoCL

    def queue(self, engine: Engine, device: OpenclDevice) -> Queue:
        return engine.queue(
            device.on_cores(""), lambda: engine.native.cl_open(device.library.encode(), *device.position)
        )

    def target(self, device: OpenclDevice) -> str:
        return digest(device.key, OPENCL_OPTIONS)

    def idle_kernel(self) -> Kernel:
        return Kernel(OPENCL, DATA / "kernels/opencl/idle.cl", (("LANES", "4"),), (Parameter("y", "out"),))

    def probes(self, device: OpenclDevice) -> Probes:
        lanes, group = min(max(device.lanes, 4), 16), min(_GROUP, device.max_group)
        constants = ("LANES", str(lanes)), ("READS", str(_READS)), ("SUMS", str(_SUMS)), ("STEPS", str(_STEPS))
        read, peak = (Kernel(OPENCL, _PROBES / f, constants, (Parameter("y", "out"),)) for f in ("read.cl", "peak.cl"))
        items = device.compute_units * group * (16 if device.is_cpu else 256)
        return Probes(read, 4 * lanes * _READS, peak, items, 2 * _SUMS * _STEPS * lanes * items, group)


BACKEND = OpenclBackend()
