"""A text form comes from anywhere. Whatever is changed in it, it gives contents that can be used, or one line."""

import random
import re
from pathlib import Path

import pytest

from autotune.cache.text import from_text, to_text
from autotune.errors import InputError
from autotune.graph.lowering import lower
from autotune.graph.outline import from_outline
from autotune.graph.rewrites import fuse, simplify
from autotune.reports.cache import describe_cache

TEXT = (Path(__file__).parents[1] / "release" / "files" / "early-text.tsv").read_text()
ODD_WORDS = ("", "0", "1", "2", "-1", "0.5", "4000000000", "1e999", "NaN", "null", "true", "[]", "{}", '""', "x", "٣")


def mutated(text, chance):
    lines = text.split("\n")
    for _ in range(chance.randint(1, 2)):
        parts = re.split(r"([\t =,:[\]{}]|(?<=\d)x(?=\d))", lines[place := chance.randrange(len(lines))])
        word = chance.choice(ODD_WORDS) if chance.random() < 0.8 else chance.choice(parts)
        parts[chance.choice([at for at, part in enumerate(parts) if at % 2 == 0 and part] or [0])] = word
        lines[place] = "".join(parts) if chance.random() < 0.95 else ""
    return "\n".join(lines)


def is_read(text):
    try:
        contents = from_text(text, "the text")
        assert from_text(to_text(contents), "its copy").rows == contents.rows
        describe_cache(Path("cache"), contents)
        for lines in contents.graphs.values():
            lower(fuse(simplify(from_outline(lines))))
    except InputError as error:
        assert "\n" not in str(error)
        return False
    return True


def test_a_mutated_text_form_gives_contents_or_one_line():
    chance = random.Random(0)
    assert 50 < sum(is_read(mutated(TEXT, chance)) for _ in range(300)) < 250


@pytest.mark.parametrize(("part", "odd"), [(r"\t1\tauto\t", r"\t01\tauto\t"), (r'"tuned":[\d.e-]+', '"tuned":[1]')])
def test_what_a_report_would_stumble_on_is_refused(part, odd):
    assert not is_read(re.sub(part, odd, TEXT))


def test_an_output_needs_a_name():
    assert is_read(TEXT)
    assert not is_read(TEXT.replace('[["y",', "[[1,"))
