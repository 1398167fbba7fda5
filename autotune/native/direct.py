"""A run with no Python in it: the built-in function of `kernels/python/direct.c`, which has the same structures."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from ctypes import Structure, addressof, c_int64, c_ssize_t, c_void_p, py_object
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath

from autotune.native.bound import ALIGNED_FROM, Bound
from autotune.native.library import address_of, array
from autotune.native.open_bound import OpenBound
from autotune.native.states import States
from autotune.ops import Array, TensorType
from autotune.ops.dims import are_fixed
from autotune.ops.problem import FAULT, SIZE

DirectRun = Callable[[Any], dict[str, Array] | None]
"""Gives None where Python has to do the run."""

_OBJECTS = (None, dict, np.ndarray, np.dtype(np.uint8), "steps", "entry")
_OF_PYTHON = (
    *("PyCFunction_NewEx", "Py_IncRef", "Py_DecRef", "PyObject_CallNoArgs", "PyObject_GetAttr", "PyLong_AsVoidPtr"),
    *("PyTuple_GetItem", "PyList_Append", "PyList_Size", "PyDict_New", "PyDict_Size", "PyDict_GetItem"),
    *("PyDict_SetItem", "PyErr_Clear", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
_OF_NUMPY = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyArray_SetBaseObject": 282}
"""By their places in its table."""
_NUMPY_ABI = 0x02000000
_MOST_TENSORS = 4096  # a run keeps a few words for each on its thread's stack


class _Tensor(Structure):
    """`direct_tensor`"""

    _fields_ = (
        *(("name", py_object), ("dtype", py_object), ("shape", ctypes.POINTER(c_ssize_t))),
        *((name, c_int64) for name in ("rank", "value_bytes", "is_fault", "late")),
        ("state", c_void_p),
    )


class _Session(Structure):
    """`direct_session`"""

    _fields_ = (
        ("tensors", c_void_p),
        *((name, c_int64) for name in ("inputs", "outputs", "is_open", "sizes", "results", "aligned_from")),
        *(("idle", py_object), ("take", py_object), ("states", c_int64), ("state_bytes", c_int64)),
        *(("now", c_void_p), ("next", c_void_p), ("lock", py_object), ("unlock", py_object)),
    )


def never(inputs: Any) -> None:
    """The direct run of a program that has none."""


@cache
def _interface() -> Any:
    """`py_interface`, or None where objects are laid out in another way, as in a build with no global lock."""
    if sys.implementation.name != "cpython" or object.__basicsize__ != 2 * ctypes.sizeof(c_void_p):
        return None
    try:
        functions = [ctypes.cast(ctypes.pythonapi[name], c_void_p) for name in _OF_PYTHON]
    except AttributeError:  # a program that embeds Python may keep its symbols to itself
        return None
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_void_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = opened(_multiarray_umath._ARRAY_API, None)
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])() != _NUMPY_ABI:
        return None
    return array(c_void_p, [*map(id, _OBJECTS), *functions, *(table[place] for place in _OF_NUMPY.values())])


def _described(name: str, tensor: TensorType, state: Array | None, late: Mapping[str, int]) -> _Tensor:
    shape = state.shape if state is not None else [size if are_fixed(size) else 0 for size in tensor.shape]
    facts = len(shape), tensor.dtype.bytes, name.startswith(FAULT), late.get(name, -1)
    own = _Tensor(dtype=np.dtype(tensor.dtype.numpy), shape=array(c_ssize_t, shape))
    own.rank, own.value_bytes, own.is_fault, own.late = facts
    own.state = None if state is None else address_of(state)
    if not name.startswith((FAULT, SIZE)):
        own.name = name
    return own


def direct_run(bound: Bound | OpenBound, idle: list[Any], states: States) -> DirectRun:
    """For a program of CPU kernels. Each run borrows one of `idle`, which are bound as this one is."""
    program, native, opening = bound.program, bound.context.engine.native, bound.program.opening
    is_plain = not (opening and opening.caches) and program.arena_base <= _MOST_TENSORS
    if not (is_plain and native.has("direct_create") and (interface := _interface())):
        return never
    sizes, results = (sum(len(x.shape) for x in side.values()) for side in (program.inputs, program.outputs))
    late = dict(zip(opening.late if opening else (), count(results)))
    described = [_described(name, x, states.now.get(name), {}) for name, x in program.inputs.items()]
    described += [_described(name, y, states.next.get(name), late) for name, y in program.outputs.items()]
    tensors = array(_Tensor, described)
    session = _Session(
        addressof(tensors),
        *(len(program.inputs), len(program.outputs), bool(opening), sizes, results + len(late), ALIGNED_FROM),
        *(idle, idle.pop, len(states.now), states.memory[0].size, *map(address_of, states.memory[:2])),
        *(states.lock.acquire, states.lock.release),
    )
    create = native.holding_python("direct_create", py_object, c_void_p, py_object)
    run: DirectRun = create(interface, (addressof(session), session, tensors, described, states))
    return run
