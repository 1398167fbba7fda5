"""The operators and families that users add. A later one takes the place of an earlier one of its name."""

from autotune.backends.device import CPU
from autotune.cache import Contents
from autotune.custom.family import AddedFamily
from autotune.custom.operators import AddedOperator
from autotune.errors import InputError
from autotune.families import all_families, default_pick, find_family
from autotune.families.catalogue import runs_as_it_stands
from autotune.families.fallback import FALLBACK
from autotune.ops import OPERATORS, make_problem
from autotune.ops.catalogue import find_operator
from autotune.ops.operators.sparse import SPARSE
from autotune.ops.problem import Operator


def is_built_in(op: str) -> bool:
    return op == "fallback" or (op in OPERATORS and not OPERATORS[op].added)


def open_operator(op: str) -> Operator:
    """The operator of this name, if a family can be added to it."""
    operator = find_operator(op)
    if operator in SPARSE:
        raise InputError(f"{op} is sparse, and an added family gets only dense tensors; choose another operator")
    if not operator.added and not runs_as_it_stands(make_problem(op, operator.example)):
        others = "matmul" if op == "dense" else "other operators"
        raise InputError(f"{op} runs as {others}, and has no kernels itself; add to those, or define a new operator")
    return operator


def check_family_name(key: str) -> None:
    if key == f"{CPU}/fallback" or (key in all_families() and not all_families()[key].added):
        raise InputError(f"{key} is a built-in family; choose another name")


def add_operator(operator: AddedOperator) -> None:
    OPERATORS[operator.name] = operator
    default_pick.cache_clear()


def add_family(family: AddedFamily) -> None:
    all_families()[family.key] = family
    default_pick.cache_clear()


def remove_family(family: AddedFamily) -> None:
    all_families().pop(family.key, None)
    default_pick.cache_clear()


def is_function_name(family: str) -> bool:
    """An implementation's family is named `<operator>.<function>`, and no other has a dot."""
    return "." in family


def without_added(contents: Contents) -> tuple[Contents, set[str]]:
    """A server checks each entry against its own families. Also returns the keys of those that were left out."""
    kept, left = contents.copy(), set()

    def is_added(key: str) -> bool:
        family = find_family(key)  # a text form names a user's kernel, but does not hold it
        if key != FALLBACK.family.key and (not family or family.added):
            left.add(key)
        return key in left

    for key, records in contents.records.items():
        built_in = [record for record in records if not is_added(f"{key.device.partition('-')[0]}/{record.family}")]
        if not built_in:
            del kept.records[key]
        elif len(built_in) < len(records):
            kept.records[key] = built_in
    for key, pin in contents.pins.items():
        if pin.family and is_added(f"{key.device.partition('-')[0]}/{pin.family}"):
            del kept.pins[key]
    for loss in contents.losses:
        if loss[:3] in contents.records.rows and loss[:3] not in kept.records.rows:
            del kept.losses[loss]
    for model, plan in contents.plans.items():
        if any(is_added(layer.family) for layer in plan.layers):
            del kept.plans[model]
            kept.jobs.pop(model, None)
    return kept, left
