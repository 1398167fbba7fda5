"""Families whose kernels misbehave on purpose, or are slowed, for testing the tuner."""

from dataclasses import replace

import numpy as np

from autotune.backends.kernel import expanded_source
from autotune.families import all_families
from autotune.families.common.elementwise import ElementwiseItems
from autotune.families.common.items import CpuItems, OpenclItems

RIGHT = "STORE(READ_X(X_AT(p) + c * X_STEP, USED), p, c, USED);"
FAULTS = {
    "wrong": "STORE(READ_X(X_AT(p) + c * X_STEP, USED) * 1.001f, p, c, USED);",
    "lazy": f"if (c) {RIGHT}",
    "overrun": f"{RIGHT} y[ROWS * COLUMNS + 3] = 0;",
    "underrun": f"{RIGHT} y[-1] = 0;",
    "crash": "*(volatile int *)8 = 1;",
    "exit": "extern void exit(int); exit(7);",
    "hang": "for (volatile int forever = 1; forever;) {}",
    "typo": "this does not compile",
}


def plant_faulty(monkeypatch, folder, backend, faults):
    """One elementwise family for each fault. The estimates put them just behind the real one, so all get tried."""
    real = all_families()[f"{backend}/elementwise"]

    class Faulty(ElementwiseItems, CpuItems if backend == "cpu" else OpenclItems):
        space = replace(
            real.space,
            compiled={name: values[:1] for name, values in real.space.compiled.items()},
            launched=dict.fromkeys(real.space.launched, (1,)),
        )

        facts = real.facts

        def estimate(self, problem, device, c):
            lowest = real.estimate(problem, device, real.points(problem, device).columns).min()
            return np.full(len(c["lanes"]), 1.001 * lowest)

    assert RIGHT in expanded_source(real.file)
    for fault in faults:
        family = Faulty(backend, fault)
        family.file = folder / f"{fault}{real.file.suffix}"
        family.file.write_text(expanded_source(real.file).replace(RIGHT, FAULTS[fault]))
        monkeypatch.setitem(all_families(), family.key, family)


def slow_down(monkeypatch, folder, key):
    """Adds milliseconds of work to each launch of a family."""
    real = all_families()[key]
    family = type(real)(real.backend, real.name)
    spin = "for (volatile int turn = 0; turn < 20000000; turn++) {}"
    if real.backend == "cpu":
        outer = f"HELPER void run(ARGUMENTS, int piece, int pieces) {{ {spin} quick(FORWARD, piece, pieces); }}"
    else:
        first = "!(get_global_id(0) | get_global_id(1) | get_global_id(2))"
        outer = f"HELPER void run(ARGUMENTS) {{ if ({first}) {spin} quick(FORWARD); }}"
    family.file = folder / f"slow_{real.name}{real.file.suffix}"
    family.file.write_text(f"{expanded_source(real.file).replace('void run(', 'void quick(')}\n{outer}\n")
    monkeypatch.setitem(all_families(), key, family)
