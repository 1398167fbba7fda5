"""Reads a `.pt2` file as the data that it is: JSON and raw tensors.

`torch.export.load` unpickles parts of the file, evaluates its formulas and imports the modules that it names.
"""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._export.serde import serialize as codes

from autotune.errors import InputError
from autotune.models.files import check_node_count
from autotune.models.pytorch.exporting import first_line, output_names, stateful
from autotune.models.pytorch.stated_guards import conditions_of
from autotune.models.pytorch.trace import GETITEM, Exported, Op, Port, Ref, Trace

_AGAIN = "save it again with torch.export.save"
_SCHEMA = 8
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_PLAIN = {"as_int", "as_ints", "as_int_lists", "as_float_lists", "as_bool", "as_bools", "as_string", "as_strings"}
_DAMAGED = zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError
_LISTS = {"as_tensors": "as_tensor", "as_nested_tensors": "as_tensors", "as_floats": "as_float"}
_CODES: dict[str, Any] = {
    "as_scalar_type": codes._SERIALIZE_TO_TORCH_DTYPE,
    "as_memory_format": codes._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
    "as_layout": codes._SERIALIZE_TO_TORCH_LAYOUT,
}


def read_archive(path: Path) -> Exported:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"{str(path)!r} is not a whole exported program ({first_line(error)}); {_AGAIN}") from None


def _read(archive: zipfile.ZipFile, path: Path) -> Exported:
    found = [match for name in archive.namelist() if (match := re.fullmatch(r"([^/]*/)models/(.+)\.json", name))]
    if not found:
        raise InputError(
            f"{str(path)!r} holds no exported program; {_AGAIN}. If it is a checkpoint, give it as --weights, "
            "with --model package.module:function"
        )
    entry, root, model = next((match for match in found if match[2] == "model"), found[0]).group(0, 1, 2)
    document = json.loads(archive.read(entry))
    if document["schema_version"]["major"] != _SCHEMA:
        raise InputError(f"{str(path)!r} is from torch {document.get('torch_version')}, in another format; {_AGAIN}")
    module, stored = document["graph_module"], {}
    for kind in ("weights", "constants"):
        for name, payload in json.loads(archive.read(f"{root}data/{kind}/{model}_{kind}_config.json"))[
            "config"
        ].items():
            if payload["use_pickle"]:
                raise InputError(
                    f"{name!r} in {str(path)!r} needs unpickling, which can run any code; export plain tensors"
                )
            stored[name] = _tensor(archive.read(f"{root}data/{kind}/{payload['path_name']}"), payload["tensor_meta"])

    whole, constants, state, ports = _trace(module["graph"]), {}, {}, []
    for tensor, spec in zip(whole.inputs, module["signature"]["input_specs"], strict=True):
        kind, details = _only(spec)
        if kind in ("parameter", "buffer", "tensor_constant"):
            constants[tensor] = stored[details[f"{kind}_name"]]
            if kind == "parameter" or details.get("persistent"):
                state[details[f"{kind}_name"]] = tensor
        elif kind == "user_input" and "as_tensor" in details["arg"]:
            ports.append(_port(tensor, module["graph"]["tensor_values"][tensor]))
        elif tensor:
            raise InputError(f"input {tensor!r} of {str(path)!r} is not a tensor; export it as a tensor or a constant")
    outputs = []
    for output, spec in zip(whole.outputs, module["signature"]["output_specs"], strict=True):
        kind, details = _only(spec)
        if kind in ("buffer_mutation", "parameter_mutation"):
            raise stateful(details[kind.replace("mutation", "name")])
        outputs += [output] * (kind == "user_output")
    names = output_names(list(_paths(json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1])))
    ranges = {
        _symbol(k): (r["min_val"] or 0, r["max_val"] or math.inf) for k, r in document["range_constraints"].items()
    }
    trace = Trace(tuple(port.name for port in ports), whole.ops, tuple(outputs), constants)
    conditions = tuple(conditions_of(document.get("guards_code", ()), ports))
    return Exported(path.stem, trace, tuple(ports), names, state, ranges, conditions)


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


