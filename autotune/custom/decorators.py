"""`autotune.operator` and `autotune.implementation`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU
from autotune.custom import registry
from autotune.custom.family import AddedFamily, checked_error_factor
from autotune.custom.functions import FunctionReference, Portable, keywords_of
from autotune.custom.operators import AddedOperator, Definition, checked_range
from autotune.custom.signature import Signature, checked_name
from autotune.custom.tunables import ListedSpace, checked_constraint, read_choices
from autotune.errors import InputError, naming, unknown_name
from autotune.families.python import PythonFamily
from autotune.families.space import Config
from autotune.ops import Array, Problem

F = TypeVar("F", bound=Callable[..., Any])


def operator(name: str, shapes: str, *, ranges: Mapping[str, tuple[float, float]] | None = None) -> Callable[[F], F]:
    """Define an operator by its reference, which gets float64 arrays.

    Its parameters with numbers as defaults are attributes.

        @autotune.operator("rmsnorm", "(rows,columns),(columns)->(rows,columns)")
        def reference(x, w, eps=1e-5):
            return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps) * w

    A problem's shape is then rows x columns. `ranges` bound the random values of the inputs that they name.
    """
    _check_called(name, "operator")
    with naming("autotune.operator"):
        if registry.is_built_in(checked_name(name)):
            raise InputError(f"{name} is a built-in operator; choose another name, or only add an implementation")
        signature = Signature.parse(shapes)

    def define(function: F) -> F:
        with naming(f"autotune.operator({name!r})"):
            inputs = list(keywords_of(function))[: len(signature.inputs)]
            others = keywords_of(function, len(signature.inputs)).items()
            numbers = {key: p for key, p in others if key not in ("**", *signature.sizes)}
            for key in (key for key, p in numbers.items() if p.default is p.empty):
                raise InputError(f"{key} is not among the {len(inputs)} inputs of {signature}; give it a default")
            bounds = []
            for key, pair in (ranges or {}).items():
                if key not in inputs:
                    raise unknown_name("input", key, inputs)
                bounds.append((inputs.index(key), *checked_range(pair)))
            defaults = tuple((key, p.default) for key, p in numbers.items() if isinstance(p.default, int | float))
            reference = FunctionReference(Portable(function))
            registry.add_operator(AddedOperator(Definition(name, signature, reference, defaults, tuple(bounds))))
        return function

    return define


def implementation(
    op: str,
    *,
    tunables: Mapping[str, Iterable[Any]] | None = None,
    constraints: str | Sequence[str] = (),
    shapes: str | None = None,
    name: str | None = None,
    error_factor: float = 1,
) -> Callable[[F], F]:
    """Let a function compete for an operator, built in or not, as the family `<op>.<its name>`.

        @autotune.implementation("matmul", tunables={"block": [64, 256]})
        def blocked(a, b, block):
            return np.concatenate([a[i : i + block] @ b for i in range(0, len(a), block)])

    It gets fp32 arrays, and by keyword its tunables and the attributes that it names. `constraints` may use the
    tunables and the operator's sizes. `shapes` names those for a built-in one, and limits the function to such shapes.
    """
    _check_called(op, "implementation")

    def register(function: F) -> F:
        own = name or getattr(function, "__name__", None)
        with naming(f"the implementation {own} of {op}"):
            found = registry.open_operator(op)
            if (name is None and not str(own).isidentifier()) or own is None:
                raise InputError("it has no name; give one with name=")
            signature = None if shapes is None else Signature.parse(shapes)
            sizes = (signature or getattr(found, "signature", None) or Signature((), (), ())).sizes
            choices, keywords, facts = {}, keywords_of(function, 1), backend_named(CPU).typical_facts
            if not isinstance(tunables or {}, Mapping):
                raise InputError("tunables is not a dict; give one such as {'block': [64, 256]}")
            for key, values in (tunables or {}).items():
                with naming(f"the tunable {key}"):
                    choices[key] = read_choices(key, values)
                    if key not in keywords and "**" not in keywords:
                        raise InputError("the function has no such parameter; add it")
                    if key in (*found.attributes, *sizes, *facts):
                        raise InputError("an attribute, a size or a fact of the device has that name; choose another")
            texts = [constraints] if isinstance(constraints, str) or callable(constraints) else constraints
            rules = tuple(checked_constraint(text, choices, (*sizes, *facts)) for text in texts)
            with naming("error_factor"):
                factor = checked_error_factor(error_factor)
            full, lists = f"{op}.{checked_name(own)}", {key: tuple(values) for key, values in choices.items()}
        space = ListedSpace(f"{CPU}/{full}", lists, {}, rules, listed=frozenset(lists))
        family = Implementation(CPU, full, op, signature=signature, space=space, choices=choices, error_factor=factor)
        family.function, family.keywords = Portable(function), frozenset(keywords)
        registry.add_family(family)
        return function

    return register


def _check_called(first: object, decorator: str) -> None:
    if callable(first):
        raise InputError(f"autotune.{decorator} takes the operator's name; write @autotune.{decorator}('name', ...)")


class Implementation(AddedFamily, PythonFamily):
    function: Portable
    keywords: frozenset[str]

    @property
    def own_digest(self) -> str:
        return self.function.digest

    def attributes_of(self, problem: Problem) -> Collection[str]:
        return [name for name in problem.operator.attributes if self.keywords & {name, "**"}]

    def check_ready(self) -> None:
        super().check_ready()
        self.function.packed()

    def open(self, problem: Problem, config: Config) -> Callable[..., Array]:
        attributes = {name: problem[name] for name in self.attributes_of(problem)}
        return partial(self.function.get(), **attributes, **self.shown(config))
