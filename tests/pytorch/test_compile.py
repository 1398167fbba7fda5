"""`torch.compile(model, backend="autotune")`"""

import gc
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from simulation import make_narrow_faster
from torch_modules import Calls, Decoder, assert_close, trained

import autotune
from autotune import errors
from autotune.cache import Store
from autotune.compiling import compiled
from autotune.compiling.backend import backend

X = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def sessions(entry_point, monkeypatch):
    """Those that the backend has made."""
    made = []
    torch.compiler.reset()
    monkeypatch.setattr(errors, "_warned", set())
    monkeypatch.setattr(compiled, "load", lambda *a, **k: made.append(autotune.load(*a, **k)) or made[-1])
    with torch.no_grad():
        yield made


def test_sizes_and_graphs_share_their_packed_weights(sessions, cache):
    module = torch.nn.Linear(64, 128, bias=False).eval()
    fast = torch.compile(module, backend="autotune", options={"cache": cache})
    for rows in (48, 96, 1, 192, 7):
        assert_close(fast(x := torch.randn(rows, 64)), module(x))
    assert [session.inputs["inputs_0"][0] for session in sessions] == [48, 96, 1]
    assert (
        len({id(memory) for session in sessions for memory in session._runner.bound.constants if memory.size > 999})
        == 1
    )


def test_it_builds_once_tunes_nothing_and_takes_any_strides(sessions, cache):
    module = trained()
    fast = torch.compile(module, backend="autotune", options={"cache": cache})
    first = fast(X)
    assert_close([fast(-X), first], [module(-X), module(X)])
    assert_close(fast(X), module(X))  # running in torch is no change of weights
    assert [session.notes for session in sessions] == [[]] and not cache.exists()
    for x in (X.contiguous(memory_format=torch.channels_last), X.transpose(2, 3)):
        assert_close(fast(x), module(x))


def test_it_tunes_when_asked_and_shares_the_plan_with_load(cache):
    module = trained()
    options = {"tune": True, "budget": 1, "cache": cache, "device": "cpu"}
    assert_close(torch.compile(module, backend="autotune", options=options)(X), module(X))
    session = autotune.load(module, example_inputs=X, cache=cache)
    assert len(Store(cache).read().plans) == 1 and {layer.origin for layer in session.layers} == {"exact"}
    (plan,) = (record := autotune.compile_report()[-1]).plans  # the budget was too small for a search
    assert plan.tuned == plan.coverage["timed_default"]["layers"] == len(session.layers)
    assert "with only a timed default (100% of the time)" in str(record) and "tuned" not in str(record)


def test_changed_weights_never_give_stale_results(sessions):
    module = trained()
    fast, other = (torch.compile(m, backend="autotune") for m in (module, lambda x: module(x) * 1))
    values = module.head.bias.detach().numpy()
    changes = [
        lambda: module.mix.weight.mul_(2),
        lambda: module.stem[0].weight.data[3, 1, 1, 1].add_(5),
        lambda: module.stem[1].running_mean.data.add_(1),
        lambda: values.__iadd__(1),
        lambda: setattr(module.head.weight, "data", torch.randn(5, 8)),
        lambda: setattr(module.mix, "bias", torch.nn.Parameter(torch.from_numpy(torch.randn(8).numpy()))),
        lambda: module.load_state_dict(trained(seed=1).state_dict()),
    ]
    for change in (lambda: None, *changes):
        change()
        assert_close([fast(X), other(X), fast(X), other(X)], [module(X)] * 4)
    built = len(sessions)
    for _ in range(10):
        changes[0]()
        assert_close(fast(X) / module(X), torch.ones(1, 5))
    assert len(sessions) == built + compiled.PATIENCE


def test_inference_mode_and_weights_that_torch_does_not_own(sessions):
    module = trained()
    module.mix.weight.data = torch.from_numpy(module.mix.weight.numpy().copy())
    fast = torch.compile(module, backend="autotune")
    for change in (lambda: None, lambda: module.mix.weight.data.mul_(2), lambda: module.mix.weight[3, 2].add_(1)):
        change()
        with torch.inference_mode():
            assert_close([fast(X.clone()), fast(X.clone())], [module(X)] * 2)
    assert len(sessions) == 3


