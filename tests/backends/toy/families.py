from pathlib import Path

from autotune.backends.kernel import Kernel
from autotune.backends.launch import LibraryLaunch
from autotune.families.family import Family


class Beads(Family):
    operators = ("conv2d", "softmax", "copy")
    file = Path(__file__).with_name("library.py")

    def python_roots(self, problem):
        return [("autotune.backends.toy.library", "compute")]

    def estimate(self, problem, device, c):
        return 1 / c["passes"] / c["width"]  # misleading, so that the default is slow

    def describe(self, spec, device):
        kernel, views = Kernel("toy", self.file, (), ()), (*spec.layer.operands, spec.layer.result)
        return LibraryLaunch(kernel, views, problem=spec.problem, settings=tuple(spec.config.items()))
