"""Reads the YAML file that describes a user's kernel. Each error names the file and the key."""

import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU, digest
from autotune.backends.opencl.device import OPENCL
from autotune.custom import registry
from autotune.custom.arguments import INPUTS, RESULTS, Argument, read_argument
from autotune.custom.entries import Entry, check_opencl_kernel
from autotune.custom.family import checked_error_factor
from autotune.custom.formulas import Formula
from autotune.custom.functions import FUNCTION_NAME, NamedReference
from autotune.custom.operators import AddedOperator, Definition, Reference, checked_attribute, checked_range
from autotune.custom.signature import Axes, Signature, checked_expression, checked_name, checked_variable, names_in
from autotune.custom.source_family import Geometry, SourceFamily
from autotune.custom.source_text import Read, SourceText, line_mark
from autotune.custom.tunables import Choices, ListedSpace, checked_constraint, is_numeric, read_choices
from autotune.custom.yaml_text import expressions, read_mapping
from autotune.errors import InputError, naming, unknown_name
from autotune.families.constraints import Constraint, parse_constraint
from autotune.families.space_files import shipped_space
from autotune.ops import OPERATORS
from autotune.plugins import load_plugins

BACKENDS = {".c": CPU, ".cl": OPENCL}
MOST_ENTRIES = 64
_OWN_KEYS = {CPU: ("parallel", "flags"), OPENCL: ("global_size", "local_size")}
_OWN_KINDS = {CPU: ("begin", "end"), OPENCL: ("local",)}
_NEEDED = {"source": "source: my.c", "sizes": "sizes: {n: 1000000}", "arguments": "arguments:, and under it x: in[n]"}
KEYS = (
    *_NEEDED,
    *("name", "operator", "function", "parameters", "constraints", "reference", "ranges", "flops", "error_factor"),
    *_OWN_KEYS[CPU],
    *_OWN_KEYS[OPENCL],
)
_TOKEN = re.compile(r"[\w.+-]+(?: [\w.+-]+)*", re.ASCII)


def read_kernel_file(path: Path, read: Read) -> SourceFamily:
    """Nothing is compiled, imported or registered."""
    return _KernelFile(path, read).family()


