"""Describes what the autotune that Python finds offers to a program, in the form of the files in `expected/`."""

import inspect
import io
import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx

import autotune
from autotune.cli.app import app, run

FILES = Path(__file__).parent / "files"
TOKEN = "a-token-for-tests"

# Keys under these are data, such as a device's name or a kernel's parameter, and are written as `*`.
MAPS = {
    *("backends", "config", "devices", "inputs", "kept_in_fp32", "links", "of_defaults", "origins", "other_layers"),
    *("outputs", "phases", "placed", "reasons", "removed", "roofs", "sides", "speed_ups", "unfinished"),
    *(("columns", "layers"), ("columns", "operators")),
}


def signature(name):
    """As it would follow `def`, without annotations. Empty for what cannot be called."""
    found = pkgutil.resolve_name(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, BaseException)):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in inspect.signature(found).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("<factory>", "...")


def attributes(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def objects(folder):
    """One of each kind of object that a public function returns, by the expression that gives it."""
    from autotune.models import read_model

    picker = autotune.Picker(FILES / "bundle.atc", device="cpu")
    session = autotune.load(FILES / "weights.atc", device="cpu")
    graph = read_model(FILES / "tagger.onnx")
    return {
        "Picker()": picker,
        "picker.choose()": picker.choose("matmul", (12, 16, 24)),
        "load()": session,
        "load().layers[0]": session.layers[0],
        "tune()": autotune.tune(op="relu", shape=(8,), device="cpu", budget=0.1, cache=folder / "relu.atc"),
        "search()": autotune.search([{"a": 1}, {"a": 2}], lambda config: config["a"], trials=2),
        "read_model()": graph,
        "read_model().nodes[0]": graph.nodes[0],
        "functional.problem()": autotune.functional.problem("dist", np.ones(4), np.ones(4)),
    }


def commands(command=app, words=()):
    """For each command, what it takes: arguments in their order, and each flag with its kind, default and choices."""
    found = {}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, (*words, name))
    own, arguments = {}, 0
    for parameter in command.params:
        info = parameter.to_info_dict()
        facts = {
            "required": info["required"],
            "repeats": info["multiple"] or info["nargs"] == -1,
            "switch": info.get("is_flag"),
            "default": info["default"] if isinstance(info["default"], str | int | float) else None,
            "choices": list(info["type"].get("choices", ())),
        }
        arguments += info["param_type_name"] == "argument"
        flags = [f"argument {arguments}"] if info["param_type_name"] == "argument" else info["opts"]
        for flag in (*flags, *info["secondary_opts"]):
            own[flag] = {fact: value for fact, value in facts.items() if value}
    return {" ".join(("autotune", *words)): own} | found


def keys_of(value, within=("", "")):
    """The keys of a JSON document as a tree. A list stands as `[]` over the keys of all its items."""
    if isinstance(value, dict):
        is_map = within[1] in MAPS or within in MAPS
        parts = [{"*" if is_map else key: keys_of(inner, (within[1], key))} for key, inner in value.items()]
    elif isinstance(value, list):
        parts = [{"[]": keys} for inner in value if (keys := keys_of(inner, within))]
    else:
        parts = []
    return merged(parts)


def merged(trees):
    names = dict.fromkeys(name for tree in trees for name in tree)
    return {name: merged([tree[name] for tree in trees if name in tree]) for name in names}


def outline(tree):
    """Such as `model layers{[]{name op}}`."""
    return " ".join(f"{name}{{{outline(inner)}}}" if inner else name for name, inner in tree.items())


def paths(text):
    """Of an outline, such as `layers.[].name`."""
    found, above = [], []
    for name, opens, closes in re.findall(r"([^\s{}]+)(\{?)(\}*)", text):
        found.append(".".join([*above, name]))
        above = [*above, name] if opens else above[: len(above) - len(closes)]
    return found


def printed(line):
    """A command's JSON, also where its check fails. After the word `haswell` it runs in a process that poses as one."""
    words = [*shlex.split(line), "--json"]
    if words[0] == "haswell":
        command = [sys.executable, FILES.with_name("haswell.py"), "autotune", *words[1:]]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    with redirect_stdout(io.StringIO()) as out:
        run(words)
    return json.loads(out.getvalue())


def keys_printed(line):
    return outline(keys_of(printed(line)))


def prepare(folder):
    """The files that the commands in `expected/json.yaml` name."""
    for path in FILES.iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    space = {"results": [{"parameters": {"x": x}, "time": time} for x, time in [(1, 4), (2, 3), (4, 2)]]}
    (folder / "space.json").write_text(json.dumps(space))
    (folder / "wrong.c").write_text("void wrong(float *y, const float *x, int n) { while (n--) y[n] = x[n]; }")
    kernel = {"source": "wrong.c", "sizes": {"n": 8}, "arguments": {"y": "out[n]", "x": "in[n]", "n": "int"}}
    (folder / "wrong.yaml").write_text(json.dumps(kernel | {"reference": "-x"}))
    text = '<ir_version: 10, opset_import: ["": 17]> g (float[n,3,3] x) => (float[n] y) { r = Relu(x) y = Det(r) }'
    onnx.save(onnx.parser.parse_model(text), folder / "falls_back.onnx")
    autotune.Picker(folder / "none.atc", device="cpu", misses=folder / "misses.log").choose("matmul", (3, 5, 7))


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "autotune", *map(str, arguments)]
    environment = os.environ | {"AUTOTUNE_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(cache):
    """Yields what `serve --json` prints."""
    with started("serve", "--port", 0, "--cache", cache, "--json") as process:
        yield json.loads(process.stdout.readline())


@contextmanager
def fleet():
    """Yields the address of a scheduler that has one worker."""
    with started("scheduler", "--port", 0) as scheduler:
        address = scheduler.stdout.readline().strip()
        with started("worker", "--scheduler", address, "--device", "cpu"):
            yield address


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
        return answer.read()


def routes(url):
    """An outline of each route's parameters, body and answers. `!` marks a key that a request must have."""
    description = json.loads(get(f"{url}/openapi.json"))

    def fields(schema, mark=False):
        if "$ref" in schema:
            return fields(description["components"]["schemas"][schema["$ref"].rpartition("/")[2]], mark)
        parts = [fields(option, mark) for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))]
        for name, inner in schema.get("properties", {}).items():
            parts.append({f"{name}!" if mark and name in schema.get("required", ()) else name: fields(inner, mark)})
        if items := "items" in schema and fields(schema["items"], mark):
            parts.append({"[]": items})
        return merged(parts)

    def of_body(part, mark=False):
        return fields(part.get("content", {}).get("application/json", {}).get("schema", {}), mark)

    found = {}
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            tree = merged([{parameter["in"]: {parameter["name"]: {}}} for parameter in route.get("parameters", ())])
            tree |= {"body": of_body(route["requestBody"], mark=True)} if "requestBody" in route else {}
            tree |= {status: of_body(answer) for status, answer in route["responses"].items()}
            found[f"{method.upper()} {path}"] = outline(tree)
    return found
