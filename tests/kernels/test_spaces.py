import inspect
from pathlib import Path
from typing import get_args

import pytest
from contract import PROBLEMS

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.opencl.device import OpenclDevice
from autotune.errors import InputError
from autotune.families import all_families, default_pick
from autotune.families.common.images import InterleaveItems
from autotune.families.constraints import parse_constraint
from autotune.families.space import Role
from autotune.families.space_files import read_overrides
from autotune.graph.layers import lone_layer
from autotune.ops import make_problem
from autotune.paths import DATA

SPACES = {key: family.space for key, family in all_families().items()}
POINTWISE, MATMUL = all_families()["cpu/pointwise"], make_problem("matmul", (64, 48, 96))
SERVER = CpuDevice("server", "", "avx2", 32768, 1 << 19, 48)
DEVICES = [
    SERVER,
    CpuDevice("phone", "", "neon", 65536, 1 << 19, 6),
    OpenclDevice("small GPU", "", "OpenCL 1.2", "GPU", 4, 64, (64, 64, 1), 4096, 4, 0, ""),
    OpenclDevice("large GPU", "", "OpenCL 3.0", "GPU", 108, 1024, (1024, 1024, 64), 49152, 1, 1 << 27, ""),
]


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.name)
def test_defaults_are_valid_on_devices_that_are_not_here(device):
    for problem in PROBLEMS:
        pick = default_pick(problem, device)
        assert pick.family.pick(problem, device, pick.config) == pick
        launch = pick.launch(lone_layer(problem), device)
        if isinstance(device, CpuDevice):
            assert launch.threads <= device.threads
        else:
            assert all(side <= most for side, most in zip(launch.group, device.max_group_sizes, strict=True))


def test_each_family_has_its_three_files():
    spaces = {
        path.relative_to(DATA / "search_spaces").with_suffix("").as_posix()
        for path in DATA.glob("search_spaces/*/[!_]*")
    }
    assert spaces == {key for key, family in all_families().items() if not family.on_request}
    assert all(family.file.is_file() for family in all_families().values())


@pytest.mark.parametrize("key", ["cpu/pointwise", "opencl/pointwise"])
def test_launch_parameters_need_no_rebuild(key):
    family, device = all_families()[key], SERVER if key.startswith("cpu") else DEVICES[3]
    base = default_pick(MATMUL, device).config | {"split_k": 1, "stage": 0}
    picks = [family.pick(MATMUL, device, base | {n: v}) for n, values in family.space.launched.items() for v in values]
    launches = {pick.launch(lone_layer(MATMUL), device) for pick in picks if pick}
    assert len(launches) > 4
    assert len({launch.kernel for launch in launches}) == 1


def test_open_sizes_give_one_kernel_for_many_shapes():
    problems = [make_problem("conv2d", (1, 8, size, size + 3), out_channels=size, kernel=3) for size in (20, 33, 47)]
    pick = all_families()["cpu/direct"].pick(problems[0], SERVER, {"mr": 4, "nv": 2})
    assert len({pick.launch(lone_layer(problem), SERVER, open_sizes=True).kernel for problem in problems}) == 1
    assert len({pick.launch(lone_layer(problem), SERVER).kernel for problem in problems}) == 3


OVERRIDE = "cpu/pointwise:\n  mr: [4, 11]\n  order: pixels\n  constraints:\n    - threads == 1 and 1 <= nv < 3\n"


