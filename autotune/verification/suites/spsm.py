"""Cases of the triangular solve. The reference is scipy's in float64, and the residual is checked as well."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models.matrix_market import operands_for
from autotune.ops import Array
from autotune.ops.attributes import flag, integer, option, real
from autotune.ops.operators.sparse import scipy_module
from autotune.tuning.sample_patterns import sample_triangle
from autotune.verification.judging import Judgement, compare, rounding
from autotune.verification.storage import Operands, on_host, random_values
from autotune.verification.suite import Call, Case, Generator, Settings, one_of, size
from autotune.verification.suites import sparse
from autotune.verification.suites.sparse import COUNT, SCALES, SHARED, SparseSuite, filled

_SMALL_PIVOTS = 3  # of down to 1e-7 each, so that the solution stays within fp32's range


class SpsmSuite(SparseSuite):
    settings = {
        "m": COUNT,
        "nrhs": COUNT,
        "nnz": COUNT,
        "levels": integer(0, least=0),  # 0 leaves them to chance
        "alpha": real(1),
        "lower": flag(True),
        "unit_diagonal": flag(False),
        "diagonal": option("dominant", "near_singular", "absent"),
        "both_halves": flag(False),
        "transpose_a": flag(False),
        "transpose_b": flag(False),
        "vector": flag(False),
        "out": option("new", "given", "in_place"),
        **SHARED,
    }
    axes = ("m", "nrhs")

    def fixed(self) -> dict[str, Settings]:
        return {
            "FIX01_lower_nrhs8": {"seed": 3001, "m": 256, "nrhs": 8, "nnz": 2725},
            "FIX02_update_matrix": {"seed": 3002, "m": 128, "nrhs": 4, "nnz": 1322, "update": "in_place"},
            "FIX03_null_values": {"seed": 3003, "m": 128, "nrhs": 4, "nnz": 1327, "update": "late"},
        }

    def sizes(self, generator: Generator) -> Settings:
        m, vector, unit = sparse.draw_side(generator), generator.random() < 0.1, generator.random() < 0.3
        return {
            "m": m,
            "nrhs": 1 if vector else size(generator, 129),
            "nnz": m + min(sparse.draw_nnz(generator, m, m), m * (m - 1) // 2),
            "levels": min(one_of(generator, 0, 0, 0, 2, 5, 30, m), m),
            "alpha": one_of(generator, *SCALES),
            "lower": generator.random() < 0.5,
            "unit_diagonal": unit,
            "diagonal": one_of(generator, "dominant", "dominant", "absent" if unit else "near_singular"),
            **{name: generator.random() < 0.3 for name in ("both_halves", "transpose_a", "transpose_b")},
            "vector": vector,
            "out": one_of(generator, "new", "given", "in_place"),
        }

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        return {"levels": 0} | super().shaped(text, matrices)

    def of_files(self, text: str | None, matrices: Sequence[Any]) -> Settings:
        (a, b), options = operands_for(self.op, matrices, text)
        if a.shape[0] != a.shape[1]:
            raise InputError("the matrix is {}x{}; give spsm a square one".format(*a.shape))
        return {"m": a.shape[0], "nrhs": b.shape[1], "nnz": a.nnz, "lower": options["lower"]} | (
            {"unit_diagonal": True} if options["unit_diagonal"] else {}
        )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        sparse.check_dense(settings, B=("m", "nrhs"))
        if settings["diagonal"] == "absent" and not settings["unit_diagonal"]:
            raise InputError("a matrix without a diagonal is singular; set unit_diagonal too")

    def patterns(self, case: Case) -> Sequence[Any]:
        """The triangle, without its diagonal."""
        module, generator, rows = sparse.sparse(), case.generator("pattern of A"), case["m"]
        if case["matrices"]:
            whole = sparse.file_pattern(case["matrices"][0])
            return [module.tril(whole, -1, "csr") if case["lower"] else module.triu(whole, 1, "csr")]
        count = min(max(case["nnz"] - rows, 0), rows * (rows - 1) // 2)
        if count and (case["levels"] or case["skew"] > 1 or case["band"]):
            levels, seed = case["levels"] or 16, int(generator.integers(1 << 30))
            sample = sample_triangle(rows, rows + count, case["skew"], case["band"], levels, seed)
            row, column = sample.row_of_each, sample.indices
        else:
            places = generator.choice(rows * (rows - 1) // 2, count, replace=False, shuffle=False)
            before = np.cumsum(np.arange(rows))  # the places up to the end of each row
            row = np.searchsorted(before, places, "right")
            column = places - before[row - 1]
        whole = sparse.with_rows(case, generator, sparse.of_entries(rows, rows, row, column))
        row, column = module.tril(whole, -1).coords
        return [
            sparse.of_entries(rows, rows, *((row, column) if case["lower"] else (rows - 1 - row, rows - 1 - column)))
        ]

    def trial(self, case: Case, generator: Generator, held: Operands, *patterns: Any) -> Call:
        (pattern,), rows, diagonal_of = patterns, case["m"], sparse.sparse().diags_array
        lengths, pivots = np.diff(pattern.indptr), random_values(generator, rows)
        others = filled(pattern, _in_fp32(random_values(generator, pattern.nnz) * 0.6 / np.repeat(lengths, lengths)))
        pivots += np.sign(pivots)
        if case["diagonal"] == "near_singular" and rows:
            pivots[generator.integers(rows, size=_SMALL_PIVOTS)] *= 10 ** generator.uniform(-7, -3, _SMALL_PIVOTS)
        pivots = _in_fp32(pivots)
        stored = others + others.T * 2 if case["both_halves"] else others
        stored = stored if case["diagonal"] == "absent" else stored + diagonal_of(pivots, shape=(rows, rows))
        columns = () if case["vector"] and case["nrhs"] == 1 else (case["nrhs"],)
        b = random_values(generator, rows, *columns, types=case["types"])
        operand, options, in_place = sparse.dense_result(case, held, b, b.shape)

        def judge(result: Any, factor: float) -> Judgement:
            diagonal = diagonal_of(np.ones(rows) if case["unit_diagonal"] else pivots, shape=(rows, rows))
            verdict = _judge(on_host(result), diagonal, others, case["alpha"] * b, case["lower"], factor)
            return verdict | in_place(result)

        options |= {name: case[name] for name in ("lower", "unit_diagonal", "alpha")}
        return Call((held.sparse("A", stored, transposed=case["transpose_a"]), operand), judge, options)


def _in_fp32(values: Array) -> Array:
    return values.astype(np.float32).astype(np.float64)


def _judge(found: Array, diagonal: Any, others: Any, b: Array, lower: bool, factor: float) -> Judgement:
    """Substitution leaves a residual within each row's rounding, however ill-conditioned the system. The error of x
    is then at most the solution for that bound of the matrix with |diagonal| and -|others|."""
    if not b.size:
        return compare(found, b, 0)
    solve, a = scipy_module("sparse.linalg", "a case of spsm").spsolve_triangular, (diagonal + others).tocsr()

    def allowed(x: Array) -> Array:
        return (factor * rounding(np.diff(a.indptr)) * (abs(a) @ np.abs(x) + np.abs(b)).T).T

    x = solve(a, b, lower)
    verdict = compare(found, x, solve((abs(diagonal) - abs(others)).tocsr(), allowed(x), lower))
    if verdict.failure:
        return verdict
    residual = compare(a @ found.astype(np.float64), b, allowed(found))
    return verdict | Judgement(residual.failure and f"in A @ X, {residual.failure}", 0, residual.of_tolerance)