def _tensor(data: bytes, meta: dict[str, Any]) -> Any:
    dtype = _CODES["as_scalar_type"][meta["dtype"]]
    sizes, strides = ([size["as_int"] for size in meta[part]] for part in ("sizes", "strides"))
    if not math.prod(sizes):
        return torch.empty(sizes, dtype=dtype)
    return torch.frombuffer(bytearray(data), dtype=dtype).as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _symbol(formula: str) -> Any:
    """One symbol stands for the whole of it."""
    return sympy.Symbol(_SYMBOL.sub(r"\1", formula), integer=True)


def _port(name: str, meta: dict[str, Any]) -> Port:
    formulas = [size.get("as_expr") for size in meta["sizes"]]
    sizes = (int((f["hint"] if f else size)["as_int"]) for f, size in zip(formulas, meta["sizes"], strict=True))
    symbols = (_symbol(formula["expr_str"]) if formula else None for formula in formulas)
    return Port(name, tuple(sizes), _CODES["as_scalar_type"][meta["dtype"]], tuple(symbols))


def _argument(union: dict[str, Any]) -> Any:
    kind, value = _only(union)
    if kind in _LISTS:
        return [_argument({_LISTS[kind]: item}) for item in value]
    if kind in _PLAIN:
        return value
    if kind in _CODES:
        return _CODES[kind][value]
    match kind:
        case "as_none":
            return None
        case "as_tensor" | "as_name":
            return Ref(value["name"] if kind == "as_tensor" else value)
        case "as_float":
            return float(value)  # an infinity is written as text
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _argument(value)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return list(map(_argument, value))
        case "as_complex":
            return complex(value["real"], value["imag"])
        case "as_device":
            return torch.device("cpu")
        case "as_graph":
            return _trace(value["graph"])
    raise InputError(f"the program has an argument of the kind {kind!r}, which is not plain data; export it without")


def _trace(graph: dict[str, Any]) -> Trace:
    check_node_count(len(graph["nodes"]))
    ops = []
    for number, node in enumerate(graph["nodes"]):
        given = [(entry["name"], entry.get("kind"), _argument(entry["arg"])) for entry in node["inputs"]]
        target, results = node["target"].removeprefix("torch.ops."), list(map(_argument, node["outputs"]))
        args = tuple(value for name, kind, value in given if kind == 1 or not name)
        kwargs = {name: value for name, kind, value in given if kind != 1 and name}
        label = "".join(node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")[1:2])
        boxed = target.startswith("higher_order.") and not node.get("is_hop_single_tensor_return")
        if len(results) == 1 and isinstance(results[0], Ref) and not boxed:
            ops.append(Op(results[0].name, target, args, kwargs, label))
        else:
            ops.append(Op(name := f"{node.get('name') or 'node'}.{number}", target, args, kwargs, label))
            ops += _items(name, results[0] if len(results) == 1 and isinstance(results[0], list) else results)
    inputs = tuple(value.name if isinstance(value, Ref) else "" for value in map(_argument, graph["inputs"]))
    return Trace(inputs, tuple(ops), tuple(map(_argument, graph["outputs"])))


def _items(whole: str, results: list[Any]) -> Iterator[Op]:
    for index, result in enumerate(results):
        if isinstance(result, Ref | list):
            name = result.name if isinstance(result, Ref) else f"{whole}.{index}"
            yield Op(name, GETITEM, (Ref(whole), index), {})
            if isinstance(result, list):
                yield from _items(name, result)


def _paths(spec: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    if spec["type"] is None:
        yield ()
        return
    children, context = spec["children_spec"], spec["context"]
    keys = json.loads(context) if isinstance(context, str) and context.startswith('["') else ()
    for key, child in zip(keys if len(keys) == len(children) else range(len(children)), children, strict=True):
        yield from ((key, *path) for path in _paths(child))
