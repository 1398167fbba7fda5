import sqlite3
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from contract import relative_error

from autotune import Picker
from autotune.backends.opencl.stand_ins import STAND_INS
from autotune.cache import Contents, Record, Store, TransferCosts
from autotune.errors import InputError
from autotune.families import all_families, default_pick
from autotune.families.catalogue import lowest_estimate
from autotune.ops import OPERATORS, make_problem
from autotune.ops.operators.elementwise import DIVISIONS
from autotune.ops.operators.sparse import SPARSE
from autotune.selection.lookup import Knowledge, key_of
from autotune.tuning.measure.expected import Expected, random_operands

MATMUL = make_problem("matmul", (64, 48, 96))


def plant(cache, problem, device, time_ms=1.0, source=None, **changes):
    pick = default_pick(problem, device)
    record = Record(pick.family.name, pick.config | changes, time_ms, 0, source or pick.family.source_digest(device))
    Store(cache).open_for_tuning({device.key: device.description})
    Store(cache).save(records={key_of(problem, device): [record]})


def picker(cache, device="cpu"):
    return Picker(cache, device, shipped=False)


def test_an_empty_cache_gives_the_default(cache):
    choice = picker(cache).choose("matmul", (64, 48, 96))
    assert (choice.backend, choice.family, choice.origin, choice.time_ms) == ("cpu", "pointwise", "default", None)
    assert not cache.exists()


def test_origins_in_their_order(cache, cpu_machine):
    cpu = cpu_machine.cpu
    plant(cache, MATMUL, replace(cpu, name="another chip"))
    assert picker(cache).choose("matmul", (64, 48, 96)).origin == "near-device"
    plant(cache, make_problem("matmul", (128, 48, 96)), cpu, time_ms=2)
    near = picker(cache).choose("matmul", (64, 48, 96))
    assert near.origin == "near-shape"
    assert 0.9 < near.time_ms < 1.3
    plant(cache, MATMUL, cpu, source="an older compiler", mr=3, nv=2)
    stale = picker(cache).choose("matmul", (64, 48, 96))
    assert (stale.origin, stale.config["mr"]) == ("stale", 3)
    plant(cache, MATMUL, cpu, time_ms=0.5, mr=4, nv=2)
    exact = picker(cache).choose("matmul", "64x48x96")
    assert (exact.origin, exact.config["mr"], exact.time_ms) == ("exact", 4, 0.5)


@pytest.mark.parametrize(
    ("neighbour", "family"),
    [("1x64x56x56 out_channels=64 kernel=3 stride=2", "winograd"), ("1x64x60x60 out_channels=64 kernel=3", "direct")],
)
def test_a_borrowed_family_must_have_beaten_the_defaults(neighbour, family):
    """Winograd takes no stride."""
    gpu, contents = STAND_INS["mali-g610"], Contents()
    problem, neighbour = (make_problem("conv2d", text) for text in ("1x64x56x56 out_channels=64 kernel=3", neighbour))
    _, winner = lowest_estimate(all_families()["opencl/direct"], neighbour, gpu)
    contents.records.update({key_of(neighbour, gpu): [Record("direct", winner.config, 1.0, 0, "")]})
    known = Knowledge(contents, shipped=False).best(problem, gpu)
    assert default_pick(problem, gpu).family.name == "winograd"
    assert (known.origin, known.pick.family.name) == ("near-shape", family)


@pytest.mark.parametrize("changes", [{"mr": 1000}, {"threads": 4096}, {"mr": "1); abort("}, {"order": "x"}, {"nv": -1}])
def test_a_stored_configuration_is_checked_before_it_is_used(changes, cache, cpu_machine):
    plant(cache, MATMUL, cpu_machine.cpu, **changes)
    choice = picker(cache).choose("matmul", (64, 48, 96))
    assert choice.origin != "exact"
    assert not changes.items() <= choice.config.items()


def test_a_plain_convolution_is_answered_by_the_fused_one(cache, cpu_machine):
    plant(cache, make_problem("conv2d", "1x8x9x9 out_channels=16 kernel=3 padding=1 post=add:c,relu"), cpu_machine.cpu)
    assert picker(cache).choose("conv2d", (1, 8, 9, 9), out_channels=16, kernel=3, padding=1).origin == "exact"


def test_backends_are_ranked_with_their_copies_unless_resident(cache, opencl_machine):
    plant(cache, MATMUL, opencl_machine.cpu, time_ms=1)
    plant(cache, MATMUL, opencl_machine.beside, time_ms=0.5)
    Store(cache).save(links={opencl_machine.beside.key: TransferCosts(0.2, 0.2, 0, 0, 0.01, 0.3)})
    both = picker(cache, "opencl")
    assert both.choose("matmul", (64, 48, 96)).backend == "cpu"
    choice = both.choose("matmul", (64, 48, 96), resident=True)
    assert (choice.backend, choice.time_ms) == ("opencl", 0.5)
    x, w = random_operands(MATMUL)
    assert relative_error(choice(x, w), x @ w) < 1e-5


