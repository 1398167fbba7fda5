"""A power with a constant exponent."""

from autotune.models.builder import Builder, Value

_MAX_POWER = 16


def raised(build: Builder, x: Value, exponent: float) -> Value:
    """Products and roots are quicker than the general power, and closer."""
    if abs(exponent) != 0.5 and not (exponent.is_integer() and 0 < abs(exponent) <= _MAX_POWER):
        return build.add("pow", x, exponent)
    if exponent == 1:
        return x
    if exponent < 0:
        return build.add("reciprocal", raised(build, x, -exponent))
    if exponent == 0.5:
        return build.add("sqrt", x)
    if exponent % 2:
        return build.add("mul", raised(build, x, exponent - 1), x)
    root = raised(build, x, exponent / 2)
    return build.add("mul", root, root)
