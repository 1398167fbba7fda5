"""Open sizes as plain data. Each is a reference, `{"#": number}`, to a table that is stored beside it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from autotune.ops.dims import Atom, Dim, Scope

_OPERANDS = {"axis": 0, "quotient": 2, "positive part": 1}


class SizeTable:
    def __init__(self) -> None:
        self._numbers: dict[Dim, int] = {}

    def plain(self, value: Any) -> Any:
        """With a reference for each open size in it."""
        if isinstance(value, Dim):
            return {"#": self._numbers.setdefault(value, len(self._numbers))}
        if isinstance(value, dict):
            return {key: self.plain(item) for key, item in value.items()}
        return list(map(self.plain, value)) if isinstance(value, tuple | list) else value

    def to_json(self) -> dict[str, Any]:
        """Of all that `plain` has seen. A size is its terms, each a factor and the numbers of its atoms."""
        found, waiting = set[Atom](), list[int](self._numbers)
        while waiting:
            if isinstance(size := waiting.pop(), Dim):
                new = {atom for monomial in size.terms for atom in monomial} - found
                found, waiting = found | new, waiting + [operand for atom in new for operand in atom.operands]
        atoms = {atom: number for number, atom in enumerate(sorted(found, key=lambda atom: atom.rank))}

        def terms(size: int) -> list[list[int]]:
            pairs = size.terms.items() if isinstance(size, Dim) else [((), size)]
            return [[factor, *(atoms[atom] for atom in monomial)] for monomial, factor in pairs]

        return {
            "typical": next((atom.scope.typical for atom in atoms), {}),
            "atoms": [[atom.kind, atom.name, atom.stage, *map(terms, atom.operands)] for atom in atoms],
            "sizes": list(map(terms, self._numbers)),
        }


def size_reader(table: Mapping[str, Any], scope: Scope) -> Callable[[Any], Any]:
    """Puts a table's axes into the scope, and returns what undoes `SizeTable.plain`, with tuples for its lists.
    A malformed table raises ValueError, TypeError or LookupError."""
    atoms: list[int] = []

    def size_of(terms: list[list[int]]) -> int:
        if not all(type(number) is int and abs(number) < 2**63 for term in terms for number in term):
            raise ValueError(terms)
        return sum(math.prod((atoms[number] for number in numbers), start=factor) for factor, *numbers in terms)

    scope.typical = dict(table["typical"])
    if not all(type(value) is int and value >= 0 for value in scope.typical.values()):
        raise ValueError(scope.typical)
    for kind, name, stage, *stored in table["atoms"]:
        operands = tuple(map(size_of, stored))
        is_named = name and name in scope.typical if kind == "axis" else name == ""
        if not is_named or len(operands) != _OPERANDS[kind] or any(type(x) is int and x < 1 for x in operands[1:]):
            raise ValueError(kind, name)
        atoms.append(scope.atom(kind, operands, name, int(stage) if name else 0))
    sizes = list(map(size_of, table["sizes"]))

    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return sizes[value["#"]] if "#" in value else {key: read(item) for key, item in value.items()}
        return tuple(map(read, value)) if isinstance(value, list) else value

    return read
