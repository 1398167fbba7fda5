"""One suite over every family that scanning finds. AUTOTUNE_CONTRACT_DRAWS asks for more configurations per case."""

import os
from dataclasses import replace

import pytest
from contract import OPERATOR_PROBLEMS, PROBLEMS, draw_cases, failures

from autotune.families import all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.tuning.bench import isolated

DRAWS = int(os.environ.get("AUTOTUNE_CONTRACT_DRAWS", "1"))
FAMILIES = list(all_families().values())
CPU_FAMILIES = [family for family in FAMILIES if family.backend == "cpu"]
OPENCL_FAMILIES = [family for family in FAMILIES if family.backend == "opencl"]
NARROWER = {"avx512": ["avx2", "generic"], "avx2": ["generic"]}


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_every_family_has_cases(family):
    assert sum(map(family.applies, PROBLEMS)) >= 3


@pytest.mark.parametrize("family", CPU_FAMILIES, ids=str)
def test_cpu_family(family, cpu_machine, cache):
    # More threads than this machine may have, so that uneven and empty pieces occur.
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, threads=4))
    assert failures(machine, draw_cases(family, machine.cpu, PROBLEMS, 3 * DRAWS), cache) == []


@pytest.mark.parametrize("instruction_set", ["avx2", "generic"])
def test_narrower_instruction_sets(instruction_set, cpu_machine, cache):
    if instruction_set not in NARROWER.get(cpu_machine.cpu.instruction_set, ()):
        pytest.skip(f"this processor's own instruction set is {cpu_machine.cpu.instruction_set}")
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, instruction_set=instruction_set))
    cases = [case for f in CPU_FAMILIES for case in draw_cases(f, machine.cpu, PROBLEMS + OPERATOR_PROBLEMS, DRAWS, 1)]
    assert failures(machine, cases, cache) == []


@pytest.mark.parametrize("family", OPENCL_FAMILIES, ids=str)
def test_opencl_family(family, opencl_machine, cache):
    assert failures(opencl_machine, draw_cases(family, opencl_machine.opencl, PROBLEMS, DRAWS), cache) == []


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_every_elementwise_operator(backend, request, cache):
    machine = request.getfixturevalue(f"{backend}_machine")
    device, cases = machine.devices[backend], []
    for problem in OPERATOR_PROBLEMS:
        layer, pick = isolated(lone_layer(problem)), default_pick(problem, device)
        cases.append((layer, pick, pick.launch(layer, device)))
    assert failures(machine, cases, cache) == []
