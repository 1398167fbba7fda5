"""Joins a user's function to the runtime, which calls every kernel alike: with pointers, and then with integers.

The integers are the arguments that are numbers, in their order; a float travels as its bits. Three more follow: the
length of the range that threads share, the floats in the result, and whether this is the pass that fills the result
before an `inout` or a `zeroed` kernel runs.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.backends.cpu.device import INSTRUCTION_SETS
from autotune.backends.device import CPU, digest
from autotune.backends.kernel import Kernel
from autotune.custom.arguments import INPUTS, RESULTS, Argument
from autotune.custom.signature import split_axes
from autotune.custom.source_text import SourceText
from autotune.errors import InputError
from autotune.memo import cached_property

# A function that is hidden cannot be taken for the C library's of the same name.
C_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden")
_STRICT = ("-Werror=implicit-function-declaration", "-Werror=int-conversion")
_LINKING = ("-lm", *(["-Wl,-z,defs"] if sys.platform == "linux" else []))
_NUMBERS = ("int", "float")
_ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)"


@dataclass(frozen=True)
class Entry:
    source: SourceText
    function: str
    arguments: tuple[Argument, ...]
    mark: str
    """Points a compiler's messages about the call at the kernel file."""
    flags: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        return digest(self.source.digest, self.function, self.arguments, self.flags)

    @cached_property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.kind in INPUTS]

    @cached_property
    def numbers(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.kind in _NUMBERS]

    @cached_property
    def result(self) -> Argument:
        return next(argument for argument in self.arguments if argument.kind in RESULTS)

    def pointer(self, argument: Argument) -> int:
        """The result follows the inputs."""
        return len(self.inputs) if argument.kind in RESULTS else self.inputs.index(argument)


