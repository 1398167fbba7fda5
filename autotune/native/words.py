"""Steps as the words that `at_plan_add_steps` reads, for an exported library and for the runner on a board."""

from collections.abc import Mapping, Sequence

from autotune.native.program import Copy, Enqueue, HostCall, Step

_CALL, _LAUNCH, _COPY = range(3)


def step_words(step: Step, codes: Mapping[str, int], buffers: Sequence[int]) -> list[int]:
    """`codes` numbers the kernels by symbol, and `buffers` what the step's device addresses count."""
    if isinstance(step, HostCall):
        addresses = [word for base, offset in step.operands for word in (base, 4 * offset)]
        counts = (len(step.operands), len(step.integers))
        return [_CALL, codes[step.symbol], step.threads, step.grain, *counts, *addresses, *step.integers]
    if isinstance(step, Enqueue):
        pairs = zip(step.operands, step.images, strict=True)
        memory = [word for (buffer, _), image in pairs for word in (buffers[buffer], image)]
        integers = [*(offset for _, offset in step.operands), *step.integers]
        geometry = (*step.grid, *step.group, int(step.fixed_group))
        return [_LAUNCH, codes[step.symbol], *geometry, len(step.operands), len(integers), *memory, *integers]
    assert isinstance(step, Copy), "a step of another framework runs only in Python"
    (base, offset), (buffer, start), (length, rows, pitch) = step.host, step.device, step.rows
    return [_COPY, int(step.to_device), base, 4 * offset, buffers[buffer], 4 * start, 4 * length, rows, 4 * pitch]
