"""A plug-in that uses every key of a kernel's file, and every keyword of the decorators."""

from pathlib import Path

import autotune

autotune.load_kernel(Path(__file__).with_name("on_cpu.yaml"))
autotune.load_kernel(Path(__file__).with_name("on_opencl.yaml"))


@autotune.operator("third", "(n)->(n)", ranges={"x": (1, 2)})
def reference(x, by=3):
    return x / by


@autotune.implementation("third", tunables={"block": [1, 2]}, constraints=["block <= n"], error_factor=2, name="plain")
def divided(x, block, by):
    return x / by
