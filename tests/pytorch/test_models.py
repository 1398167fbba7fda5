"""Modules, exported programs, files and weights, and what goes wrong with them."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
safetensors = pytest.importorskip("safetensors.torch", reason="the torch extra is not installed")

from torch_modules import Calls, Small, assert_close, trained

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models import read_model, read_open
from autotune.models.axes import OpenShapes
from autotune.models.torch_model import TorchModel
from autotune.planning.model import Model
from autotune.reports.tuning import summary

X = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
FACTORY = ["--model", "torch_modules:Small", "--input-shape", "1x3x8x8"]


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, batch = tmp_path_factory.mktemp("programs") / "small.pt2", torch.export.Dim("batch", max=16)
    torch.export.save(torch.export.export(trained(), (X.repeat(2, 1, 1, 1),), dynamic_shapes=({0: batch},)), path)
    return path


def refusal(capsys, *arguments):
    assert run(list(map(str, arguments))) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def edited(source, target, suffix, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return target


def test_a_session_takes_and_returns_tensors_of_any_strides():
    module = trained()
    session = autotune.load(module, example_inputs=(X,), device="cpu")
    for x in (X.contiguous(memory_format=torch.channels_last), X.transpose(2, 3), X.clone().requires_grad_()):
        found = session.run({"x": x})["output"]
        assert isinstance(found, torch.Tensor)
        assert_close(found, module(x))
    assert isinstance(session.run({"x": X.numpy()})["output"], np.ndarray)


def test_a_choice_takes_and_returns_tensors():
    layer, choice = torch.nn.Conv2d(3, 4, 3), autotune.picker.choose("conv2d", (1, 3, 8, 8), out_channels=4, kernel=3)
    found = choice(X.contiguous(memory_format=torch.channels_last), layer.weight, layer.bias)
    assert isinstance(found, torch.Tensor)
    assert_close(found, layer(X))


def test_nothing_else_imports_torch():
    code = (
        "import autotune, autotune.cli.app, autotune.tuning.stages.pipeline, sys, numpy as n; x = n.ones((2, 2), 'f');"
    )
    code += "autotune.picker.choose('matmul', (2, 2, 2))(x, x); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_file_serves_its_open_axis_and_refuses_other_sizes(saved):
    session = autotune.load(saved, device="cpu")
    for x in (X, torch.randn(3, 3, 8, 8)):
        assert_close(session.run({"x": x}), trained()(x))
    for shape, allowed in (((17, 3, 8, 8), "1 to 16 along axis 0"), ((1, 3, 9, 8), "8 along axis 2")):
        with pytest.raises(InputError, match=allowed):
            read_model(saved, {"x": shape})


def test_a_file_is_read_once_for_all_the_sizes_in_its_range(saved, monkeypatch):
    session = autotune.load(saved, device="cpu", axes={"batch": "2..4"})
    with monkeypatch.context() as patch:
        patch.delattr("autotune.models.pytorch.reader.read_archive")
        for x in (torch.randn(batch, 3, 8, 8) for batch in (2, 5, 16)):
            assert_close(session.run({"x": x}), trained()(x))
    with pytest.raises(InputError, match=r"batch (is|=) 17.* 16"):
        session.run({"x": torch.randn(17, 3, 8, 8)})


def test_what_the_exporter_assumed_of_a_programs_sizes_is_kept(tmp_path):
    module, auto = Calls(lambda x: x + 1 if x.shape[0] > x.shape[1] else x - 1), torch.export.Dim.AUTO
    program = torch.export.export(module, (torch.zeros(5, 3),), dynamic_shapes=({0: auto, 1: auto},))
    torch.export.save(program, tmp_path / "tall.pt2")
    for model in (program, tmp_path / "tall.pt2"):
        graph = read_open(model, axes := OpenShapes())
        assert graph.input_shapes["x"][0] - graph.input_shapes["x"][1] - 1 in axes.guards
        assert read_model(model, {"x": (9, 8)}).output_shapes == {"output": (9, 8)}
        with pytest.raises(InputError, match="batch > x:1"):
            read_model(model, {"x": (3, 5)})


def test_a_module_with_open_axes_keeps_its_branches_on_sizes():
    def function(x):
        traced.append(1)
        return x + 1 if x.shape[1] == 1 else x * x.shape[1] if x.shape[1] < 10 else x[:, 3:].relu()

    module, traced = Calls(function).eval(), []
    session = autotune.load(module, example_inputs=torch.zeros(2, 4), axes={"x:1": "4,6"}, device="cpu")
    for length, is_new in ((9, False), (2, False), (10, True), (33, False), (1, True), (5, False)):
        traced.clear()
        found = session.run({"x": (x := torch.randn(2, length))})
        assert bool(traced) == is_new
        assert_close(found, module(x))
    with pytest.raises(InputError, match="x:1"):
        autotune.load(module, example_inputs=torch.zeros(2, 4), axes={"x:2": 8})


def test_keywords_named_outputs_and_control_flow_survive_a_file(tmp_path):
    class Named(torch.nn.Module):
        def forward(self, x, scale, *, mask):
            y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
            return {"scores": (y * scale).masked_fill(mask, -torch.inf), "parts": x.split(2, 1), "absent": None}

    module, mask = Named().eval(), X > 1
    torch.export.save(program := torch.export.export(module, (X, 3), {"mask": mask}), tmp_path / "named.pt2")
    expected = module(X, 3, mask=mask)
    for model in (program, tmp_path / "named.pt2", TorchModel(module, {"x": X, "scale": 3, "mask": mask})):
        found = read_model(model).reference({"x": X.numpy(), "mask": mask.numpy()})
        assert list(found) == ["scores", "parts_0", "parts_1"]
        assert_close(found, [expected["scores"], *expected["parts"]])


def test_every_route_gives_the_cache_key_of_onnx(saved, tmp_path):
    module = trained()
    torch.onnx.export(module, (X,), tmp_path / "small.onnx", dynamo=False)
    routes = (tmp_path / "small.onnx", saved, "torch_modules:Small", TorchModel(module, X))
    models = [Model(read_model(route, {None: X.shape})) for route in routes]
    assert len({tuple(model.network().distinct) for model in models}) == len({model.digest for model in models}) == 1


@torch.library.custom_op("autotune_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def test_the_report_names_what_torch_runs_with_its_share(cache):
    twice.register_fake(torch.empty_like)
    module = Calls(lambda x: torch.ops.autotune_tests.twice(x.relu()).cumsum(1)).eval()
    report = autotune.tune(module, example_inputs=X, device="cpu", budget=1, cache=cache)
    assert sorted(row["operators"] for row in report.fallback) == [["aten.cumsum"], ["autotune_tests.twice"]]
    assert 0 < sum(row["share"] for row in report.fallback) < 1 and report.max_error < 1e-5
    assert "aten.cumsum" in summary(report).partition("Share of the time")[2]


@pytest.mark.parametrize("kind", ["safetensors", "checkpoint", "wrapped"])
def test_weights_reach_the_module(kind, tmp_path, saved):
    module, weights, output = trained(seed=3), tmp_path / "weights", tmp_path / "out.npz"
    state = module.state_dict()
    wrapped = {"epoch": 1, "state_dict": {f"module.{name}": value for name, value in state.items()}}
    (safetensors.save_file if kind == "safetensors" else torch.save)(wrapped if kind == "wrapped" else state, weights)
    np.save(tmp_path / "x.npy", X.numpy())
    model = ["--model", saved] if kind == "wrapped" else FACTORY
    assert (
        run(list(map(str, ["run", *model, "--weights", weights, "--input", tmp_path / "x.npy", "--output", output])))
        == 0
    )
    assert_close(dict(np.load(output)), module(X))


def test_weights_that_do_not_fit_are_named(capsys, tmp_path):
    state = {name: value for name, value in Small(4).state_dict().items() if name != "head.bias"}
    torch.save(state | {"extra": X}, tmp_path / "w.pt")
    line = refusal(capsys, "inspect", *FACTORY, "--weights", tmp_path / "w.pt")
    assert all(text in line for text in ("missing ('head.bias')", "unexpected ('extra')", "4x3x3x3, not 8x3x3x3"))


def test_nothing_is_unpickled_or_evaluated(capsys, tmp_path, saved):
    sprung, pickled = tmp_path / "sprung", tmp_path / "w.pt"
    torch.save({"weight": Trap(sprung)}, pickled)
    assert "safetensors" in refusal(capsys, "inspect", *FACTORY, "--weights", pickled)
    assert "--weights" in refusal(capsys, "inspect", "--model", pickled)
    for suffix, old, new, message in (
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "unpickling"),
        ("model.json", b"torch.ops.aten.conv2d.default", b"os.system", "not allowed"),
    ):
        path = edited(saved, tmp_path / "edited.pt2", suffix, lambda data, a=old, b=new: data.replace(a, b))
        assert message in refusal(capsys, "inspect", "--model", path)
    path = edited(saved, tmp_path / "edited.pt2", "sample_inputs/model.pt", lambda _: pickled.read_bytes())
    assert run(["inspect", "--json", "--model", str(path)]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == {"output": [2, 5]} and not sprung.exists()


def test_other_bad_input_gets_one_line(capsys, tmp_path, saved):
    (cut := tmp_path / "cut.pt2").write_bytes(saved.read_bytes()[:2000])
    for message, *arguments in (
        ("not a whole exported program", "--model", cut),
        ("No module named 'absent'", "--model", "absent.models:make"),
        ("did you mean 'Small'", "--model", "torch_modules:Smal"),
        ("gave a str", "--model", "os:getcwd"),
        ("--input-shape", "--model", "torch_modules:Small"),
        ("torch_modules.py", "--model", "torch_modules:Small", "--input-shape", "1x4x8x8"),
        ("is for a torch module", "--model", "resnet18", "--weights", cut),
        ("neither whole safetensors", *FACTORY, "--weights", cut),
    ):
        assert message in refusal(capsys, "inspect", *arguments)


def test_a_module_that_cannot_be_exported_has_its_place_named():
    def branching(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(InputError, match=rf"test_models.py:{branching.__code__.co_firstlineno + 1} in branching"):
        autotune.load(Calls(branching).eval(), example_inputs=X)


@pytest.mark.parametrize("make", [Small, torch.nn.Dropout])
def test_training_mode_is_refused_and_left_alone(make):
    module = make()
    with pytest.raises(InputError, match=r"training mode.*\.eval\(\)"):
        autotune.load(module, example_inputs=X)
    assert module.training and not any(module.state_dict().get("stem.1.running_mean", ()))


def test_a_bundle_and_a_library_refuse_what_torch_runs(capsys, tmp_path):
    torch.export.save(torch.export.export(Calls(lambda x: x.cumsum(1)), (X,)), path := tmp_path / "sums.pt2")
    assert "aten.cumsum" in refusal(capsys, "export", "--model", path, "--output", tmp_path / "library")
