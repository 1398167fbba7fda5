"""The user's Python functions: finding them, telling when they have changed, and sending them to workers."""

import importlib
import inspect
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autotune.backends.device import digest
from autotune.errors import InputError
from autotune.families.python import FunctionError, described
from autotune.memo import cached_property
from autotune.ops import Array

FUNCTION_NAME = re.compile(r"([^:\[\]()]+\.py|[\w.]+):(\w+)")
_FROM_FILE = "autotune_file_"
_REMEDY = "move the function into a module that can be imported"
_PLAIN = (int, float, str, bytes, type(None))


class _FreshLoader(SourceFileLoader):
    def path_stats(self, path: str) -> Mapping[str, Any]:
        raise OSError  # no bytecode is kept, since it would hide an edit made within the second


def import_file(path: Path, *, again: bool = False) -> ModuleType:
    """It is run anew after each edit, or on request. It may import the modules beside it."""
    try:
        name = _FROM_FILE + digest(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if again or name not in sys.modules:
        spec = spec_from_file_location(name, path, loader=(loader := _FreshLoader(name, str(path))))
        assert spec
        sys.path += [] if str(path.parent) in sys.path else [str(path.parent)]
        module = sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            if isinstance(error, InputError):
                raise InputError(f"{path}: {error}") from error
            raise InputError(f"importing {path} raised {described(error)}; correct it") from error
    return sys.modules[name]


@dataclass(frozen=True)
class NamedReference:
    """`file.py:function` or `package.module:function`. It is imported only to check a kernel, never to run one."""

    place: str
    name: str
    digest: str

    def __call__(self, operands: Sequence[Array], attributes: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
        place = self.place
        module = import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        if not callable(function := getattr(module, self.name, None)):
            raise InputError(f"reference: {place} has no function {self.name!r}; correct the name")
        return _called(function, operands, attributes, sizes)


@dataclass(frozen=True)
class FunctionReference:
    function: "Portable"

    @property
    def digest(self) -> str:
        return self.function.digest

    def __call__(self, operands: Sequence[Array], attributes: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
        return _called(self.function.get(), operands, attributes, sizes)


def _called(
    function: Callable[..., Any], operands: Sequence[Array], attributes: Mapping[str, Any], sizes: Mapping[str, int]
) -> Any:
    """A reference gets the sizes that it names."""
    named = keywords_of(function, len(operands))
    return function(*operands, **attributes, **{name: size for name, size in sizes.items() if name in named})


def keywords_of(function: Callable[..., Any], operands: int = 0) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name after so many operands, and `**` where it takes any."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in
        return {}
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    later = [p for p in positional[operands:] if p.kind == p.POSITIONAL_OR_KEYWORD]
    later += [p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    return {"**" if p.kind == p.VAR_KEYWORD else p.name: p for p in later}


class Portable:
    """A function that reaches a worker by its name where the worker can import it, and else as its code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function: Callable[..., Any] | None = function
        self._identity, self._name = secrets.token_hex(8), getattr(function, "__name__", "a function")
        self._sent = b"", ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Portable) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "digest": self.digest, "_function": None, "_sent": self.packed()}

    def packed(self) -> tuple[bytes, str]:
        """With the file that has to be imported first, if any."""
        if self._function is None:
            return self._sent
        import cloudpickle

        module = sys.modules.get(getattr(self._function, "__module__", None) or "")
        from_file = module is not None and module.__name__.startswith(_FROM_FILE)
        if module and not from_file and not _can_be_imported(module):
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(self._function), str(module.__file__) if module and from_file else ""
        except Exception as error:
            cause = f"{self._name} uses a value that cannot be sent to a worker process ({error})"
            raise InputError(f"{cause}; {_REMEDY}") from error

    def get(self) -> Callable[..., Any]:
        return self._function or _unpacked(*self._sent)

    @cached_property
    def digest(self) -> str:
        """Of its code and that of the functions of its module that it calls, but not of comments or line numbers."""
        return digest(*_traits(self.get(), set()))


def _can_be_imported(module: ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    with suppress(ImportError, ValueError, AttributeError):
        return top != "__main__" and any(finder.find_spec(top, None) for finder in sys.meta_path)
    return False


@lru_cache(maxsize=64)
def _unpacked(pickled: bytes, file: str) -> Callable[..., Any]:
    """What the parent process packed. A function keeps its state, such as compiled code, from call to call."""
    try:
        if file:
            import_file(Path(file))
        return pickle.loads(pickled)
    except (Exception, SystemExit) as error:
        raise FunctionError(f"a worker process cannot load it ({described(error)}); {_REMEDY}") from error


def _traits(value: Any, seen: set[int]) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple):
        yield [list(_traits(item, seen)) for item in value]
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, list(_traits(value.co_consts, seen))
    elif id(value) in seen:
        return
    elif isinstance(value, partial):
        yield from _traits((value.func, value.args, tuple(value.keywords.items())), seen)
    elif isinstance(value, FunctionType):
        seen.add(id(value))
        yield from _traits((value.__code__, value.__defaults__, tuple((value.__kwdefaults__ or {}).items())), seen)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield from _traits(cell.cell_contents, seen)
        for name in _names(value.__code__):
            used = value.__globals__.get(name)
            if name.isupper() or getattr(used, "__module__", None) == value.__module__:
                yield from _traits(used, seen)
    elif inspect.ismethod(value):
        yield from _traits(value.__func__, seen)
    elif callable(value):
        seen.add(id(value))
        yield getattr(value, "__name__", type(value).__name__)
        yield from _traits(getattr(value, "__wrapped__", None) or vars(type(value)).get("__call__"), seen)


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]
