"""Cases of dist: every kind of p, broadcasting, NaN, infinity and empty operands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.ops import Array, make_problem
from autotune.ops.attributes import flag, integers, option, real
from autotune.ops.shapes import broadcast, check_size
from autotune.verification import storage
from autotune.verification.judging import EPSILON, Judgement, compare, rounding
from autotune.verification.suite import VARIANTS, Call, Case, Generator, Settings, Suite, check_elements, one_of, size

_POWERS = (0, 1, 2, 2, 3, 4, 7, 0.5, 1.5, 11.5, -1, -2.5, math.inf, math.inf, -math.inf)
_PAIRS = {"nan": (math.nan, 1), "infinity": (1, -math.inf), "infinities": (math.inf, math.inf), "equal": (0.5, 0.5)}
_LONGEST_RUN = 256  # the longest plain sum that a kernel may make before it goes on in a tree


def reference(x: Array, y: Array, p: float) -> Array:
    with np.errstate(all="ignore"):
        gaps = np.abs(x - y)
        if math.isinf(p):
            return np.asarray(gaps.max() if p > 0 else gaps.min())
        return np.asarray(np.sum(gaps**p) ** (1 / p) if p else np.count_nonzero(gaps), np.float64)


class DistSuite(Suite):
    settings = {
        "x": integers(least=0),
        "y": integers(least=0),
        "p": real(2),
        "values": option("plain", "large", "small", "close", "constant", "same", *_PAIRS),
        "transpose_x": flag(False),
        "transpose_y": flag(False),
        "library": option("numpy", "torch"),
        **storage.DENSE,
    }

    def fixed(self) -> dict[str, Settings]:
        powers = {"FIX01_p2": 2, "FIX02_p_inf": math.inf, "FIX03_p0": 0}
        return {name: {"seed": 4001, "x": (1000, 1000), "y": (1000, 1000), "p": p} for name, p in powers.items()}

    def drawn(self, generator: Generator, given: Settings) -> Iterator[Settings]:
        for p in (1, 2):  # 2^24 equal terms, on which a running sum goes far astray
            yield {"x": (4096, 1), "y": (1, 4097), "p": p, "values": "constant"}
        while True:
            rank = one_of(generator, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5)
            whole = [size(generator, round(300_000 ** (1 / rank))) for _ in range(rank)]
            if rank == 1:
                whole[0] *= one_of(generator, 1, 1, 257)
            if rank and generator.random() < 0.08:
                whole[generator.integers(rank)] = 0
            shapes = [whole, whole]
            if generator.random() < 0.5:
                shapes = [[1 if generator.random() < 0.3 else n for n in whole] for _ in "xy"]
                shapes[1] = shapes[1][one_of(generator, 0, 0, 1, 2) :]
            kernel = {
                **dict(zip(one_of(generator, "xy", "yx"), shapes, strict=True)),
                **{f"transpose_{name}": generator.random() < 0.2 for name in "xy"},
                "p": one_of(generator, *_POWERS),
                "variant": int(generator.integers(VARIANTS)),
            }
            for values in (("plain", "plain", "large", "small", "close"), ("plain", "constant", "same", *_PAIRS)):
                held = {"library": one_of(generator, *["numpy"] * 5, "torch"), **storage.draw_dense(generator)}
                yield kernel | held | {"values": one_of(generator, *values)}

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        problem = make_problem(self.op, text or "")
        if problem.post or problem.layout:
            raise InputError("a case of dist takes no post and no layout; leave them out")
        return {"x": problem.operands[0], "y": problem.operands[1], "p": problem["p"]}

    def check(self, settings: Settings) -> None:
        x, y = settings["x"], settings["y"]
        check_size(whole := broadcast(x, y))
        padded = max(math.prod(shape) * (1 + settings["padding"] / max(min(shape, default=1), 1)) for shape in (x, y))
        check_elements(**{"x - y": math.prod(whole), "an operand": max(padded, *whole, settings["padding"])})
        if math.isnan(settings["p"]):
            raise InputError("p is NaN; give a number")

    def trials(self, case: Case, purpose: str) -> Iterator[Call]:
        (x, y), p, held = _values(case, case.generator(purpose)), case["p"], storage.Operands(case)
        count = math.prod(broadcast(x.shape, y.shape))

        def judge(result: Any, factor: float) -> Judgement:
            expected = reference(x, y, p)
            # The root magnifies the sum's error, and a power's own grows with the logarithm of its value.
            share = rounding(min(count, _LONGEST_RUN)) * max(1, 1 / abs(p)) if p else rounding(0) / 4
            value = float(np.nan_to_num(expected, nan=0, posinf=0))
            share += 0 if p in (0, 1, 2) or math.isinf(p) or not value else EPSILON * abs(math.log(value))
            return compare(storage.on_host(result), expected, factor * share * value) | held.untouched()

        operands = [held.dense(name, v, transposed=case[f"transpose_{name}"]) for name, v in (("x", x), ("y", y))]
        trial = Call(operands, judge, {"p": p})
        yield replace(trial, must_be_refused=not count and (p < 0 or p == math.inf))


def _values(case: Case, generator: Generator) -> tuple[Array, Array]:
    """The powers of all differences stay within fp32's range, where torch would overflow too."""
    kind, types = case["values"], case["types"]
    x, y = (storage.random_values(generator, *case[name], types=types) for name in "xy")
    if kind in ("large", "small"):
        scale = 2.0 ** (int(12 / max(1, min(abs(case["p"]), 12) / 4)) * (1 if kind == "large" else -1))
        x, y = x * scale, y * scale
    elif kind == "close":
        x, y = 1000 + x, 1000 + y
    elif kind in ("constant", "same"):
        value = storage.random_values(generator)
        x, y = np.full_like(x, value), np.full_like(y, value * (kind == "same"))
    elif kind in _PAIRS and x.size and y.size:
        place = [one_of(generator, 0, n - 1, generator.integers(n)) for n in broadcast(x.shape, y.shape)]
        for array, special in zip((x, y), _PAIRS[kind], strict=True):
            array[tuple(i % n for i, n in zip(place[len(place) - array.ndim :], array.shape, strict=True))] = special
    x, y = (np.asarray(v).astype(storage.TYPES[types]).astype(np.float32).astype(np.float64) for v in (x, y))
    return x, y
