"""What can be sent to a server of a cache that a user's own kernels were tuned into."""

from autotune.cache import Contents
from autotune.families import find_family


def is_function_name(family: str) -> bool:
    """An implementation's family is named `<operator>.<function>`, and no other has a dot."""
    return "." in family


def without_added(contents: Contents) -> tuple[Contents, set[str]]:
    """A server checks each entry against its own families. Also returns the keys of those that were left out."""
    kept, left = contents.copy(), set()

    def is_added(key: str) -> bool:
        if is_function_name(key) or ((family := find_family(key)) and family.added):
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