class _KernelFile:
    def __init__(self, path: Path, read: Read) -> None:
        self._path, self._read_file, self._texts = path, read, dict[str, str]()
        self._content = read_mapping(self._read(path.name), path)
        for key in (key for key in self._content if key not in KEYS):
            raise InputError(f"{path}: {unknown_name('key', key, KEYS)}")
        self._content = {key: value for key, value in self._content.items() if value is not None}
        for key in (key for key in _NEEDED if key not in self._content):
            raise InputError(f"{path}: {key} is missing; add a line such as `{_NEEDED[key]}`")
        self._flags = self._read_flags()
        self._backend, self._source = self._read_source()
        self._facts = backend_named(self._backend).typical_facts
        self._sizes = self._read_sizes()
        self._parameters = self._read_parameters()
        self._numbers = [*self._sizes, *(name for name, values in self._parameters.items() if is_numeric(values))]
        self._arguments = self._read_arguments()
        self._inputs = [argument for argument in self._arguments if argument.kind in INPUTS]
        self._floats = [argument for argument in self._arguments if argument.kind == "float"]

    def family(self) -> SourceFamily:
        with self._key("operator"):
            op = checked_name(self._content["operator"]) if "operator" in self._content else ""
        with self._key("name"):
            stem = re.sub(r"\W", "_", self._path.stem, flags=re.ASCII)
            name = checked_name(self._content.get("name", op if op and "reference" in self._content else stem))
        op = op or name
        result = next(argument for argument in self._arguments if argument.kind in RESULTS)
        signature = Signature(tuple(self._sizes), tuple(argument.axes for argument in self._inputs), result.axes)
        defines = self._defined(op, signature) if "reference" in self._content else None
        if not defines:
            self._check_joining(op)
        with self._key("name"):
            registry.check_family_name(f"{self._backend}/{name}")
        with self._key("error_factor"):
            factor = checked_error_factor(self._content.get("error_factor", 1))
        entry, geometry = self._entry(name), self._geometry()
        passed = {argument.name for argument in self._arguments} | {argument.value for argument in self._arguments}
        words = self._source.words - {argument.name for argument in self._arguments}
        macros = (*(n for n in self._sizes if n in words - passed), *(n for n in self._parameters if n in words))
        space = self._space(f"{self._backend}/{name}", geometry, macros)
        family = SourceFamily(
            self._backend, name, op, signature=signature, space=space, choices=self._parameters, error_factor=factor
        )
        family.file, family.entry, family.geometry, family.macros = self._path, entry, geometry, macros
        family.defines, family.texts, family.example_sizes = defines, self._texts, self._sizes
        return family

    def _key(self, key: str) -> AbstractContextManager[None]:
        return naming(f"{self._path}: {key}")

    def _read(self, name: str) -> str:
        if name not in self._texts:
            self._texts[name] = self._read_file(name)
        return self._texts[name]

    def _entries(self, key: str, example: str) -> Iterator[tuple[Any, Any]]:
        """A mapping; or a list of them, as a list of arguments is often written."""
        given = self._content.get(key, {})
        parts = given if isinstance(given, list) else [given]
        entries = [entry for part in parts if isinstance(part, dict) for entry in part.items()]
        with self._key(key):
            if not all(isinstance(part, dict) for part in parts) or len(dict(entries)) < len(entries):
                raise InputError(f"it does not map each name once to its value; write lines such as `{example}`")
            if len(entries) > MOST_ENTRIES:
                raise InputError(f"it is past the limit of {MOST_ENTRIES} entries; list fewer")
        return iter(entries)

    def _read_flags(self) -> tuple[str, ...]:
        flags = self._content.get("flags", [])
        with suppress(ValueError):
            flags = shlex.split(flags) if isinstance(flags, str) else flags
        if not isinstance(flags, list) or not all(isinstance(flag, str) and flag.isprintable() for flag in flags):
            raise InputError(f"{self._path}: flags: it is not a list of options; write one such as [-fopenmp]")
        return tuple(flags)

    def _read_source(self) -> tuple[str, SourceText]:
        with self._key("source"):
            name = self._content["source"]
            if not isinstance(name, str) or Path(name).suffix not in BACKENDS or not name.isprintable():
                raise InputError(f"{name!r:.60} is not a C or OpenCL file; name one that ends in .c or .cl")
            searched = [flag[2:] for flag in self._flags if flag.startswith("-I") and not Path(flag[2:]).is_absolute()]
            backend = BACKENDS[Path(name).suffix]
            source = SourceText.read(self._path.parent, name, self._read, searched)
        for key in (key for other, keys in _OWN_KEYS.items() if other != backend for key in keys):
            if key in self._content:
                own = " and ".join(_OWN_KEYS[backend])
                raise InputError(f"{self._path}: {key}: it is not for {name}, which takes {own}; remove it")
        return backend, source

    def _read_sizes(self) -> dict[str, int]:
        sizes = {}
        for name, size in self._entries("sizes", "n: 1000000"):
            with self._key(f"sizes.{name}"):
                if checked_variable(name) in self._facts:
                    raise InputError("a fact of the device has that name; choose another")
                if type(size) not in (int, float) or not 0 < size < 2**31 or size % 1:
                    raise InputError(f"it is {size!r:.40}; give the size to tune, a whole number from 1 to 2^31 - 1")
                sizes[name] = int(size)
        if not sizes:
            raise InputError(f"{self._path}: sizes: it is empty; name at least one, such as `n: 1000000`")
        return sizes

    def _read_parameters(self) -> dict[str, Choices]:
        parameters, sharing = {}, shipped_space("cpu/_threads").parameters if "parallel" in self._content else ()
        for name, given in self._entries("parameters", "TILE: [8, 16, 32]"):
            with self._key(f"parameters.{name}"):
                if name in (*self._sizes, *self._facts, *sharing):
                    raise InputError("a size, a fact of the device or a setting of threads has that name; rename it")
                for value in given if isinstance(given, list) else [given]:
                    if not isinstance(value, int | float | str) or not _TOKEN.fullmatch(str(value)):
                        raise InputError(f"{value!r:.40} is not a number or a word; list some, such as [8, 16, 32]")
                parameters[name] = read_choices(name, given)
        return parameters

    def _read_arguments(self) -> tuple[Argument, ...]:
        arguments, foreign = [], [k for other, kinds in _OWN_KINDS.items() if other != self._backend for k in kinds]
        for name, given in self._entries("arguments", "x: in[n]"):
            with self._key(f"arguments.{name}"):
                arguments.append(read_argument(name, given, self._sizes, self._numbers[len(self._sizes) :]))
                if (kind := arguments[-1].kind) in foreign:
                    raise InputError(f"`{kind}` is not for {self._content['source']}; remove it")
        kinds = [argument.kind for argument in arguments]
        with self._key("arguments"):
            if (results := sum(map(kinds.count, RESULTS))) != 1:
                raise InputError(f"it has {results} results; make exactly one of them `out`, `inout` or `zeroed`")
            if not any(map(kinds.count, INPUTS)):
                raise InputError("it has no input; make at least one of them `in` or `inout`")
            if [kinds.count("begin"), kinds.count("end")] != [int("parallel" in self._content)] * 2:
                raise InputError("a `begin`, an `end` and the key `parallel` go together; give all three or none")
        return tuple(arguments)

    def _function(self, name: str) -> str:
        """Unless it is named: the one with the family's name, or else the only one that can be meant."""
        kind = r"\b(?:__)?kernel\b[^;{}]*?" if self._backend == OPENCL else r"(?m)^(?![^\n]*\bstatic\b)[^\n]*?"
        defined = sorted(set(re.findall(rf"{kind}\bvoid\s+(\w+)\s*\(", self._source.text)))
        with self._key("function"):
            function, is_named = checked_name(self._content.get("function", name)), "function" in self._content
            if not is_named and len(defined) == 1 and function not in defined:
                return str(defined[0])
            if function not in self._source.words:
                remedy = f"name one of {', '.join(defined[:8])}" if defined else "name it"
                raise InputError(f"{self._content['source']} has no function {function!r}; {remedy}")
        return function

    def _entry(self, name: str) -> Entry:
        before = re.split(r"(?m)^arguments\b", self._texts[self._path.name])[0]
        mark = line_mark(before.count("\n") + 1, self._path)
        entry = Entry(self._source, self._function(name), self._arguments, mark, self._flags)
        if self._backend == OPENCL:
            with self._key("arguments"):
                check_opencl_kernel(entry)
        return entry

    def _geometry(self) -> Geometry:
        def axes(key: str, most: int) -> Axes:
            with self._key(key):
                if len(given := expressions(self._content.get(key, []))) > most:
                    raise InputError(f"it has {len(given)} dimensions; give at most {most}")
                return tuple(checked_expression(size, self._numbers) for size in given)

        geometry = Geometry("".join(axes("parallel", 1)), axes("global_size", 3), axes("local_size", 3))
        if self._backend == OPENCL and not geometry.global_size:
            raise InputError(f"{self._path}: global_size is missing; add a line such as `global_size: [n]`")
        if geometry.local_size and len(geometry.local_size) != len(geometry.global_size):
            raise InputError(f"{self._path}: local_size: give it as many dimensions as global_size has")
        return geometry

    def _space(self, key: str, geometry: Geometry, macros: tuple[str, ...]) -> ListedSpace:
        threads = shipped_space("cpu/_threads")
        sharing = dict(threads.launched) if geometry.parallel else {}
        with self._key("constraints"):
            texts, facts = expressions(self._content.get("constraints", [])), (*self._sizes, *self._facts, *sharing)
            rules = [checked_constraint(text, self._parameters, facts) for text in texts]
        memory = [argument.axes for argument in self._arguments if argument.kind == "local"]
        with self._key("arguments"):
            rules += [*_within_limits(geometry, memory), *(threads.constraints if sharing else ())]
        built = {*macros, *(name for axes in memory for axis in axes for name in names_in(axis))}
        values = (argument.value for argument in self._arguments)
        at_launch = (geometry.parallel, *geometry.global_size, *geometry.local_size, *values)
        used = built.union(*map(names_in, filter(None, at_launch)))
        for name in (name for name, values in self._parameters.items() if name not in used and len(values) > 1):
            remedy = f"use it in {self._content['source']}, in an argument or in the launch, or remove it"
            raise InputError(f"{self._path}: parameters.{name}: nothing uses it; {remedy}")
        compiled = {name: tuple(values) for name, values in self._parameters.items() if name in built}
        launched = {name: tuple(values) for name, values in self._parameters.items() if name not in built}
        roles, listed = threads.roles if sharing else {}, frozenset(self._parameters)
        return ListedSpace(key, compiled, launched | sharing, tuple(rules), roles=roles, listed=listed)

    def _check_joining(self, op: str) -> None:
        """With no reference, the kernel competes for an operator that there is already."""
        if op not in OPERATORS:
            load_plugins()
        if op not in OPERATORS and "operator" not in self._content:
            remedy = "add one such as `reference: a * x + y`, or name an existing `operator`"
            raise InputError(f"{self._path}: reference is missing; {remedy}")
        with self._key("operator"):
            operator = registry.open_operator(op)
        for argument in self._floats:
            if argument.name not in operator.attributes or argument.default is not None:
                known = ", ".join(operator.attributes) or "it has none"
                remedy = f"name an attribute of {op} ({known}), with no default"
                raise InputError(f"{self._path}: arguments.{argument.name}: {remedy}")
        for key in {"ranges", "flops"} & self._content.keys():
            raise InputError(f"{self._path}: {key}: it belongs with the reference of {op}; remove it")

    def _defined(self, op: str, signature: Signature) -> AddedOperator:
        if registry.is_built_in(op):
            remedy = "choose another, or leave out the reference to compete with its kernels"
            key = "operator" if "operator" in self._content else "name"
            raise InputError(f"{self._path}: {key}: {op} is a built-in operator; {remedy}")
        for argument in self._floats:
            with self._key(f"arguments.{argument.name}"):
                if argument.default is None:
                    raise InputError("it has no default; write one such as `float = 0.5`")
                checked_attribute(argument.name, argument.default)
        names, ranges = [argument.name for argument in self._inputs], []
        for name, given in self._entries("ranges", "x: [0.1, 10]"):
            with self._key(f"ranges.{name}"):
                if name not in names:
                    raise unknown_name("input", name, names)
                ranges.append((names.index(name), *checked_range(given)))
        with self._key("flops"):
            flops = checked_expression(self._content["flops"], self._sizes) if "flops" in self._content else ""
        with self._key("reference"):
            reference = self._reference(self._content["reference"], names)
        defaults, example = tuple((a.name, a.default) for a in self._floats), tuple(self._sizes.values())
        return AddedOperator(Definition(op, signature, reference, defaults, tuple(ranges), flops, example))

    def _reference(self, given: object, inputs: list[str]) -> Reference:
        if not isinstance(given, str):
            raise InputError("it is not text; write an expression such as `a * x + y`, or reference.py:expected")
        if not (named := FUNCTION_NAME.fullmatch(given.strip())):
            return Formula.checked(given, inputs, [*self._sizes, *(argument.name for argument in self._floats)])
        place, function = named.groups()
        if place.endswith(".py"):
            return NamedReference(str(self._path.parent / place), function, digest(self._read(place), function))
        return NamedReference(place, function, digest(place, function))


def _within_limits(geometry: Geometry, memory: list[Axes]) -> list[Constraint]:
    """A launch that a driver would refuse is no part of the space."""
    sizes = (geometry.parallel, *geometry.global_size, *geometry.local_size, *(a for axes in memory for a in axes))
    texts = [f"({size}) >= 1" for size in sizes if size]
    sides = zip(geometry.local_size, ("max_side", "max_side", "max_depth"), strict=False)
    texts += [f"({size}) <= {limit}" for size, limit in sides]
    texts += [f"{_product(geometry.local_size)} <= max_group"] * bool(geometry.local_size)
    texts += [f"{' + '.join(map(_product, memory))} <= local_floats"] * bool(memory)
    try:
        return list(map(parse_constraint, texts))
    except ValueError:
        raise InputError("the sizes of local memory are too long; shorten them") from None


def _product(axes: Axes) -> str:
    return " * ".join(f"({axis})" for axis in axes) or "1"
