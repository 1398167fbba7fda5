"""After a change that is known to leave the kernels' speed alone, makes earlier measurements count for today's code.

python tests/kernels/carry_over.py                    the shipped tunings
python tests/kernels/carry_over.py cpu/vector.h ...   and the first release's records, for these files of kernels/
python tests/kernels/carry_over.py cpu/winograd ...   and those for the Python that packs or runs in these families
"""

import json
import sys
from dataclasses import replace

from autotune.backends.kernel import FIRST_RELEASE
from autotune.backends.opencl.stand_ins import STAND_INS
from autotune.backends.reach import without_comments
from autotune.backends.torch.device import TorchDevice
from autotune.cache.text import from_text, to_text
from autotune.families import Pick, all_families, find_family
from autotune.families.catalogue import lowest_estimate
from autotune.families.fingerprint import python_of, source_of
from autotune.graph.layers import lone_layer
from autotune.ops import OPERATORS, make_problem
from autotune.ops.catalogue import parse_problem
from autotune.paths import DATA
from autotune.planning.stored import stored_device

SHIPPED = sorted((DATA / "cache").glob("*.tsv"))


def read(path):
    return from_text(path.read_text(encoding="utf-8"), path.name, check=False)


def winners(contents):
    """Each key with its record, pick and device."""
    for key, (record,) in contents.records.items():
        device = stored_device(contents, key.device, key.cores)
        yield key, record, Pick.of(find_family(f"{device.backend}/{record.family}"), record.config), device


def carry_shipped():
    for path in SHIPPED:
        contents = read(path)
        for key, record, pick, device in list(winners(contents)):
            fingerprint = source_of(pick, key.problem, device).split("/")[2]
            contents.records[key] = [replace(record, source=f"-/-/{fingerprint}")]
        path.write_text(to_text(contents), encoding="utf-8")


def carry_release(names):
    release = json.loads(FIRST_RELEASE.read_bytes())
    for name in names:
        if family := find_family(name):
            own = ((problem, launch) for problem, pick, launch in examples() if pick.family is family)
            found = {digest for problem, launch in own for digest in python_of(family, problem, launch)}
            release["python"] = " ".join(sorted(found.union(release["python"].split())))
        else:
            lines = without_comments((DATA / "kernels" / name).read_text(encoding="utf-8")).split("\n")
            release["kernels"][name] = "".join(f"{' '.join(line.split())}\n" for line in lines if line.strip())
    FIRST_RELEASE.write_text(json.dumps(release, indent=1) + "\n", encoding="utf-8")


def examples():
    """A launch of each family for each problem that it applies to, among the operators' examples and the shipped."""
    shipped = [winner for path in SHIPPED for winner in winners(read(path))]
    devices = {"opencl": STAND_INS["mali-g610"]} | {device.backend: device for *_, device in shipped}
    devices["torch"] = TorchDevice("any", "CPU", "cpu", False, 1, "")
    problems = [make_problem(op, operator.example) for op, operator in OPERATORS.items()]
    problems += [parse_problem(family.example) for family in all_families().values() if family.example]
    for family in all_families().values():
        for problem in filter(family.runs, problems):
            if found := lowest_estimate(family, problem, device := devices[family.backend]):
                yield problem, found[1], found[1].launch(lone_layer(problem), device)
    for key, _, pick, device in shipped:
        yield (problem := parse_problem(key.problem)), pick, pick.launch(lone_layer(problem), device)


if __name__ == "__main__":
    carry_shipped()
    carry_release(sys.argv[1:])
