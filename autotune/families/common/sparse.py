"""What the sparse families share: each operator's pointers and tables. Every size is a launch argument."""

from operator import attrgetter
from typing import Any

from autotune.families.family import D, Family
from autotune.families.space import Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Problem
from autotune.ops.operators.sparse import Sparse
from autotune.ops.patterns import Pattern, Product, Triangle


def _table(structure: object, path: str) -> Any:
    """A device has no empty buffers."""
    table = attrgetter(path)(structure)
    return table if len(table) else [0]


def sizes_of(problem: Problem) -> tuple[int, int, int, int]:
    """The rows, columns and non-zeros that the key names, and the dense width. Estimates rest on these alone."""
    operator, shape = problem.operator, problem.shapes[0]
    assert isinstance(operator, Sparse)
    return shape[0], operator.columns(shape), problem["nnz"], operator.width(problem)


def reach(problem: Problem) -> int:
    """Among how many columns the entries of neighbouring rows lie."""
    return 4 * problem["band"] or sizes_of(problem)[1]


class SparseFamily(Family[D]):
    def __init__(self, backend: str, name: str) -> None:
        super().__init__(backend, name)
        self.operators = (name,)

    def facts(self, problem: Problem) -> Facts:
        return {"width": sizes_of(problem)[3], "transposed": dict(problem.attributes).get("transposed", 0)}


def _describe(spec: KernelSpec, operands: str, **tables: str) -> Any:
    """Returns the structure. A problem with none has the smallest, for those who only need its kernel."""
    operator = spec.problem.operator
    assert isinstance(operator, Sparse)
    structure = spec.problem.structure or operator.smallest
    for name, view in zip((*operands.split(), "y"), (*spec.layer.operands, spec.layer.result), strict=True):
        spec.pointer(name, view)
    for name, path in tables.items():
        spec.table(name, _table, structure, path)
    pattern, width = operator.pattern(structure), operator.width(spec.problem)
    spec.pass_at_launch(ROWS=pattern.rows, COLUMNS=pattern.columns, ENTRIES=pattern.nnz, WIDTH=width, DEPTH=width)
    return structure


def describe_spmm(spec: KernelSpec) -> Pattern:
    return _describe(spec, "a b", starts="starts", indices="indices")


def describe_spmv(spec: KernelSpec) -> None:
    """`runtime.sparse.vectors` relies on the indices being the first table, and on the one workspace."""
    _describe(spec, "a b", indices="indices", starts="starts")
    spec.workspace("strays", 1)


def describe_sddmm(spec: KernelSpec, row_floats: int) -> Pattern:
    """`row_floats` is the room for each column of b where they are packed."""
    pattern = _describe(spec, "c a b scales", starts="starts", indices="indices", rows="row_of_each")
    spec.workspace("turned", spec.config["pack"] * pattern.columns * row_floats)
    packs = spec.config["pack"] and not spec.problem["transposed"]
    spec.define(PACKED=packs, STRIDED=not packs and not spec.problem["transposed"])
    return pattern


def describe_spgemm(spec: KernelSpec) -> Product:
    parts = {"a": "a", "b": "b", "c": "c", "y": "result"}
    tables = {f"{name}_{table}": f"{part}.{table}" for name, part in parts.items() for table in ("starts", "indices")}
    product = _describe(spec, "a b c scales", **tables)
    spec.pass_at_launch(COLUMNS=product.result.columns)
    return product


def describe_spsm(spec: KernelSpec) -> Triangle:
    tables = {"indices": "pattern.indices", "firsts": "first", "ends": "end"}
    triangle = _describe(spec, "a b scales", **tables, diagonal="diagonal", order="order", level_starts="level_starts")
    spec.pass_at_launch(LOWER=triangle.lower, UNIT=triangle.unit)
    return triangle