@pytest.mark.parametrize(
    "content",
    [
        OVERRIDE.encode(),
        OVERRIDE.replace("\n", "\r\n").encode("utf-8-sig"),
        OVERRIDE.replace("  ", "\t").encode("utf-16"),
    ],
)
def test_a_users_file_replaces_values_and_adds_constraints(content, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    columns = POINTWISE.points(MATMUL, SERVER, read_overrides(tmp_path / "mine.yaml", SPACES)["cpu/pointwise"]).columns
    found = {name: set(columns[name].tolist()) for name in ("mr", "nv", "order", "threads")}
    assert found == {"mr": {4, 11}, "nv": {1, 2}, "order": {"pixels"}, "threads": {1}}


@pytest.mark.parametrize(
    "text", ["# all", "cpu/pointwise:\n#  mr: 4", "cpu/pointwise:\n  mr:\n#  - 4\n  constraints:\n  - # mr > 1"]
)
def test_what_is_commented_out_changes_nothing(text, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    space = (SPACES | read_overrides(tmp_path / "mine.yaml", SPACES))["cpu/pointwise"]
    assert (space.parameters, space.constraints) == (POINTWISE.space.parameters, POINTWISE.space.constraints)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu/pointwise: {mr: [4", "not valid YAML"),
        ("cpu/pointwise: {mr: 4}\ncpu/pointwise: {nv: 1}", "'cpu/pointwise' comes twice.*line 2"),
        ("cpu/pointwise: {mr: 4, mr: 6}", "'mr' comes twice"),
        ("- 1\n- 2", "must map families"),
        ("", "must map families"),
        ("cpu/pointwize: {mr: 4}", "did you mean 'cpu/pointwise'"),
        ("cpu/pointwise: {mrr: 4}", "did you mean 'mr'"),
        ("cpu/pointwise: {mr: []}", "whole numbers"),
        ("cpu/pointwise: {mr: ['4; exit(1)']}", "whole numbers"),
        ("cpu/pointwise: {order: diagonal}", "some of pixels, channels"),
        ("cpu/pointwise: {constraints: [\"open('x')\"]}", "not allowed"),
        ("cpu/pointwise: {constraints: ['mr <']}", "not an expression"),
        ("cpu/pointwise: {constraints: ['size < 4']}", "unknown name 'size'"),
        ("cpu/pointwise: {constraints: ['order < 4']}", "cannot be computed"),
        ("cpu/pointwise: !!python/object:os.PathLike {}", "not valid YAML"),
        (
            f"cpu/pointwise: {{block_kib: {list(range(1, 250))}, threads: {list(range(1, 250))}}}",
            "limit",
        ),
    ],
    ids=range(16),
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        POINTWISE.points(MATMUL, SERVER, read_overrides(tmp_path / "mine.yaml", SPACES)["cpu/pointwise"])


@pytest.mark.parametrize("text", ["a.b", "a[0]", "2 ** 99", "lambda: 1", "'a' * 9", "f(a, b)", "[x for x in y]"])
def test_constraints_are_only_arithmetic(text):
    with pytest.raises(ValueError, match="not allowed"):
        parse_constraint(text)


@pytest.mark.parametrize("key", SPACES)
def test_roles_are_known_and_name_the_spaces_own_parameters(key):
    space = SPACES[key]
    assert space.roles.keys() <= set(get_args(Role)) and set(space.having(*space.roles)) <= space.parameters.keys()
    assert space.having("threads") == ["threads"] * ("threads" in space.parameters)


def test_roles_come_with_included_spaces_and_outlive_an_override(tmp_path):
    (tmp_path / "spaces.yaml").write_text("cpu/winograd: {ah: [4], split: [channels]}")
    (space,) = read_overrides(tmp_path / "spaces.yaml", SPACES).values()
    assert (space.having("variant"), space.having("sharing")) == (["terms", "ah", "aw", "split"], ["split", "grain"])


def test_a_plain_pick_changes_only_the_parameters_of_that_role():
    pick = POINTWISE.pick(
        MATMUL, SERVER, default_pick(MATMUL, SERVER).config | {"mr": 4, "threads": 2, "grain": 4, "split": "channels"}
    )
    assert pick.plain("sharing").config == pick.config | {"grain": 1, "split": "pixels"}
    assert (pick.plain("lossy"), pick.values("threads", "tile_height")) == (pick, {"mr": 4, "threads": 2})


def test_the_manual_shows_the_kernel_and_the_family_that_exist():
    root = Path(__file__).parents[2]
    manual = (root / "docs/kernels.md").read_text(encoding="utf-8").partition("## Writing a kernel")[2]
    kernel, family = (manual.partition(f"```{language}\n")[2].partition("```")[0] for language in ("c", "python"))
    assert kernel == (root / "kernels/common/interleave.h").read_text(encoding="utf-8")
    assert "class " in family
    assert family in inspect.getsource(InterleaveItems)
