"""Writes `expected/` from the release. It runs only there, since it also looks inside. See the README."""

import contextlib
import importlib
import inspect
import json
import os
import sys
import tempfile
from pathlib import Path

import yaml
from release import stored, surface

import autotune

MODULES = ("autotune", "autotune.functional", "autotune.models", "autotune.graph")
OTHERS = {
    "autotune.cli": ["main"],
    "autotune.errors": ["AutotuneError", "AutotuneWarning", "CheckError", "InputError"],
    "autotune.tuning.candidates": ["Candidates"],
    "autotune.tuning.race": [
        "beats",
        "paired_ratio",
        "playoff",
        "race",
        "PlayoffResult",
        "RaceResult",
        "Ratio",
        "Timing",
    ],
    "autotune.tuning.report": ["Progress", "Report"],
    "autotune.tuning.sampler": ["CandidateSampler", "ModelSampler", "NearestTPESampler", "UniformSampler"],
    "autotune.tuning.study": ["SAMPLERS", "Study"],
}
MADE_BY_AUTOTUNE = ("Choice", "Session", "Report", "InputShapes", "picker")
MODEL = "--model tagger.onnx --device cpu --cache"
COMMANDS = [
    "devices",
    "inspect --model tagger.onnx",
    "tune --op matmul --shape 4x8x8 --device cpu --budget 0.1 --cache new.atc",
    f"run {MODEL} bundle.atc",
    "replay space.json --trials 3",
    "verify --op relu --end 1 --device cpu --cache bundle.atc",
    "export --model tagger.onnx --placement cpu --cache cache.atc --output library",
    "cache show --cache cache.atc",
    "cache show --failures --cache cache.atc",
    f"cache check {MODEL} cache.atc",
    "cache diff cache.atc weights.atc",
    "cache merge text.tsv --output merged.atc",
    "cache import text.tsv --cache imported.atc",
    "cache export --cache cache.atc --output new.tsv",
    "cache export --cache cache.atc --no-binaries --output decisions.atc",
    "cache pin --op matmul --shape 4x8x8 --device cpu --cache pinned.atc",
    "cache prune --dry-run --cache cache.atc",
    "explain --model tagger.onnx --compare --cache cache.atc",
    f"explain {MODEL} bundle.atc --layer scores --source",
    f"haswell explain {MODEL} cache.atc --threads 1",
    "haswell verify --kernel wrong.yaml --end 1 --cache bundle.atc",
    "tune --model falls_back.onnx --input-shape 2x3x3 --input-shape 4x3x3 --device cpu --budget 0.1 --cache new.atc",
    "bench --op matmul --shape 4x8x8 --against numpy --rounds 1 --device cpu --cache bundle.atc",
    f"bench {MODEL} bundle.atc --against onnxruntime --rounds 1",
    "cache push URL --cache text.tsv",
    "cache push URL --misses misses.log --device cpu",
    "cache pull URL --all-devices --cache pulled.atc",
    "tune --scheduler ADDRESS --op matmul --shape 4x8x8 --budget 2 --cache fleet.atc",
]


def names():
    for module in MODULES:
        found = importlib.import_module(module)
        own = [name for name, value in vars(found).items() if getattr(value, "__module__", "") == module]
        yield from ((module, name) for name in getattr(found, "__all__", own) if not name.startswith("_"))
    yield "autotune", "__version__"
    yield from ((module, name) for module, own in OTHERS.items() for name in own)


def python():
    found = {}
    for module, name in names():
        thing = getattr(importlib.import_module(module), name)
        found[f"{module}.{name}"] = "" if name in MADE_BY_AUTOTUNE else surface.signature(f"{module}.{name}")
        for member in vars(thing) if inspect.isclass(thing) else ():
            if member == "__call__" or not member.startswith("_"):
                is_method = inspect.isroutine(getattr(thing, member))
                found[f"{module}.{name}.{member}"] = surface.signature(f"{module}.{name}.{member}") if is_method else ""
    return found


def spaces():
    from autotune.families.catalogue import all_families

    return {
        key: {
            name: [value for value in values if family.space.accepts(name, value)] or [8]  # in place of `native_lanes`
            for name, values in family.space.parameters.items()
        }
        for key, family in sorted(all_families().items())
    }


def operators():
    from autotune.ops import format_shape, make_problem
    from autotune.ops.catalogue import OPERATORS

    problems = [make_problem(op, operator.example) for op, operator in OPERATORS.items()]
    return {
        problem.op: {"shape": " ".join(map(format_shape, problem.shapes)), **dict(problem.attributes)}
        for problem in problems
    }


def picks():
    loads = [{"load": {"model": "tagger.onnx", "cache": "cache.atc", **plan}} for plan in stored.PLANS.values()]
    plans = dict(zip(stored.PLANS, stored.application(*loads), strict=True))
    assert {layer["origin"] for found in plans.values() for layer in found["layers"]} == {"exact"}
    chosen = stored.application(*(step | {"cache": "bundle.atc"} for step in stored.OPERATORS.values()))
    return {
        "plans": {name: stored.kernels(found["layers"]) for name, found in plans.items()},
        "operators": {
            name: {key: found[key] for key in ("family", "config", "pinned") if name != "borrowed"}
            | {key: found[key] for key in ("origin", "expected_loss") if name == "borrowed"}
            for name, found in zip(stored.OPERATORS, chosen, strict=True)
        },
        "trials": stored.trials("cache.atc"),
        "plans in a bundle": surface.printed("haswell cache export --cache cache.atc --output again.atc")["plans"],
    }


def record(target):
    def write(name, content, flow=None):
        plain = json.loads(json.dumps(content))
        text = yaml.safe_dump(plain, sort_keys=False, default_flow_style=flow, width=110)
        (target / f"{name}.yaml").write_text(text)

    write("python", python(), flow=False)
    write("zoo", list(autotune.models.ZOO))
    write("commands", surface.commands())
    write("spaces", spaces())
    write("operators", operators())
    surface.prepare(Path.cwd())
    write("picks", picks(), flow=False)
    objects = {name: surface.attributes(thing) for name, thing in surface.objects(Path.cwd()).items()}
    write("objects", objects | {"functional.problem()": ["flops", "op", "shape_text", "shapes", "text"]})
    printed = {}
    with surface.server("served.atc") as served:
        write("routes", surface.routes(served["url"]), flow=False)
        for line in COMMANDS:
            with surface.fleet() if "ADDRESS" in line else contextlib.nullcontext("") as address:
                printed[line] = surface.keys_printed(line.replace("URL", served["url"]).replace("ADDRESS", address))
    write("json", printed | {"serve": " ".join(served)}, flow=False)


if __name__ == "__main__":
    expected = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ |= {"XDG_CACHE_HOME": scratch, "AUTOTUNE_TOKEN": surface.TOKEN}
        record(expected)
