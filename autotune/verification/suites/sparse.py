"""What the cases of the sparse operators share: their patterns, changes of values, and dense results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models.matrix_market import read_matrix
from autotune.ops import Array, make_problem
from autotune.ops.attributes import Attribute, integer, option
from autotune.ops.catalogue import split_shape
from autotune.ops.operators.sparse import scipy_module
from autotune.ops.tensors import is_tensor
from autotune.tuning.sample_patterns import sample_pattern
from autotune.verification import storage
from autotune.verification.judging import Judgement, compare
from autotune.verification.suite import Call, Case, Generator, Settings, Suite, check_elements, one_of, size


def _paths(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(path, str) and "\0" not in path for path in value):
        raise TypeError(value)
    return tuple(value)


COUNT = integer(least=0)
SHARED = {
    "skew": integer(1),
    "band": integer(0, least=0),
    "rows": option("even", "gaps", "arrow"),
    "matrices": Attribute(_paths, "a list of Matrix Market files", ()),
    "update": option("none", "new", "in_place", "late"),
    **storage.SPARSE,
    **storage.DENSE,
}
SCALES = (1, 1, 1, 2, -1, 0.5, -3.25, 1e-3, 1e3, 0)
_KINDS: list[Settings] = [{}, {}, {}, {"skew": 16}, {"band": 4}, {"rows": "gaps"}, {"rows": "arrow"}]


def sparse() -> Any:
    return scipy_module("sparse", "a case of a sparse operator")


@lru_cache(maxsize=3)
def _read(path: str, modified: float) -> Any:
    return read_matrix(path)


def file_pattern(path: str) -> Any:
    return ones(_read(path, Path(path).stat().st_mtime if Path(path).exists() else 0))


def ones(matrix: Any) -> Any:
    matrix = sparse().csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def of_entries(rows: int, columns: int, row: Array, column: Array) -> Any:
    return ones(sparse().coo_array((np.ones(len(row)), (row, column)), (rows, columns)))


def with_rows(case: Case, generator: Generator, pattern: Any) -> Any:
    """`gaps` empties most rows, the first and last among them; `arrow` fills one row and one column."""
    (rows, columns), (row, column) = pattern.shape, pattern.tocoo().coords
    if case["rows"] == "even" or not pattern.nnz:
        return pattern
    if case["rows"] == "gaps":
        kept = np.pad(generator.random(rows)[1:-1] < 0.3, 1)[row]
        return of_entries(rows, columns, row[kept], column[kept])
    row = np.concatenate([row, np.full(columns, generator.integers(rows)), np.arange(rows)])
    column = np.concatenate([column, np.arange(columns), np.full(rows, generator.integers(columns))])
    return of_entries(rows, columns, row, column)


def make_pattern(case: Case, name: str, rows: int, columns: int, nnz: int) -> Any:
    """A CSR array of ones. A scattered one has exactly `nnz`, if there is room."""
    generator, nnz = case.generator(f"pattern of {name}"), min(nnz, rows * columns)
    if nnz and (case["skew"] > 1 or case["band"]):
        sample = sample_pattern(rows, columns, nnz, case["skew"], case["band"], int(generator.integers(1 << 30)))
        row, column = sample.row_of_each, sample.indices
    else:
        row, column = np.divmod(generator.choice(rows * columns, nnz, replace=False, shuffle=False), max(columns, 1))
    return with_rows(case, generator, of_entries(rows, columns, row, column))


def filled(pattern: Any, values: Array) -> Any:
    return sparse().csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def draw_side(generator: Generator, most: int = 4099) -> int:
    return 0 if generator.random() < 0.015 else size(generator, most, one_of(generator, 1, 17, 17, 100))


def draw_nnz(generator: Generator, rows: int, columns: int) -> int:
    per_row = 0 if generator.random() < 0.03 else one_of(generator, 0.3, 1, 3, 5, 10, 20, 50)
    return min(int(np.ceil(per_row * rows)), rows * columns, 60_000)


def check_dense(settings: Settings, **axes: tuple[str, str]) -> None:
    padding = settings["padding"]
    check_elements(**{name: (settings[a] + padding) * (settings[b] + padding) for name, (a, b) in axes.items()})


def dense_result(
    case: Case, held: storage.Operands, b: Array, shape: tuple[int, ...]
) -> tuple[Any, Settings, Callable[[Any], Judgement]]:
    """The operand B, the option `out`, and a check that the result went where it should and nowhere else."""
    operand = held.dense("B", b, transposed=case["transpose_b"], is_result=case["out"] == "in_place")
    if case["out"] == "new":
        return operand, {}, lambda _: held.untouched()
    out = operand if case["out"] == "in_place" else held.dense("out", np.full(shape, np.nan), is_result=True)
    elsewhere = Judgement("the result is not `out`")
    return operand, {"out": out}, lambda result: held.untouched() if result is out else elsewhere


def compare_sparse(result: Any, pattern: Any, expected: Array, slack: Array) -> Judgement:
    """The values are given in the order of the pattern, whose every entry the result must have, in that order."""
    form = "csr" if is_tensor(result) and result.is_sparse_csr else getattr(result, "format", None)
    if form != "csr" or tuple(result.shape) != pattern.shape:
        return Judgement("the result is not a CSR matrix of {}x{}".format(*pattern.shape))
    found = storage.on_host(result)
    if not (np.array_equal(found.indptr, pattern.indptr) and np.array_equal(found.indices, pattern.indices)):
        return Judgement(f"the result's {len(found.indices)} entries do not lie where the {pattern.nnz} expected do")
    return compare(found.data, expected, slack, *pattern.tocoo().coords)


class SparseSuite(Suite):
    axes: tuple[str, ...] = ("m", "k", "n")
    """The settings that are the sizes of `--shape`, in its order."""
    width = ""
    """The one of them that no file gives."""

    def sizes(self, generator: Generator) -> Settings:
        """Drawn, with the operator's other settings."""
        raise NotImplementedError

    def of_files(self, text: str | None, matrices: Sequence[Any]) -> Settings:
        raise NotImplementedError

    def patterns(self, case: Case) -> Sequence[Any]:
        raise NotImplementedError

    def trial(self, case: Case, generator: Generator, held: storage.Operands, *patterns: Any) -> Call:
        raise NotImplementedError

    def drawn(self, generator: Generator, given: Settings) -> Iterator[Settings]:
        while True:
            kind = one_of(generator, *_KINDS)
            yield {
                **({} if given else kind),
                "update": one_of(generator, *["none"] * 5, "new", "in_place", "late"),
                **storage.draw_sparse(generator),
                **storage.draw_dense(generator),
                **self.sizes(generator),
            }

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        if matrices:
            return self.of_files(text, list(map(file_pattern, matrices))) | {"matrices": tuple(matrices)}
        problem, (shapes, written) = make_problem(self.op, text or ""), split_shape(text or "")
        given: Settings = dict(zip(self.axes, shapes[0], strict=True))
        given |= {name: problem.operator.attributes[name].read(value) for name, value in written.items()}
        # The key rounds the skew down, so the middle of its bucket is twice as much.
        return given | ({"skew": 2 * problem["skew"] - 1} if given.get("skew") == problem["skew"] else {})

    def check(self, settings: Settings) -> None:
        numbers = {name: value for name, value in settings.items() if type(value) is int and name != "seed"}
        check_elements(**numbers)
        for name in {"alpha", "beta"} & settings.keys():
            if not abs(settings[name]) <= 1e12:
                raise InputError(f"{name} is {settings[name]:g}; give a number between -1e12 and 1e12")
        if files := settings["matrices"]:
            of_files = self.of_files(None, list(map(file_pattern, files)))
            for name in of_files.keys() & {"m", "n", "k"} - {self.width}:
                if settings[name] != of_files[name]:
                    raise InputError(f"{name} is {settings[name]}, but {of_files[name]} in {files[0]}; make them agree")

    def trials(self, case: Case, purpose: str) -> Iterator[Call]:
        """An update is a second call on the same patterns. With `late`, the first had NaN in place of every value."""
        patterns, generator, held = self.patterns(case), case.generator(purpose), storage.Operands(case)
        if case["update"] != "none":
            first = self.trial(case, generator, held, *patterns)
            if case["update"] == "late":
                held.blank()
                first = replace(first, judge=lambda *_: Judgement())
            yield first
        yield self.trial(case, generator, held, *patterns)
