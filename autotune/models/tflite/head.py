"""A model whose data decide its sizes or its path has no graph at fixed sizes. A session reads it with axes for those.

Where a graph without axes is asked for all the same, as by `bench` for its reference, LiteRT stands for the model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from autotune.errors import InputError
from autotune.locks import ForkSafeLock
from autotune.ops import Array
from autotune.ops.fallback import Head


@dataclass(frozen=True)
class LitertHead(Head):
    content: bytes
    inputs: Mapping[str, int]
    results: Mapping[str, int]
    """Both have each tensor's number in the file, or -1 for a state."""
    outputs: tuple[str, ...]
    framework = "LiteRT"

    def open(self, threads: int) -> Callable[[Mapping[str, Array]], dict[str, Any]]:
        cause = "a size that this model computes from its data is past what a plan can hold"
        if -1 in (*self.inputs.values(), *self.results.values()):
            raise InputError(f"{cause}, and LiteRT cannot be given its states; convert it with fixed sizes")
        if not find_spec("ai_edge_litert"):
            raise InputError(f"{cause}, so it needs LiteRT; run: pip install ai-edge-litert")
        from ai_edge_litert.interpreter import Interpreter

        net = Interpreter(model_content=self.content, num_threads=threads)
        if not {tensor["index"] for tensor in net.get_output_details()}.issuperset(self.results.values()):
            net = Interpreter(model_content=self.content, num_threads=threads, experimental_preserve_all_tensors=True)
        lock, types = ForkSafeLock(), {tensor["index"]: tensor["dtype"] for tensor in net.get_input_details()}

        def run(given: Mapping[str, Array]) -> dict[str, Any]:
            with lock:
                try:
                    for name, number in self.inputs.items():
                        net.resize_tensor_input(number, given[name].shape)
                    net.allocate_tensors()
                    for name, number in self.inputs.items():
                        net.set_tensor(number, given[name].astype(types[number]))
                    net.invoke()
                except (RuntimeError, ValueError) as error:
                    raise InputError(
                        f"LiteRT failed ({' '.join(str(error).split())}); check the model's input"
                    ) from None
                return {name: net.get_tensor(number) for name, number in self.results.items()}

        return run