def test_two_modules_of_one_class_keep_their_own_weights():
    modules = [trained(seed=seed) for seed in (0, 1)]
    for module in modules * 2:
        assert_close(torch.compile(module, backend="autotune")(X), module(X))


def test_one_plan_serves_open_sizes_with_results_that_follow_from_them(sessions):
    def function(x, start):
        y = (x.relu().reshape(x.shape[0] * 2, -1) / x.shape[1]).t() + start
        return y, y[1:], x[:, 1], x.cumsum(0)[: x.shape[0] // 2], x.shape[0] + 1

    fast = torch.compile(function, backend="autotune", dynamic=True)
    for shape, start in (((5, 6), 9), ((7, 12), 1000), ((4, 8), 3)):
        found, expected = fast(x := torch.randn(shape), start), function(x, start)
        assert_close(found[:-1], expected[:-1])
        assert found[-1] == len(x) + 1 and [y.stride() for y in found[:-1]] == [y.stride() for y in expected[:-1]]
        assert found[1].data_ptr() == found[0][1].data_ptr() and found[2].data_ptr() == x[0, 1].data_ptr()
    said = str(autotune.compile_report()[-1])
    assert (
        len(sessions) == 1 and "aten.cumsum" in said and "with no current measurement, 1 in another framework" in said
    )


def test_sizes_that_cannot_be_open_get_a_plan_each_up_to_the_limit(sessions):
    module = Calls(lambda x: x.sort(0)[0].relu())
    fast = torch.compile(module, backend="autotune", dynamic=True, options={"sizes": 2})
    with pytest.warns(errors.AutotuneWarning) as heard:
        for x in (torch.randn(shape) for shape in ((2, 4), (3, 6), (2, 4), (5, 8))):
            assert_close(fast(x), module(x))
    assert "for each new size" in str(heard[0].message) and "2 sizes" in str(heard[-1].message)
    record = autotune.compile_report()[-1]
    assert len(sessions) == 2 and (list(record.plans.values()), list(record.in_torch.values())) == ([2, 1], [1])


def test_a_decoder_generates_from_an_empty_cache_that_grows_in_place(sessions):
    decoder, prompt = trained(Decoder), torch.tensor([[3, 1, 4, 1, 5]])
    fast = torch.compile(decoder, backend="autotune", dynamic=True, fullgraph=True, options={"grow_caches": True})

    def generate(model):
        tokens, steps, cache = prompt, [], (torch.zeros(1, 2, 0, 8), torch.zeros(1, 2, 0, 8))
        for _ in range(64):
            logits, *cache = model(tokens, *cache)
            tokens = logits.argmax(-1)
            steps.append((logits, *cache))
        return steps

    found, expected = generate(fast), generate(decoder)
    assert_close(found, expected)  # the earlier caches too
    assert len({keys.data_ptr() for _, keys, _ in found[2:]}) == 1
    for token in (torch.tensor([[7]]), torch.tensor([[8]])):  # two ways on from one cache
        found.append(fast(token, *found[63][1:])), expected.append(decoder(token, *expected[63][1:]))
    assert_close(found, expected)
    records = autotune.compile_report()[-len(sessions) :]
    assert len(sessions) <= 3 and not any(record.in_torch or plan.notes for record in records for plan in record.plans)
    assert sum(sum(record.plans.values()) for record in records) == 66


def test_a_large_table_is_read_where_it_is_and_goes_with_its_module(sessions):
    table, words = torch.nn.Embedding(9000, 64).eval(), torch.tensor([5, 8999])
    fast = torch.compile(table, backend="autotune")
    for _ in range(2):
        assert_close(fast(words), table(words))
        table.weight[5, 7] += 1
    assert table.weight.data_ptr() in [memory.ctypes.data for memory in sessions[0]._runner.bound.constants]
    memory = weakref.ref(table.weight.untyped_storage())
    table.weight.data = torch.randn(9000, 64)
    assert_close(fast(words), table(words))
    gc.collect()
    assert memory() is None


def test_an_open_plan_has_what_was_tuned_at_its_first_size(sessions, cache):
    module, options = torch.nn.Linear(16, 32).eval(), {"budget": 0.5, "cache": cache, "device": "cpu"}
    fast = torch.compile(module, backend="autotune", dynamic=True, options=options)
    for rows in (12, 5):
        assert_close(fast(x := torch.randn(rows, 16)), module(x))
    assert len(Store(cache).read().plans) == 1 and [layer.origin for s in sessions for layer in s.layers] == ["exact"]


def test_a_graph_that_needs_gradients_runs_in_torch_with_one_warning(sessions):
    module = trained()
    fast = torch.compile(module, backend="autotune")
    with torch.enable_grad(), warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for x in (X, X, X.repeat(2, 1, 1, 1)):
            fast(x).sum().backward()
    assert sum("gradients" in str(warning.message) for warning in heard) == 1
    assert module.head.bias.grad.tolist() == [4] * 5 and not sessions


def test_training_mode_gets_a_message_and_torchs_answer():
    module, twin = trained().train(), trained().train()
    with pytest.warns(errors.AutotuneWarning, match="training mode"):
        assert_close(torch.compile(module, backend="autotune")(X), twin(X))
    assert_close(module.stem[1].running_mean, twin.stem[1].running_mean)


def test_graph_breaks_aliases_strides_and_large_integers_behave_as_in_eager():
    def function(x, numbers):
        y = x.add_(1)[0]
        if y.sum() > -1e9:
            y.mul_(2)
        torch._dynamo.graph_break()
        return x.permute(0, 2, 3, 1).relu(), numbers + 1

    a, b, numbers = X.clone(), X.clone(), torch.tensor([2**40 + 1])
    fast = torch.compile(function, backend="autotune")
    for given in (numbers, numbers % 7):
        found, expected = fast(a, given), function(b, given)
        assert_close([found[0], a], [expected[0], b])
        assert found[0].stride()[1:] == expected[0].stride()[1:] and torch.equal(found[1], expected[1])


def test_results_that_are_views_share_their_memory(sessions):
    def function(x):
        y = x.relu()
        return y[:, 1], y, x[0, 1:]

    x = X.clone()[:, 1:]
    part, whole, of_input = found = torch.compile(function, backend="autotune")(x)
    assert_close(found, function(x))
    whole.fill_(1), x.fill_(2)
    assert (part == 1).all() and (of_input == 2).all() and len(sessions) == 1


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="did you mean 'budget'"):
        torch.compile(trained(), backend="autotune", options={"budgte": 1})(X)