@dataclass(frozen=True, kw_only=True)
class SourceKernel(Kernel):
    entry: Entry
    local_sizes: tuple[int, ...] = ()

    foreign = True

    @cached_property
    def symbol(self) -> str:
        return f"{self.entry.function}_{digest(self.entry.digest, self.constants, self.local_sizes, C_FLAGS)}"

    def __hash__(self) -> int:
        return hash(self.symbol)

    def flags(self, instruction_set: str) -> tuple[str, ...]:
        return (*C_FLAGS, *_STRICT, *INSTRUCTION_SETS[instruction_set][2], *self.entry.flags, *_LINKING)

    def source(self, entry_of: object) -> str:
        """A source that defines a parameter itself would run one value under the names of all."""
        text = self._in_c() if self.backend == CPU else self._in_opencl()
        checks = (
            f"#if defined({name}) && {name} != {value}\n{self.entry.mark}\n"
            f'#error "the source defines {name} itself; put its definition inside #ifndef {name}"\n#endif\n'
            for name, value in self.constants
            if value.lstrip("-").isdecimal()
        )
        return "".join([*(f"#define {name} {value}\n" for name, value in self.constants), text, "\n", *checks])

    def _in_c(self) -> str:
        entry, last = self.entry, len(self.entry.numbers)
        passed = []
        for argument in entry.arguments:
            if argument.kind in _NUMBERS:
                number = f"at_numbers[{entry.numbers.index(argument)}]"
                as_float = f"((union {{ int at_bits; float at_value; }}){{{number}}}).at_value"
                passed.append(number if argument.kind == "int" else as_float)
            elif argument.kind in ("begin", "end"):
                passed.append(f"at_{argument.kind}")
            else:
                passed.append(f"at_tensors[{entry.pointer(argument)}]")
        share = "".join(
            f"int at_{name} = (long long)at_numbers[{last} + at_fills] * (at_piece + {step}) / at_pieces; "
            for step, name in enumerate(("begin", "end"))
        )
        start = f"((float *)at_tensors[{entry.inputs.index(entry.result)}])[at]" if entry.result.kind == "inout" else 0
        fill = f"for (int at = at_begin; at < at_end; at++) ((float *)at_tensors[{len(entry.inputs)}])[at] = {start};"
        head = "void *const *at_tensors, const int *at_numbers, void *at_scratch, int at_piece, int at_pieces"
        return (
            f'{entry.source.text}{entry.mark}\n__attribute__((visibility("default"))) void {self.symbol}({head}) '
            f"{{ int at_fills = at_numbers[{last + 2}]; {share}if (at_fills) {{ {fill} }} else if (at_begin < at_end)\n"
            f"{entry.mark}\n{entry.function}({', '.join(passed)}); }}"
        )

    def _in_opencl(self) -> str:
        """The kernel's parameters become its first variables. A kernel that another one called would not be sure of
        its local memory, and would lose its attributes."""
        text = self.entry.source.text
        if not (found := list(definitions(text, self.entry.function))):
            cause = f"no definition of {self.entry.function} is written out; one that a macro makes cannot be used"
            return f'{text}{self.entry.mark}\n#error "{cause}"'
        for match, declarations in reversed(found):
            lines = "\n" * (match[0].count("\n") - "".join(declarations).count("\n"))
            text = f"{text[: match.start()]}{self._opening(declarations, match[2])}{lines}{text[match.end() :]}"
        return text

    def _opening(self, declarations: Sequence[str], attributes: str) -> str:
        entry, sizes, body = self.entry, iter(self.local_sizes), []
        spaces = ["__global"] * (len(entry.inputs) + 1)
        for number, (argument, declared) in enumerate(zip(entry.arguments, declarations, strict=True)):
            declared = re.sub(r"(\w+)\s*\[[^\]]*\]\s*$", r"*\1", declared)
            if argument.kind in _NUMBERS:
                value = f"at_number{entry.numbers.index(argument)}"
                body.append(f"{declared} = {value if argument.kind == 'int' else f'as_float({value})'};")
            elif argument.kind == "local":
                memory = f"__local float at_local{number}[{next(sizes)}] __attribute__((aligned(64)));"
                body.append(f"{memory} {declared} = (__local void *)at_local{number};")
            else:
                index = entry.pointer(argument)
                spaces[index] = "__constant" if re.search(r"\b(__)?constant\b", declared) else "__global"
                body.append(f"{declared} = ({spaces[index]} void *)(at_tensor{index} + at_offset{index});")
        tensors, last = range(len(spaces)), len(entry.numbers)
        head = [f"{spaces[index]} float *at_tensor{index}" for index in tensors]
        head += [*(f"int at_offset{index}" for index in tensors), *(f"int at_number{i}" for i in range(last + 3))]
        if entry.result.kind != "out":
            first = entry.inputs.index(entry.result) if entry.result.kind == "inout" else None
            start = 0 if first is None else f"at_tensor{first}[at_offset{first} + at]"
            item = "(get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0)"
            store = f"if (at < at_number{last + 1}) at_tensor{tensors[-1]}[at_offset{tensors[-1]} + at] = {start};"
            body.append(f"if (at_number{last + 2}) {{ size_t at = {item}; {store} return; }}")
        return f"{self.symbol}({', '.join(head)}) {' '.join(attributes.split())} {{ {' '.join(body)}"


def definitions(text: str, function: str) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Each from the function's name to its opening brace, with the declarations of its parameters."""
    for match in re.finditer(rf"\b{function}\s*\(([^{{}};]*?)\)((?:\s*{_ATTRIBUTE})*)\s*\{{", text):
        if match[1].count("(") == match[1].count(")"):
            parts, start = [], 0
            for part in split_axes(match[1]):  # with the line breaks before it
                end = match[1].index(part, start) + len(part)
                parts.append(match[1][start:end].replace(",", " ", bool(start)))
                start = end
            yield match, parts


def check_opencl_kernel(entry: Entry) -> None:
    """A source with no such definition is left to the compiler, which may find an earlier mistake."""
    for match, declarations in definitions(entry.source.text, entry.function):
        if "#" in match[1]:
            raise InputError(f"{entry.function} has a preprocessor line among its parameters; move it out of them")
        if len(declarations) != len(entry.arguments):
            counts = f"{len(declarations)} parameters, but {len(entry.arguments)} are listed"
            raise InputError(f"{entry.function} has {counts}; list each, in the kernel's order")
