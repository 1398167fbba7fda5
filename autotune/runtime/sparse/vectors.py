"""A matrix in compressed rows times a vector, straight from the caller's arrays.

Such a product takes little longer than comparing its indices with a copy. So only the rows' starts are compared, and
the kernel `spmv` reads the caller's indices and checks their range as it goes. Whatever is unusual takes the usual way.
"""

from typing import Any

import numpy as np

from autotune.locks import ForkSafeLock
from autotune.native.bound import Bound, aligned_empty
from autotune.native.program import symbols_of
from autotune.ops import Array
from autotune.runtime.operator_call import Binder, BoundProblem, Choose, kept

_INDEX, _VALUE = np.dtype(np.int32), np.dtype(np.float32)


class _VectorProduct:
    def __init__(self, site: BoundProblem) -> None:
        pattern = site.problem.structure
        self.site, self.starts, self._rows = site, pattern.starts.tobytes(), (pattern.rows,)
        self.bytes = site.bytes + len(self.starts)
        self._lock, self._strays = ForkSafeLock(), np.zeros(1, np.float32)
        self._for: tuple[Binder | None, Bound | None] = None, None

    def run(self, choose: Choose, values: Array, indices: Array, vector: Array) -> Array | None:
        with self._lock:
            if not self._for[1] and self._for[0] is self.site.last_choice:
                return None  # without asking the picker, which counts its calls
            if (choice := choose(*self.site.query)) is not self._for[0]:
                self._for = choice, self._on_callers_indices(self.site.bound(choice))
            if not (bound := self._for[1]):
                return None
            result, self._strays[0] = aligned_empty(self._rows), 0
            bound.steps.run((values, vector, result, self._strays, indices))  # the flag is all of its arena
            return None if self._strays[0] else result

    def _on_callers_indices(self, bound: Bound) -> Bound | None:
        """A copy, since a run leaves its arrays bound. None for another kernel, which would not check them."""
        kernels = [symbol.rpartition("_")[0] for symbol in symbols_of(bound.program.steps)]
        return bound.another() if kernels == ["spmv"] else None


def _arrays(A: Any, B: Any) -> tuple[Array, Array, Array] | None:
    """The starts, indices and values, if they and the vector can be used as they lie."""
    if type(B) is not np.ndarray or B.ndim != 1 or getattr(A, "format", None) != "csr":
        return None
    starts, indices, values = A.indptr, A.indices, A.data
    if not (type(starts) is type(indices) is type(values) is np.ndarray):
        return None
    is_typed = starts.dtype == indices.dtype == _INDEX and values.dtype == B.dtype == _VALUE
    fits = starts.ndim == indices.ndim == 1 and values.shape == indices.shape and A.shape == (len(starts) - 1, len(B))
    lies = is_typed and fits and starts.flags.carray and indices.flags.carray and values.flags.carray and B.flags.carray
    return (starts, indices, values) if lies else None


def times_vector(A: Any, B: Any, choose: Choose) -> Array | None:
    """None where the call has to take the usual way, which also names any fault."""
    if not (arrays := _arrays(A, B)):
        return None
    starts, indices, values = arrays
    product = kept.get(("spmv", len(starts), len(B), len(indices)))
    if not product or not product.starts.startswith(starts):
        return None
    return product.run(choose, values, indices, B)


def note_vector_product(site: BoundProblem, A: Any, B: Any) -> None:
    """After a call that took the usual way, so that the next need not."""
    pattern = site.problem.structure
    if (arrays := _arrays(A, B)) and len(arrays[1]) == pattern.nnz:
        product = kept.get(key := ("spmv", pattern.rows + 1, pattern.columns, pattern.nnz))
        if not product or product.site is not site:
            kept.put(key, _VectorProduct(site))
