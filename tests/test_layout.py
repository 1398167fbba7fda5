"""What the import contracts in pyproject.toml cannot say."""

from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import autotune

MOST_MODULES = 25


def test_no_imports_form_a_cycle():
    """Also those inside functions and for type checkers, and with each subpackage taken as a whole."""
    graph, needs = grimp.build_graph("autotune", cache_dir=None), defaultdict(set)
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module):
            needs[module].add(imported)
            own, other = module.split("."), imported.split(".")
            for depth in [depth for depth, (a, b) in enumerate(zip(own, other, strict=False), 1) if a != b][:1]:
                needs[".".join(own[:depth]) + ".*"].add(".".join(other[:depth]) + ".*")
    assert needs["autotune.runtime.*"] >= {"autotune.planning.*"}
    TopologicalSorter(needs).prepare()


def test_no_package_is_crowded():
    (package, count), *_ = Counter(file.parent for file in Path(autotune.__file__).parent.rglob("*.py")).most_common()
    assert count <= MOST_MODULES, package
