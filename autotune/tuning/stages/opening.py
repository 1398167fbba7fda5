"""The first contact with a machine, before any layer is measured on it."""

from autotune.backends.device import OPENCL, TORCH
from autotune.cache import TransferCosts
from autotune.errors import InputError
from autotune.planning.plan import Planned
from autotune.tuning.measure import probes
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.measurer import COMPILE_SECONDS, Measurer
from autotune.tuning.measure.worker import WorkerError
from autotune.tuning.request import Request


def probe_machine(measurer: Measurer, request: Request, untuned: Planned) -> tuple[float, TransferCosts | None]:
    """The CPU's peak, and the device's link. The device is not trusted before a worker has run a kernel on it."""
    worker, machine = measurer.workers[0], measurer.machine
    peak_kernel = probes.peak_kernel(machine.cpu)
    measurer.compile([peak_kernel, *untuned.plan().kernels], keep=True, meanwhile=worker.start)
    if failure := measurer.broken.get(peak_kernel.symbol):
        raise InputError(failure)
    measurer.load(worker, [peak_kernel])
    peak = worker.call(COMPILE_SECONDS, Executor.peak)
    if machine.torch and TORCH in request.backends:
        try:
            link = worker.call(6 * COMPILE_SECONDS, Executor.link)
        except WorkerError as error:
            raise InputError(f"torch cannot use {machine.torch.name} ({error}); check its driver") from None
        request.store.save(links={machine.torch.key: link})
        return peak, link
    if not machine.opencl or OPENCL not in request.backends:
        return peak, None
    try:
        with measurer.clock.phase("building OpenCL"):
            measurer.load(worker, [probes.IDLE_KERNEL])
        if failure := measurer.broken.get(probes.IDLE_KERNEL.symbol):
            raise WorkerError(failure)
        link = worker.call(3 * COMPILE_SECONDS, Executor.link)
    except WorkerError as error:
        driver = "install a newer PoCL (pocl-opencl-icd)" if machine.opencl.is_cpu else "update its driver"
        remedy = f"{driver}, take another from `autotune devices`, or use --device cpu"
        raise InputError(f"{machine.opencl.name} cannot run OpenCL kernels ({error}); {remedy}") from None
    request.store.save(links={machine.opencl.key: link})
    return peak, link
