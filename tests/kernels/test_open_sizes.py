"""One binary of any family is right at every size that its tile fits, whatever size it was chosen for."""

import os
import random
from dataclasses import replace

import pytest
from contract import PROBLEMS, failures

from autotune.errors import InputError
from autotune.families import Family, Launch, Pick, all_families
from autotune.graph.layers import lone_layer
from autotune.graph.view import View
from autotune.ops.dims import FixedSizeError, Scope, at
from autotune.tuning.measure.harness import isolated

DRAWS = int(os.environ.get("AUTOTUNE_CONTRACT_DRAWS", "1"))
FAMILIES = [family for family in all_families().values() if family.backend != "torch"]
FIXED = (
    "pad",
    "dist",
    "scipy",
    "sddmm",
    "spgemm",
    "spmm",
    "spmv",
    "spsm",
)  # a pad is rewritten, and the others are never in a model


def opened(problem, scope):
    """With axes for the batch, the rows and the columns of an image, or else for the two sizes before the last."""
    first = problem.shapes[0]
    if problem.operator.spatial:
        places = (0,) if problem.op == "depth_to_space" else (0, 2, 3)
    else:
        places = (0,) if problem.weights else range(len(first))[-3:-1] or range(len(first))
    scope.typical = {f"a{place}": first[place] for place in places}
    own = tuple(scope.axis(f"a{place}") if place in places else size for place, size in enumerate(first))
    others = [
        tuple(
            own[place] if len(shape) == len(first) and size == first[place] != 1 and place < len(first) - 1 else size
            for place, size in enumerate(shape)
        )
        for shape in problem.shapes[1:]
    ]
    bare = replace(problem, shapes=problem.operator.canonical((own, *others), dict(problem.attributes)))
    post = [
        replace(
            link,
            operand=link.operand
            and tuple(n if n == 1 else whole for n, whole in zip(link.operand, bare.result, strict=True)),
        )
        for link in problem.post
    ]
    return replace(bare, post=tuple(post))


def fixed(value, sizes):
    if isinstance(value, Launch):
        names = {"integers", "arguments", "scratch", "grid", "planes", "then"} & vars(value).keys()
        return replace(value, **{name: fixed(getattr(value, name), sizes) for name in names})
    if isinstance(value, View):
        return replace(value, **{name: fixed(getattr(value, name), sizes) for name in ("offset", "shape", "strides")})
    return tuple(fixed(item, sizes) for item in value) if isinstance(value, tuple) else at(value, sizes)


def cases_of(family, device, count):
    generator, cases = random.Random(0), []
    problems = [p for p in PROBLEMS if family.runs(p) and bool(p.arithmetic) == bool(family.formats)]
    for usual in generator.sample(problems, len(problems)):
        points, scope = family.points(usual, device), Scope()
        pick = Pick.of(family, points.config(generator.randrange(len(points))))
        try:
            layer = isolated(lone_layer(problem := opened(usual, scope)))
            if not family.runs(problem):
                continue
            launch = pick.launch(layer, device)
        except (FixedSizeError, InputError):
            continue
        room, height = family.tile_room(problem, pick.config), max(pick.values("tile_height").values(), default=0)
        drawn = [
            {name: generator.choice([1, 1, 2, 3, height or 5, 7, 9, 19]) for name in scope.typical} for _ in range(40)
        ]
        fitting = [s for s in drawn if all(at(size, s) >= 0 for size in (*scope.guards, (room or 0) - height))]
        fitting.sort(key=lambda sizes: sum(sizes.values()))
        for sizes in fitting[:: max(len(fitting) // 2 - 1, 1)][:3]:
            views = {name: fixed(getattr(layer, name), sizes) for name in ("operands", "result")}
            cases.append((replace(layer, problem=problem.at(sizes), **views), pick, fixed(launch, sizes)))
        if len({launch.kernel for _, _, launch in cases}) >= count:
            break
    return cases


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_a_family_with_a_tile_says_how_high_it_may_be(family):
    assert not family.space.having("tile_height") or type(family).tile_room is not Family.tile_room


@pytest.mark.parametrize(("backend", "count"), [("cpu", 2), pytest.param("opencl", 1, marks=pytest.mark.slow)])
def test_every_family_at_other_sizes(backend, count, request, cache):
    machine = request.getfixturevalue(f"{backend}_machine")
    families = [family for family in FAMILIES if family.backend == backend and family.name not in FIXED]
    cases = {family: cases_of(family, machine.devices[backend], count * DRAWS) for family in families}
    assert [family for family, own in cases.items() if not own] == []
    assert failures(machine, [case for own in cases.values() for case in own], cache) == []
