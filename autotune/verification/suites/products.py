"""Cases of the sparse products. The references are scipy and numpy in float64."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models.matrix_market import operands_for
from autotune.ops import Array
from autotune.ops.attributes import flag, integer, option, real
from autotune.verification.judging import Judgement, compare, rounding
from autotune.verification.storage import Operands, on_host, random_values
from autotune.verification.suite import Call, Case, Generator, Settings, check_elements, one_of, size
from autotune.verification.suites import sparse
from autotune.verification.suites.sparse import COUNT, SCALES, SHARED, SparseSuite, draw_nnz, draw_side, filled

_SIZES = {"m": COUNT, "k": COUNT, "n": COUNT, "nnz": COUNT}
_TRANSPOSES = {"transpose_a": flag(False), "transpose_b": flag(False)}
_SCALES = {"alpha": real(1), "beta": real(0)}


def _draw_transposes(generator: Generator) -> Settings:
    return {name: generator.random() < 0.3 for name in _TRANSPOSES}


def _draw_scales(generator: Generator) -> Settings:
    return {"alpha": one_of(generator, *SCALES), "beta": one_of(generator, 0, 0, 0, *SCALES)}


def _random(generator: Generator, pattern: Any) -> Any:
    return filled(pattern, random_values(generator, pattern.nnz))


def _unread(c: Any, beta: float) -> Any:
    """Where beta is 0, a NaN in C must leave no trace."""
    return c if beta else filled(c, np.where(np.arange(c.nnz) % 7 == 3, np.nan, c.data))


class SpmmSuite(SparseSuite):
    settings = {**_SIZES, **_TRANSPOSES, "vector": flag(False), "out": option("new", "given"), **SHARED}
    width = "n"

    def fixed(self) -> dict[str, Settings]:
        return {
            "FIX01_n64": {"seed": 5001, "m": 4096, "k": 4096, "n": 64, "nnz": 65536},
            "FIX02_vector": {"seed": 5002, "m": 16384, "k": 16384, "n": 1, "nnz": 262144, "vector": True},
            "FIX03_skewed": {"seed": 5003, "m": 8192, "k": 2048, "n": 16, "nnz": 65536, "skew": 31},
        }

    def sizes(self, generator: Generator) -> Settings:
        m, k, vector = draw_side(generator), draw_side(generator), generator.random() < 0.1
        n = 1 if vector else size(generator, 200) * (generator.random() > 0.01)
        own = {"vector": vector, "out": one_of(generator, "new", "given")}
        return {"m": m, "k": k, "n": n, "nnz": draw_nnz(generator, m, k), **own, **_draw_transposes(generator)}

    def of_files(self, text: str | None, matrices: Sequence[Any]) -> Settings:
        (a, b), _ = operands_for(self.op, matrices, text)
        return {"m": a.shape[0], "k": a.shape[1], "n": b.shape[1], "nnz": a.nnz}

    def check(self, settings: Settings) -> None:
        super().check(settings)
        sparse.check_dense(settings, B=("k", "n"), out=("m", "n"))

    def patterns(self, case: Case) -> Sequence[Any]:
        return [*map(sparse.file_pattern, case["matrices"])] or [
            sparse.make_pattern(case, "A", case["m"], case["k"], case["nnz"])
        ]

    def trial(self, case: Case, generator: Generator, held: Operands, *patterns: Any) -> Call:
        a, columns = _random(generator, patterns[0]), () if case["vector"] and case["n"] == 1 else (case["n"],)
        b = random_values(generator, case["k"], *columns, types=case["types"])
        operand, options, in_place = sparse.dense_result(case, held, b, (case["m"], *columns))

        def judge(result: Any, factor: float) -> Judgement:
            slack = (rounding(np.diff(a.indptr)) * (abs(a) @ np.abs(b)).T).T
            return compare(on_host(result), a @ b, factor * slack) | in_place(result)

        return Call((held.sparse("A", a, transposed=case["transpose_a"]), operand), judge, options)


def sampled_products(entries: Sequence[Array], a: Array, b: Array) -> Array:
    """`a @ b` at these rows and columns, a few of them at a time."""
    (rows, columns), b, step = entries, np.ascontiguousarray(b.T), (1 << 16) // (len(b) + 1) + 1
    parts = (slice(first, first + step) for first in range(0, max(len(rows), 1), step))
    return np.concatenate([np.einsum("ik,ik->i", a.take(rows[p], 0), b.take(columns[p], 0)) for p in parts])


class SddmmSuite(SparseSuite):
    settings = {**_SIZES, **_SCALES, **_TRANSPOSES, **SHARED}
    width = "k"

    def fixed(self) -> dict[str, Settings]:
        usual = {"m": 256, "k": 64, "n": 256, "nnz": 327}
        return {
            "FIX01_fp32_beta0": {"seed": 1001, **usual},
            "FIX02_fp32_beta": {"seed": 1002, "m": 128, "k": 32, "n": 128, "nnz": 163, "alpha": 2, "beta": 1.5},
            "FIX03_fp16_m1": {"seed": 1003, **usual, "types": "fp16"},
        }

    def sizes(self, generator: Generator) -> Settings:
        m, n, k = draw_side(generator), draw_side(generator), size(generator, 513) * (generator.random() > 0.01)
        nnz = min(draw_nnz(generator, m, n), 4_000_000 // (k + 1))
        return {"m": m, "k": k, "n": n, "nnz": nnz, **_draw_scales(generator), **_draw_transposes(generator)}

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        return {name.replace("transposed", "transpose_b"): v for name, v in super().shaped(text, matrices).items()}

    def of_files(self, text: str | None, matrices: Sequence[Any]) -> Settings:
        (c, a, b), _ = operands_for(self.op, matrices, text)
        turned = {} if b.flags.c_contiguous else {"transpose_b": True}
        return {"m": c.shape[0], "k": a.shape[1], "n": c.shape[1], "nnz": c.nnz, **turned}

    def check(self, settings: Settings) -> None:
        super().check(settings)
        sparse.check_dense(settings, A=("m", "k"), B=("k", "n"))

    def patterns(self, case: Case) -> Sequence[Any]:
        return [*map(sparse.file_pattern, case["matrices"])] or [
            sparse.make_pattern(case, "C", case["m"], case["n"], case["nnz"])
        ]

    def trial(self, case: Case, generator: Generator, held: Operands, *patterns: Any) -> Call:
        c, alpha, beta = _random(generator, patterns[0]), case["alpha"], case["beta"]
        a, b = (random_values(generator, case[i], case[j], types=case["types"]) for i, j in (("m", "k"), ("k", "n")))

        def judge(result: Any, factor: float) -> Judgement:
            entries = c.tocoo().coords
            expected = alpha * sampled_products(entries, a, b) + beta * c.data
            magnitude = abs(alpha) * sampled_products(entries, np.abs(a), np.abs(b)) + np.abs(beta * c.data)
            slack = factor * rounding(case["k"]) * magnitude
            return sparse.compare_sparse(result, c, expected, slack) | held.untouched()

        left = held.dense("A", a, transposed=case["transpose_a"])
        right = held.dense("B", b, transposed=case["transpose_b"])
        return Call((held.sparse("C", _unread(c, beta)), left, right), judge, {"alpha": alpha, "beta": beta})


def _at(matrix: Any, pattern: Any) -> Array:
    """scipy drops a sum of zero, so its entries are looked up among the pattern's."""
    entries, values = matrix.tocoo(), np.zeros(pattern.nnz)
    own, among = (m.row * np.int64(pattern.shape[1]) + m.col for m in (entries, pattern.tocoo()))
    values[np.searchsorted(among, own)] = entries.data
    return values


