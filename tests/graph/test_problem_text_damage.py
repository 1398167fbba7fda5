"""A problem's text comes from a user or a cache. Whatever is changed in it, it gives a problem or one line."""

import random
import re

from contract import OPERATOR_PROBLEMS, PROBLEMS, TYPED_PROBLEMS

from autotune.errors import InputError
from autotune.ops.catalogue import parse_problem

TEXTS = [problem.text for problem in (*PROBLEMS, *TYPED_PROBLEMS, *OPERATOR_PROBLEMS)]
SEPARATORS = r"([ =,:]|(?<=\d)x(?=\d))"
WORDS = sorted({word for text in TEXTS for word in re.split(SEPARATORS, text)[::2]})
ODD_WORDS = ("", "0", "1", "2", "-1", "-9", "0.5", "30000", "4000000000", "9" * 5000, "1e999", "nan", "x", "٣", "²")


def mutated(chance):
    parts = re.split(SEPARATORS, chance.choice(TEXTS))
    for _ in range(chance.randint(1, 2)):
        if chance.random() < 0.2:
            parts += [" ", chance.choice(chance.choice(TEXTS).split())]
        else:
            parts[chance.randrange(0, len(parts), 2)] = chance.choice(chance.choice((ODD_WORDS, WORDS)))
    return "".join(parts)


def is_read(text):
    try:
        problem = parse_problem(text)
    except InputError as error:
        assert "\n" not in str(error)
        return False
    assert parse_problem(problem.text).text == problem.text
    assert min(problem.result, default=0) >= 0 and problem.flops >= 0 and problem.bytes >= 0
    return True


def test_a_mutated_text_gives_a_problem_or_one_line():
    chance = random.Random(0)
    assert 100 < sum(is_read(mutated(chance)) for _ in range(2000)) < 1500