@pytest.mark.parametrize("op", [op for op, operator in OPERATORS.items() if operator not in SPARSE])
@pytest.mark.slow
def test_a_choice_runs_every_operator(op, cache):
    shape = (
        OPERATORS[op]
        .example.replace("56", "6")
        .replace("x8691", "x91")
        .replace("=26", "=256")
        .replace("1x26x", "1x256x")
    )
    shape = OPERATORS[op].example if op.startswith(("lstm", "gru", "rnn")) else shape
    problem = make_problem(op, shape)
    operands = random_operands(problem)
    if op in ("log", "sqrt", "pow", "rpow", "batch_norm"):
        operands = [np.abs(operand) for operand in operands]
    if op in DIVISIONS:
        operands[1][operands[1] == 0] = 1
    result = picker(cache).choose(op, shape)(*operands)
    assert (result.shape, result.dtype) == (problem.result, problem.result_type.numpy)
    expected = problem.reference(*(operand.astype(problem.dtype.widest) for operand in operands))
    is_rounded = problem.dtype.is_float and problem.result_type.is_float
    assert relative_error(result, expected) < 2e-5 if is_rounded else np.array_equal(result, expected)


@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("matmul", (5, 70, 33), {"dtype": ("uint8", "int8")}),
        ("dense", "5x70x33 dtype=int8,int8,int8", {}),
        (
            "conv2d",
            "1x9x6x7 out_channels=5 kernel=3 padding=1 dtype=uint8,int8,uint8 post=cast:fp32,mul:c,saturate:int8",
            {},
        ),
    ],
)
def test_a_product_of_bytes(op, shape, attributes, cache):
    problem, choice = make_problem(op, shape, **attributes), picker(cache).choose(op, shape, **attributes)
    operands = random_operands(problem)
    assert choice.family == "integer"
    for result in (choice(*operands), choice.bind(*operands[1:])(operands[0])):
        assert result.dtype == problem.result_type.numpy
        assert not Expected.of(problem, operands).mismatch(result)
    if not problem.post:
        bias = np.arange(33, dtype=np.int32)
        np.testing.assert_array_equal(choice(*operands, bias), problem.reference(*operands) + bias)


def test_weights_that_change_in_place_are_packed_again(cache):
    choice, (x, w) = picker(cache).choose("matmul", (64, 48, 96)), random_operands(MATMUL)
    first, run = choice(x, w), choice.bind(w)
    w *= 2
    assert relative_error(choice(x, w), 2 * first) < 1e-6
    assert np.array_equal(run(x), first)


def test_operands_of_a_fused_tail_follow_the_weights(cache):
    choice = picker(cache).choose("conv2d", "1x4x5x5 out_channels=6 kernel=1 post=add:c,relu")
    x, w, bias = np.ones((1, 4, 5, 5)), np.ones((6, 4, 1, 1)), np.arange(-6.0, 0)
    assert np.array_equal(choice(x, w, bias)[0, :, 0, 0], [0, 0, 0, 1, 2, 3])
    assert np.array_equal(choice.bind(w, bias)(x), choice.bind(w)(x, bias))


def test_a_bias_may_follow_the_weights_as_in_torch(cache):
    choice, x, w, bias = picker(cache).choose("dense", (2, 3, 4)), np.ones((2, 3)), np.ones((4, 3)), np.arange(4.0)
    assert choice(x, w, bias).tolist() == choice.bind(w, bias)(x).tolist() == [[3, 4, 5, 6]] * 2
    assert choice(x, w).tolist() == [[3] * 4] * 2


def test_operands_that_do_not_fit_are_named(cache):
    choice, (x, w) = picker(cache).choose("matmul", (64, 48, 96)), random_operands(MATMUL)
    with pytest.raises(InputError, match="operand 1 has the shape 96x48; give 48x96"):
        choice(x, w.T)
    with pytest.raises(InputError, match="takes 2 operands"):
        choice(x)


def test_lists_and_arrays_are_shapes_too(cache):
    one = picker(cache)
    assert (
        one.choose("matmul", [4, 5, 6]) is one.choose("matmul", np.array([4, 5, 6])) is one.choose("matmul", (4, 5, 6))
    )


def test_a_lock_does_not_stop_the_picker(cache, cpu_machine):
    plant(cache, MATMUL, cpu_machine.cpu)
    holder = sqlite3.connect(cache, isolation_level=None)
    holder.execute("BEGIN EXCLUSIVE")
    assert picker(cache).choose("matmul", (64, 48, 96)).origin == "exact"
    holder.close()


def test_an_application_imports_nothing_of_the_tuner():
    program = """
import sys, numpy, autotune
from autotune import picker
picker.choose("matmul", (4, 4, 4))(numpy.ones((4, 4)), numpy.ones((4, 4)))
autotune.load
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "autotune" in loaded
    assert not {"optuna", "joblib", "torch", "onnx", "click", "tqdm", "tabulate"} & set(loaded)