class SpgemmSuite(SparseSuite):
    settings = {
        **_SIZES,
        "b_nnz": COUNT,
        "c_nnz": integer(0, least=0),
        **_SCALES,
        **_TRANSPOSES,
        "values": option("plain", "signs"),  # with ±1, many sums cancel
        **{name: attribute for name, attribute in SHARED.items() if name != "padding"},
    }

    def fixed(self) -> dict[str, Settings]:
        def case(seed: int, k: int, nnz: int, c_nnz: int, **scales: float) -> Settings:
            return {"seed": seed, "m": 128, "k": k, "n": 128, "nnz": nnz, "b_nnz": nnz, "c_nnz": c_nnz, **scales}

        return {
            "FIX01_fp32": case(2001, 128, 819, 819, beta=1),
            "FIX02_zero_nnz": case(2002, 128, 0, 0),
            "FIX03_alpha_beta": case(2003, 64, 163, 327, alpha=2, beta=0.5),
        }

    def sizes(self, generator: Generator) -> Settings:
        m, k, n = (draw_side(generator, 1025) for _ in range(3))
        counts = {"nnz": draw_nnz(generator, m, k), "b_nnz": draw_nnz(generator, k, n)}
        counts["c_nnz"] = draw_nnz(generator, m, n) * (generator.random() < 0.8)
        own = {"values": one_of(generator, "plain", "plain", "plain", "signs")}
        return {"m": m, "k": k, "n": n, **counts, **own, **_draw_scales(generator), **_draw_transposes(generator)}

    def drawn(self, generator: Generator, given: Settings) -> Iterator[Settings]:
        for settings in super().drawn(generator, given):
            del settings["padding"]
            yield settings | {"types": settings["types"].replace("fp16", "fp32")}

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        given = {"c_nnz": 0} | super().shaped(text, matrices)
        return given | {"b_nnz": given.get("b_nnz") or given["nnz"]} | ({"beta": 1} if given["c_nnz"] else {})

    def of_files(self, text: str | None, matrices: Sequence[Any]) -> Settings:
        (a, b, *c), _ = operands_for(self.op, matrices, text)
        if a.shape[1] != b.shape[0] or any(m.shape != (a.shape[0], b.shape[1]) for m in c):
            shapes = ", ".join("{}x{}".format(*m.shape) for m in (a, b, *c))
            raise InputError(f"the matrices are {shapes}; give A as MxK, B as KxN and C as MxN")
        counts = {"nnz": a.nnz, "b_nnz": b.nnz, "c_nnz": sum(m.nnz for m in c)}
        return {"m": a.shape[0], "k": a.shape[1], "n": b.shape[1], **counts}

    def check(self, settings: Settings) -> None:
        super().check(settings)
        whole = settings["m"] * settings["n"]
        likely = whole if settings["rows"] == "arrow" else settings["nnz"] * settings["b_nnz"] / max(settings["k"], 1)
        check_elements(**{"the product": min(likely, whole)})

    def patterns(self, case: Case) -> Sequence[Any]:
        if case["matrices"]:
            return operands_for(self.op, list(map(sparse.file_pattern, case["matrices"])), None)[0]
        shapes = {"A": ("m", "k", "nnz"), "B": ("k", "n", "b_nnz"), "C": ("m", "n", "c_nnz")}
        made = [sparse.make_pattern(case, name, *(case[key] for key in keys)) for name, keys in shapes.items()]
        return made if case["c_nnz"] else made[:2]

    def trial(self, case: Case, generator: Generator, held: Operands, *patterns: Any) -> Call:
        a, b, *c = (
            _random(generator, p).sign() if case["values"] == "signs" else _random(generator, p) for p in patterns
        )
        alpha, beta = case["alpha"], case["beta"]

        def count_terms() -> Any:
            terms = patterns[0] @ patterns[1] + patterns[2] if c and beta else patterns[0] @ patterns[1]
            terms.sum_duplicates()
            return terms

        def conformed(result: Any) -> Any:
            return filled(terms := count_terms(), _at(result, terms))

        def judge(result: Any, factor: float) -> Judgement:
            terms, exact, magnitude = count_terms(), alpha * (a @ b), abs(alpha) * (abs(a) @ abs(b))
            if c and beta:
                exact, magnitude = exact + beta * c[0], magnitude + abs(beta * c[0])
            slack = factor * rounding(terms.data) * _at(magnitude, terms)
            return sparse.compare_sparse(result, terms, _at(exact, terms), slack) | held.untouched()

        operands = [held.sparse(n, m, transposed=case[f"transpose_{n.lower()}"]) for n, m in (("A", a), ("B", b))]
        operands += [held.sparse("C", _unread(matrix, beta)) for matrix in c]
        return Call(operands, judge, {"alpha": alpha, "beta": beta}, conformed=conformed)
