"""What stands in for measurements until they come. It only orders the work."""

from autotune.backends.device import CPU, OPENCL, TORCH
from autotune.backends.machine import Machine
from autotune.fleet.orders import Lead, Problems, Search, Settings
from autotune.planning.planner import Model, stored_plan, usually_declined
from autotune.selection.lookup import Knowledge
from autotune.tuning.stages.baseline import cold_floats, make_tasks
from autotune.tuning.task import Task

KERNEL_SECONDS = {CPU: 0.1, OPENCL: 0.5, TORCH: 0.1}
FLOPS, BYTES = 1e11, 3e10  # in a second


def first_gain(task: Task) -> float:
    """From the count of trials alone: enumerating the spaces is left to the worker that gets the problem."""
    return max(0.15 / max(len(task.costs), 1) ** 0.5, 0.02) * task.is_open


def likely_problems(model: Model, machine: Machine, settings: Settings, knowledge: Knowledge) -> Problems:
    """Those of the model's usual form. None where the opening has more to decide: the cores, or what stays in fp32."""
    if settings.tolerance or len(machine.core_sets()) > 1:
        return []
    earlier = stored_plan(model, machine, settings.placement, knowledge)
    network = earlier.network if earlier else model.network(usually_declined(machine))
    devices = [device for backend, device in machine.devices.items() if settings.placement in ("auto", backend)]
    tasks = [task for device in devices for task in make_tasks(model, network, device, 1) if task.count]
    cold = cold_floats(model, machine)
    return [
        (
            Search(task.key, task.backend, task.layer, cold),
            task.count,
            Lead(task.problem.flops / FLOPS + task.problem.bytes / BYTES, 1, first_gain(task)),
        )
        for task in tasks
    ]