def test_a_narrow_tune_waits_for_its_samples_and_ends_with_its_weights(sessions, cache, monkeypatch):
    make_narrow_faster(monkeypatch)
    monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int8",))
    module, inputs = torch.nn.Linear(64, 64).eval(), torch.randn(4, 8, 64, generator=torch.Generator().manual_seed(0))
    options = {"precision": "auto", "tolerance": 0.1, "samples": 4, "budget": 3, "device": "cpu", "threads": 1}
    fast = torch.compile(module, backend="autotune", options=options | {"cache": cache})
    for x in inputs[:3]:
        assert torch.equal(fast(x), module(x)) and not sessions
    x = inputs[3]
    assert 1e-5 < torch.dist(fast(x), module(x)) / module(x).norm() < 0.1
    module.weight[0, 0] += 1
    with pytest.warns(errors.AutotuneWarning, match="its weights are not those.*the options tune and samples"):
        assert_close(fast(x), module(x))
    assert ["arithmetic=int8" in session.layers[0].shape for session in sessions] == [True, False]


@pytest.mark.parametrize(
    "options", [{"tolerance": 0.1}, {"samples": 4}, {"precision": "auto", "metric": 1}, {"precision": "int4"}]
)
def test_bad_options_for_narrow_numbers(options):
    with pytest.raises(errors.InputError):
        backend(None, [], options=options)
