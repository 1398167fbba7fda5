"""Expressions of open axes have the values that the same arithmetic gives on numbers."""

import operator
import random

import pytest

from autotune.ops.dims import FixedSizeError, Scope, at, least, most


def scope_of(**typical):
    (scope := Scope()).typical = typical
    return scope, *map(scope.axis, typical)


def test_arithmetic_agrees_with_integers():
    generator = random.Random(0)
    operations = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, least, most]
    values = [{"a": generator.randrange(20), "b": generator.randrange(20)} for _ in range(8)]
    for _ in range(300):
        scope, a, b = scope_of(a=5, b=7)
        made = [(a, [v["a"] for v in values]), (b, [v["b"] for v in values])]
        for _ in range(6):
            number, operation = generator.choice([-3, -1, 1, 2, 3, 4, 8]), generator.choice(operations)
            (x, xs), (y, ys) = generator.choice(made[-2:]), generator.choice([*made, *[(number, [number] * 8)] * 5])
            if operation not in (operator.floordiv, operator.mod) or 0 not in ys:
                made.append((operation(x, y), list(map(operation, xs, ys))))
                assert [at(made[-1][0], sizes) for sizes in values] == made[-1][1], (operation, x, y)
        assert not scope.guards


def test_equal_sizes_are_equal_expressions():
    _, n, m = scope_of(n=5, m=7)
    assert ((n - 1) // 2 + 1 - 1) // 2 + 1 == (n + 3) // 4
    assert n * (m + n) * 768 // (n * 12) == 64 * (n + m)
    assert most(n - 5, 0) - most(5 - n, 0) == n - 5
    assert -(-n // 2) == (n + 1) // 2
    assert most(2 * ((n + 1) // 2) - n, 0) == 2 * ((n + 1) // 2) - n
    assert (32 * n + 3) // 2 % 16 == 1


def test_a_comparison_leaves_its_answer_as_a_guard():
    scope, n = scope_of(n=5)
    assert (n > 3, n > 9, n >= 0, n == 5) == (True, False, True, False)
    assert list(scope.guards) == [n - 4, 9 - n]
    with pytest.raises(FixedSizeError):
        range(n)
