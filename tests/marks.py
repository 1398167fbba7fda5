"""For a parametrised test of which only some cases are slow."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)
