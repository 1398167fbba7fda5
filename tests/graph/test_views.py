import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.graph.view import View, joined, parts
from autotune.planning.binding import rectangles
from autotune.planning.memory import Lifetime, arena_offsets, shared_slots, threaded_offsets

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
MEMORY = np.arange(20000, dtype=np.float32)


@st.composite
def views(draw):
    shape = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4)))
    view = View.dense("b", shape, tuple(draw(st.permutations(range(len(shape))))), draw(st.sampled_from([0, 8])))
    axis = draw(st.integers(0, len(shape) - 1))
    start = draw(st.integers(0, shape[axis] - 1))
    return view.sliced(axis, start, draw(st.integers(1, shape[axis] - start)))


@seeded
@given(views(), st.data())
def test_a_reshaped_view_holds_the_same_values(view, data):
    first = data.draw(st.sampled_from([n for n in range(1, view.size + 1) if view.size % n == 0]))
    shape = (first, 1, view.size // first)
    reshaped = view.reshaped(shape)
    if reshaped is None:
        assert not np.shares_memory(view.of(MEMORY).reshape(shape), MEMORY)
    else:
        assert np.array_equal(reshaped.of(MEMORY), view.of(MEMORY).reshape(shape))


@seeded
@given(views())
def test_rectangles_cover_exactly_the_view(view):
    covered = [
        offset + row * pitch + column
        for offset, (length, rows, pitch) in rectangles(view)
        for row, column in itertools.product(range(rows), range(length))
    ]
    assert sorted(covered) == sorted(4 * int(place) + byte for place in view.of(MEMORY).ravel() for byte in range(4))


def test_neighbours_join_and_others_do_not():
    whole = View.dense("b", (1, 9, 2, 2), (0, 2, 3, 1))
    a, b, c = parts(whole, 1, [1, 3, 5])
    assert joined([a, b, c], 1) == whole
    assert joined([a, c], 1) is None
    assert joined([b, a], 1) is None


@seeded
@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(0, 9), st.integers(0, 4)), max_size=12))
@pytest.mark.parametrize("place", [arena_offsets, threaded_offsets])
def test_buffers_that_live_together_never_share_memory(place, drawn):
    lifetimes = {str(i): Lifetime(size, first, first + span) for i, (size, first, span) in enumerate(drawn)}
    (offsets, total), (slots, sizes) = place(lifetimes), shared_slots(lifetimes)
    for name, lifetime in lifetimes.items():
        assert offsets[name] + lifetime.size <= total
        assert lifetime.size <= sizes[slots[name]]
    for (a, first), (b, second) in itertools.combinations(lifetimes.items(), 2):
        if first.first <= second.last and second.first <= first.last:
            assert offsets[a] + first.size <= offsets[b] or offsets[b] + second.size <= offsets[a]
            assert slots[a] != slots[b]


def test_buffers_that_take_turns_have_one_middle():
    lifetimes = {step: Lifetime(size, step, step + 1) for step, size in enumerate([2560, 1280, 640, 256, 1280])}
    offsets, total = threaded_offsets(lifetimes)
    assert [offsets[step] + lifetime.size // 2 for step, lifetime in lifetimes.items()] == [1280, 3200] * 2 + [1280]
    assert total == 3840


def test_an_arena_does_not_grow_much_for_that():
    lifetimes = {"large": Lifetime(6400, 0, 0)} | {str(n): Lifetime(640, 1, 1) for n in range(10)}
    assert threaded_offsets(lifetimes)[1] == 6400


def test_a_chain_needs_two_buffers():
    assert arena_offsets({str(step): Lifetime(640, step, step + 1) for step in range(20)})[1] == 1280
