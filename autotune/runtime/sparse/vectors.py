"""A matrix in compressed rows times a vector, straight from the caller's arrays.

Such a product takes little longer than comparing its indices with a copy, or than checking its arrays in Python. So
only the rows' starts are compared, the kernel `spmv` reads the caller's indices and checks their range as it goes, and
a direct run checks the arrays. Whatever is unusual takes the usual way.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from autotune.native.bound import Bound, Placer
from autotune.native.direct import DirectRun, direct_run, never
from autotune.native.program import HostCall
from autotune.native.states import States
from autotune.ops import Array, TensorType
from autotune.ops.dtypes import DTYPES
from autotune.ops.patterns import Pattern
from autotune.ops.problem import FAULT
from autotune.runtime.operator_call import Binder, BoundProblem, Choose, kept

_INDEX, _VALUE = np.dtype(np.int32), np.dtype(np.float32)
# The kernel's bases are a, b, y, an arena that is only its flag, and the tables of indices and starts.
_MOVED = (0, 1, 3, 4, 2, 6)


def _on_callers_indices(bound: Bound, pattern: Pattern) -> DirectRun:
    """With the indices as an input, and the flag for one out of range as a fault. Other kernels do not check them."""
    step, *others = bound.program.steps
    if others or not isinstance(step, HostCall) or step.symbol.rpartition("_")[0] != "spmv":
        return never
    indices = TensorType((pattern.nnz,), DTYPES["int32"])
    program = replace(
        bound.program,
        inputs={"a": TensorType((pattern.nnz,)), "b": TensorType((pattern.columns,)), "indices": indices},
        outputs={"y": TensorType((pattern.rows,)), FAULT: TensorType((1,))},
        arena=0,
        on_device=(False,),
        steps=(replace(step, operands=tuple((_MOVED[base], offset) for base, offset in step.operands)),),
    )
    own = Bound(program, Placer(bound.context, 0), bound.constants[1:])
    return direct_run(own, [own], States({}))


class _VectorProduct:
    def __init__(self, site: BoundProblem) -> None:
        starts = site.problem.structure.starts
        self.site, self.starts, self.shape = site, starts.tobytes(), starts.shape
        self.bytes = site.bytes + len(self.starts)
        self.ready: tuple[Binder | None, DirectRun] = None, never

    def bind(self, choice: Binder) -> DirectRun:
        self.ready = choice, (run := _on_callers_indices(self.site.bound(choice), self.site.problem.structure))
        return run


def times_vector(A: Any, B: Any, choose: Choose) -> Array | None:
    """None where the call has to take the usual way, which also names any fault."""
    if type(B) is not np.ndarray or B.ndim != 1 or getattr(A, "format", None) != "csr":
        return None
    starts, indices = A.indptr, A.indices
    if not (type(starts) is type(indices) is np.ndarray and (product := kept.get(("spmv", A.shape, indices.shape)))):
        return None
    if starts.dtype != _INDEX or starts.shape != product.shape or starts.strides != (4,):
        return None
    (chosen, run), site = product.ready, product.site
    if not product.starts.startswith(starts) or (run is never and chosen is site.last_choice):
        return None  # without asking the picker, which counts its calls
    if (choice := choose(*site.query)) is not chosen:
        run = product.bind(choice)
    outputs = run({"a": A.data, "b": B, "indices": indices})
    return outputs["y"] if outputs else None


def note_vector_product(site: BoundProblem, A: Any, B: Any) -> None:
    """After a call that took the usual way, so that the next need not."""
    if type(B) is not np.ndarray or getattr(A, "format", None) != "csr":
        return
    arrays = (A.indices, _INDEX), (A.data, _VALUE), (B, _VALUE)
    if all(type(x) is np.ndarray and x.dtype == dtype and x.flags.carray for x, dtype in arrays):
        product = kept.get(key := ("spmv", A.shape, A.indices.shape))
        if len(A.indices) == site.problem.structure.nnz and (not product or product.site is not site):
            kept.put(key, _VectorProduct(site))
