import gc
import platform
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from marks import slow
from scipy import sparse

from autotune import AutotuneError, Picker
from autotune import functional as F
from autotune.backends.backend import unit_source
from autotune.backends.cpu.compiler import compile_library, kernel_flags
from autotune.ops.patterns import Pattern
from autotune.recent import Recent
from autotune.runtime.operator_call import kept
from autotune.runtime.sparse import calls
from autotune.runtime.sparse.analysis import ANALYSIS_KERNELS
from autotune.runtime.sparse.passes import as_floats

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def matrix(rows, columns, density=0.1, seed=0):
    return sparse.random_array((rows, columns), density=density, format="csr", dtype=np.float32, rng=seed)


def dense(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def solvable(size):
    return (matrix(size, size) + sparse.eye_array(size, dtype=np.float32) * 4).tocsr()


def close(found, expected):
    found = found.to_dense().numpy() if hasattr(found, "to_dense") else found
    np.testing.assert_allclose(found.toarray() if sparse.issparse(found) else found, expected, rtol=2e-5, atol=2e-5)


def shuffled(a):
    order = np.lexsort((np.random.default_rng(0).random(a.nnz), a.tocoo().row))
    return sparse.csr_array((a.data[order], a.indices[order], a.indptr), a.shape)


def repeated(a):
    return sparse.csr_array((np.repeat(a.data / 2, 2), np.repeat(a.indices, 2), 2 * a.indptr), a.shape)


def wide_indices(a):
    a = a.copy()
    a.indices, a.indptr = a.indices.astype(np.int64), a.indptr.astype(np.int64)
    return a


def in_torch(layout):
    def convert(a):
        torch, entries = pytest.importorskip("torch"), repeated(shuffled(a)).tocoo()
        coo = torch.sparse_coo_tensor(np.array(entries.coords), entries.data, a.shape)
        return coo if layout == "coo" else getattr(coo.coalesce(), f"to_sparse_{layout}")()

    return convert


FORMS = {
    "csr": lambda a: a,
    "unsorted": shuffled,
    "repeated": repeated,
    "int64": wide_indices,
    "csc": sparse.csc_matrix,
    "coo": lambda a: repeated(shuffled(a)).tocoo(),
    "lil": lambda a: a.tolil(),
    "float64": lambda a: a.astype(np.float64),
    **{f"torch {layout}": in_torch(layout) for layout in ("csr", "csc", "coo")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_matrix(form, picker):
    given, (a, b, c), square = (
        FORMS[form],
        (matrix(40, 30), matrix(30, 50, seed=1), matrix(40, 50, seed=2)),
        solvable(30),
    )
    x, left, right = dense(30, 20), dense(40, 20), dense(20, 50)
    close(F.spmm(given(a), x, picker=picker), a @ x)
    close(F.spgemm(given(a), given(b), given(c), 2, 0.5, picker=picker), (2 * a @ b + 0.5 * c).toarray())
    close(F.sddmm(given(c), left, right, 2, 3, picker=picker), 2 * (left @ right) * (c != 0).toarray() + 3 * c)
    close(F.spsm(given(square), x, picker=picker), np.linalg.solve(np.tril(square.toarray()), x))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
def test_each_triangle(lower, unit, picker):
    a, b = solvable(70), dense(70, 20)
    part = np.tril(a.toarray(), -1) if lower else np.triu(a.toarray(), 1)
    expected = np.linalg.solve(part + np.diag(np.ones(70) if unit else a.diagonal()), -2 * b)
    close(F.spsm(a, b, lower, unit, -2, picker=picker), expected)
    assert F.spsm(a, b, lower, unit, -2, out=b, picker=picker) is b
    close(b, expected)


def test_vectors_views_and_halves(picker):
    a, x = matrix(40, 30), dense(30, 50)
    for b in (x[:, 0], x[:, :20], dense(20, 30).T, x[::-1, :20]):
        close(F.spmm(a, b, picker=picker), a @ b)
    for out in (np.empty((40, 20), np.float32), np.empty((40, 50), np.float32)[:, :20]):
        close(F.spmm(a, x[:, :20], out=out, picker=picker), a @ x[:, :20])
    left, right = dense(40, 20).astype(np.float16), dense(30, 20).astype(np.float16).T
    found = F.sddmm(a, left, right, picker=picker)
    assert found.dtype == np.float32
    close(found, (left.astype(float) @ right.astype(float)) * (a != 0).toarray())


def test_nothing_to_compute(picker):
    none, c = sparse.csr_array((6, 6), dtype=np.float32), matrix(6, 6, 0.5)
    close(F.spmm(none, dense(6, 3), picker=picker), np.zeros((6, 3)))
    close(F.spmm(c, dense(6, 0), picker=picker), np.zeros((6, 0)))
    close(F.spmm(c[:0], dense(6), picker=picker), np.zeros(0))
    close(F.spgemm(none, c, c, beta=2, picker=picker), 2 * c.toarray())
    close(F.sddmm(c, dense(6, 0), dense(0, 6), beta=2, picker=picker), 2 * c.toarray())
    close(F.spsm(none, dense(6, 20), unit_diagonal=True, alpha=2, picker=picker), 2 * dense(6, 20))
    assert F.spgemm(c, none, picker=picker).nnz == F.sddmm(none, dense(6, 2), dense(2, 6), picker=picker).nnz == 0


def test_a_zero_beta_does_not_read_c(picker):
    a, c = matrix(9, 9, 0.3), matrix(9, 9, 0.3, seed=1) * np.nan
    assert np.isfinite(F.sddmm(c, dense(9, 20), dense(20, 9), picker=picker).data).all()
    close(F.spgemm(a, a, c, picker=picker), (a @ a).toarray())


def test_results_are_canonical_and_the_callers_own():
    a = sparse.csr_matrix(shuffled(matrix(50, 50)))
    before, result = a.indices.copy(), F.spgemm(a, a)
    result.check_format()
    assert isinstance(result, sparse.csr_matrix)
    assert sparse.csr_array((result.data, result.indices, result.indptr)).has_canonical_format
    result.indices[:], result.indptr[:] = 0, 0
    close(F.spgemm(a, a), (a @ a).toarray())
    assert (a.indices == before).all()


def test_a_pattern_is_analysed_once_and_a_changed_one_again(monkeypatch):
    analysed, analyse = [], calls.analyse_product
    monkeypatch.setattr(calls, "analyse_product", lambda *given: analysed.append(given) or analyse(*given))
    a = matrix(300, 300, 0.02, seed=77)
    for scale in (1, 2, 3):
        close(F.spgemm(a * scale, a.copy()), scale * (a @ a).toarray())
    assert len(analysed) == 1
    a.indices[1] = (a.indices[1] + 1) % 300
    close(F.spgemm(a, a), a.toarray() @ a.toarray())
    assert len(analysed) == 2


def test_similar_matrices_share_a_key_and_different_ones_do_not():
    def key(a, op="spmm"):
        return F.problem(op, a, dense(a.shape[1], 8)).text

    size, eye = 4000, sparse.eye_array(4000)
    usual, heavy = matrix(size, size, 0.002), matrix(size, size, 0.002).tolil()
    heavy[7] = 1
    banded = sparse.diags_array([1.0] * 8, offsets=range(8), shape=(size, size))
    assert key(usual) == key(matrix(4200, 3900, 0.0021, seed=1))
    assert len({key(a) for a in (usual, heavy, banded, matrix(size, size, 0.02), matrix(400, size, 0.02))}) == 5
    chain = sparse.eye_array(size, k=-1)
    assert key(eye + chain, "spsm") != key(eye + chain.multiply(np.arange(size) % 8 > 0), "spsm")


def test_memory_follows_the_non_zeros_whatever_the_width():
    columns = np.array([5, 1 << 29, (1 << 30) - 1])
    a, b = matrix(50, 3, 0.5), sparse.csr_array((np.arange(1.0, 4), columns, range(4)), (3, 1 << 30))
    F.spgemm(a, a.T)
    tracemalloc.start()
    found, peak = F.spgemm(a, b), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20
    assert (found.indices == columns[a.indices]).all()
    close(found.data, a.data * (a.indices + 1))


def test_what_is_kept_is_bounded(monkeypatch):
    """No other cache holds on to a pattern either, although each of these is a problem of its own."""

    def patterns():
        gc.collect()
        return sum(type(value) is Pattern and value.columns == 207 for value in gc.get_objects())

    for name, value in vars(Recent(50_000, lambda value: value.bytes, least=8)).items():
        monkeypatch.setattr(kept, name, value)
    for seed in range(20):
        F.spmm(matrix(200 + seed, 207, seed=seed), dense(207, 2))
    assert len(kept.items()) == 8
    assert patterns() == 4


def test_a_vector_is_multiplied_from_the_callers_indices_which_may_change(cache, monkeypatch):
    a, x, picker = matrix(300, 70), dense(70), Picker(cache, "cpu")
    F.spmm(a, x, picker=picker)
    with monkeypatch.context() as patch:
        patch.setattr(calls, "read_sparse", lambda *_: pytest.fail("the indices were compared"))
        a.indices[:] = np.random.default_rng(0).integers(0, 70, a.nnz)  # in no order, and with repeats
        close(F.spmm(a, x, picker=picker), a @ x)
    for place, stray in ((0, -1), (a.nnz // 2, 70), (a.nnz - 1, 2**31 - 1)):
        with pytest.raises(AutotuneError, match=f"index {stray} at entry {place}, out of range"):
            F.spmm(changed(a, indices=(place, stray)), x, picker=picker)
    a.indptr[5] = a.indptr[4]
    close(F.spmm(a, x, picker=picker), a @ x)


def test_threads_share_a_pattern(picker):
    a = matrix(200, 200)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: F.spgemm(a * scale, a, picker=picker) / scale, range(1, 30)))
    for result in results:
        close(result, (a @ a).toarray())


def changed(a, **arrays):
    a = a.copy()
    for name, (index, value) in arrays.items():
        getattr(a, name)[index] = value
    return a


def cut_short(a):
    a.data = a.data[:-1]
    return a


A, X = solvable(20), dense(20, 4)
COLUMN = sparse.csr_array(np.ones((50_000, 1), np.float32))
BAD = {
    "column index 20 at entry 3, out of range": lambda: F.spmm(changed(A, indices=(3, 20)), X),
    "column index -1": lambda: F.spgemm(A, changed(A, indices=(0, -1))),
    "column index 4294967297": lambda: F.spmm(changed(wide_indices(A), indices=(0, (1 << 32) + 1)), X),
    "row index 99": lambda: F.sddmm(changed(A.tocoo(), row=(2, 99)), X, X.T),
    "row index 21": lambda: F.spsm(changed(A.tocsc(), indices=(2, 21)), X),
    "row 4 of A ends before it starts": lambda: F.spmm(changed(A, indptr=(4, 999)), X),
    "pointers of A run from 0 to 999": lambda: F.spmm(changed(A, indptr=(20, 999)), X),
    "values; give one for each": lambda: F.spmm(cut_short(A.copy()), X),
    "A is 20x20 and B is 4x20": lambda: F.spmm(A, X.T),
    "give a B of 20 rows": lambda: F.spgemm(A, A[:5]),
    "give a C of 20x20": lambda: F.spgemm(A, A, A[:5]),
    "B as KxN": lambda: F.sddmm(A, X, X),
    "give a square matrix": lambda: F.spsm(A[:5], X),
    "diagonal in row 7,": lambda: F.spsm(A.multiply(np.arange(20) != 7).tocsr(), X),
    "diagonal in row 9,": lambda: F.spsm(A - sparse.diags_array(A.diagonal() * (np.arange(20) == 9)), X),
    "at least 2,500,000,000 non-zeros, past the limit": lambda: F.spgemm(COLUMN, COLUMN.T),
    "50000x50000 is past the limit": lambda: F.spmm(COLUMN, np.ones((1, 50_000))),
    "of the type ndarray; give a sparse matrix": lambda: F.spmm(A.toarray(), X),
    "B is a sparse matrix": lambda: F.spmm(A, A),
    "complex": lambda: F.spmm(A * 1j, X),
    "alpha is None": lambda: F.spgemm(A, A, alpha=None),
    "out has the shape": lambda: F.spmm(A, X, out=X[:3]),
    "out is not a writable array of float32": lambda: F.spmm(A, X, out=X.astype(float)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_before_a_kernel_runs(message, monkeypatch):
    F.spsm(A, X)
    monkeypatch.setattr("autotune.runtime.operator_call.BoundProblem.run", lambda *_: pytest.fail("a kernel ran"))
    with pytest.raises(AutotuneError, match=message):
        BAD[message]()


@pytest.mark.parametrize("place", [1, 300_003, -1])
def test_one_changed_index_among_very_many_is_noticed(place):
    count = 600_001
    a = sparse.csr_array((np.ones(count, np.float32), np.zeros(count, np.int32), np.arange(count + 1)), (count, 2))
    x = np.array([1, 2], np.float32)
    assert F.spmm(a, x).sum() == F.spmm(a, x).sum() == count
    a.indices[place] = 1
    assert F.spmm(a, x)[place] == 2
    a.indices[place] = 2
    with pytest.raises(AutotuneError, match="out of range"):
        F.spmm(a, x)


@pytest.mark.parametrize("pivot", [1e-36, 3e38])
def test_a_pivot_whose_reciprocal_is_no_normal_float(pivot, picker):
    a = sparse.csr_array(np.array([[pivot, 0], [1, 1]], np.float32))
    close(F.spsm(a, np.array([pivot, 3], np.float32), picker=picker), np.array([1, 2]))


@pytest.mark.parametrize("count", [1027, 65536])
def test_every_half_is_widened_exactly(count):
    halves = np.arange(65536, dtype=np.uint16)[-count:].view(np.float16)
    wide, expected = as_floats(Picker()._builder, "B", halves), halves.astype(np.float32)
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(np.signbit(wide), np.signbit(expected))


@pytest.mark.parametrize("instruction_set", ["generic", "avx2", "avx512"])
@pytest.mark.parametrize("compiler", ["gcc", slow("clang")])
def test_the_analyses_compile_for_other_processors(compiler, instruction_set, monkeypatch):
    if not shutil.which(compiler) or platform.machine() != "x86_64":
        pytest.skip(f"{compiler} for x86-64 is not installed")
    monkeypatch.setenv("CC", compiler)
    library = compile_library(unit_source(ANALYSIS_KERNELS), kernel_flags(instruction_set))
    assert all(kernel.symbol.encode() in library for kernel in ANALYSIS_KERNELS)
