"""A layer as calls of torch's own operators."""

from pathlib import Path

import numpy as np

from autotune.backends.kernel import Kernel
from autotune.backends.launch import Launch, LibraryLaunch
from autotune.backends.torch.device import TORCH, TorchDevice
from autotune.backends.torch.fusions import cudnn_takes_tail, fits_one_kernel
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.memo import cached_property
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_scalar, is_scan, is_vector
from autotune.ops.operators.elementwise import TAIL_OPERATORS
from autotune.ops.operators.rankings import RANKINGS
from autotune.ops.operators.recurrent import STEPS
from autotune.ops.operators.scans import SCANS
from autotune.ops.operators.sparse import SPARSE

CONVOLUTIONS = ("conv2d", "preact_conv2d", "selected_conv2d", "depthwise_branches")
_OTHERS = ("max_pool2d", "avg_pool2d", "interleave", "depth_to_space", "matmul", "pad", "gather", "resize", "reduce")
_GENTLE = """matmul max_pool2d avg_pool2d interleave depth_to_space pad reduce softmax layer_norm copy add sub rsub mul
    neg abs max min relu clip prelu leaky_relu elu sigmoid tanh gelu gelu_tanh silu hardsigmoid hardswish"""
_IN_HALVES = {*CONVOLUTIONS, *_GENTLE.split()}
"""Torch sums these in fp32, and none of them magnifies the rounding of the step before."""
_ERROR_FACTORS = {"float": 1, "half": 8, "tf32": 512}
THREAD_WORK = 1e5  # operations and bytes that waking one more thread costs


class Library(Family[TorchDevice]):
    operators = (
        *CONVOLUTIONS,
        *_OTHERS,
        "matmul_nbits",
        "attention",
        "rotary",
        "positions",
        "byte_range",
        "softmax",
        "layer_norm",
        "dist",
        *(op.name for op in SPARSE),
        *STEPS,
        *TAIL_OPERATORS,
        *SCANS,
        *RANKINGS,
        "check",
        "uniform",
    )

    @cached_property
    def file(self) -> Path:
        return Path(__file__).parents[2] / "backends" / "torch" / "operators.py"

    def has_types(self, problem: Problem) -> bool:
        return is_vector(problem) or is_scalar(problem) or is_scan(problem)

    def python_roots(self, problem: Problem) -> list[tuple[str, str]]:
        own = ("operators", "function_for") if problem.is_fp32 else ("typed", "typed_function")
        return [(f"autotune.backends.torch.{module}", name) for module, name in (own, ("settings", "using"))]

    def facts(self, problem: Problem) -> Facts:
        plain = {"kernel": (1, 1), "stride": (1, 1), "padding": (0, 0, 0, 0), "groups": 1}
        ungrouped = problem.op in CONVOLUTIONS and all(plain.get(name, v) == v for name, v in problem.attributes)
        return {
            "is_image": problem.operator.spatial,
            "is_convolution": problem.op in CONVOLUTIONS,
            "is_pointwise": ungrouped and problem.op != "depthwise_branches",
            "is_product": problem.is_fp32 and problem.op in (*CONVOLUTIONS, "matmul", "attention", *STEPS),
            "bears_halves": problem.is_fp32 and {problem.op, *(a.operator.name for a in problem.post)} <= _IN_HALVES,
            "cudnn_takes_tail": cudnn_takes_tail(problem),
            "fits_one_kernel": fits_one_kernel(problem),
        }

    def estimate(self, problem: Problem, device: TorchDevice, c: Columns) -> Array:
        """Images are stored channels last, so the other format costs two copies. A fused tail rests on parts of torch
        that may change, so it waits for a tune, which checks it."""
        work = problem.flops + 4 * problem.bytes * (1 + (c["memory_format"] != "channels_last"))
        cost = (work / c["threads"] + THREAD_WORK * c["threads"]) * np.where(c["algorithm"] == "library", 1, 1.1)
        halves = 1.05 if device.kind == "CPU" else 0.7
        narrow = np.select([c["math"] == "half", c["math"] == "tf32"], [halves, 0.7], 1)
        return cost * narrow * np.where(c["tail"] == "steps", 1, 1.01)

    def error_factor(self, config: Config) -> float:
        """The libraries may choose Winograd's method or an FFT."""
        return max(8 if config["algorithm"] in ("library", "benchmark") else 1, _ERROR_FACTORS[config["math"]])

    def format_of(self, config: Config) -> str:
        return "tf32" if config["math"] == "tf32" else "fp32"

    def describe(self, spec: KernelSpec, device: TorchDevice) -> Launch:
        views, settings = (*spec.layer.operands, spec.layer.result), tuple(spec.config.items())
        return LibraryLaunch(Kernel(TORCH, self.file, (), ()), views, problem=spec.problem, settings=settings)
