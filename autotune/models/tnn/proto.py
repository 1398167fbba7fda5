"""Parses a `.tnnproto` file: records that end in commas, of which the first five are a header."""

from dataclasses import dataclass
from pathlib import Path

from autotune.errors import InputError
from autotune.models.axes import Declared
from autotune.models.files import check_node_count, read_text
from autotune.models.formats import TNN_VERSIONS
from autotune.models.layered.layer import Layer, is_count
from autotune.models.wiring import quoted

_HEADER = 5
_QUANTISED = "Quantized"
_WHOLE_TYPES = {"3": "int32", "5": "int64", "6": "uint32"}


@dataclass(frozen=True)
class Proto:
    inputs: dict[str, Declared]
    types: dict[str, str]
    """Of the inputs that hold whole numbers."""
    outputs: list[str]
    layers: list[Layer]
    is_int8: bool


def parse_proto(path: Path) -> Proto:
    subject, text = repr(str(path)), read_text(path).replace('"', " ")
    check_node_count(text.count(",") - _HEADER)
    *records, rest = (record.split() for record in text.split(","))
    magic = (records[0] if records else rest)[3:4]
    if not magic or not is_count(magic[0]) or int(magic[0]) not in TNN_VERSIONS:
        raise InputError(f"{subject} does not start as a .tnnproto of version 1 or 2 does; convert the model again")
    if rest or len(records) <= _HEADER:
        raise InputError(f"{subject} ends inside a record or before any layer; it is cut off, so download it again")

    inputs: dict[str, Declared] = {}
    types: dict[str, str] = {}
    for words in _parts(records[1]):
        name, *sizes = words
        if TNN_VERSIONS[int(magic[0])] == 2 and sizes[:1] == [str(len(sizes) - 2)]:
            _, *sizes, code = sizes
            types |= {name: _WHOLE_TYPES[code]} if code in _WHOLE_TYPES else {}
        elif TNN_VERSIONS[int(magic[0])] == 2:
            sizes = ["?"]
        if name in inputs or not all(is_count(size.removeprefix("-")) for size in sizes):
            raise InputError(f"{subject} has the malformed input {quoted(' '.join(words))}; convert the model again")
        inputs[name] = tuple(max(int(size), 0) or None for size in sizes) or None
    if not inputs or not records[3]:
        raise InputError(f"{subject} names no {'outputs' if inputs else 'inputs'}; convert the model again")

    written = [words for words in records[_HEADER:] if words]
    layers = [_layer(subject, index, words) for index, words in enumerate(written)]
    return Proto(inputs, types, records[3], layers, any(words[0].startswith(_QUANTISED) for words in written))


def _parts(words: list[str]) -> list[list[str]]:
    """A colon by itself separates inputs. One inside a word is part of a name, as in TensorFlow's `input:0`."""
    return [part.split() for part in f" {' '.join(words)} ".split(" : ") if part.strip()]


def _layer(subject: str, index: int, words: list[str]) -> Layer:
    if len(words) < 4 or not all(map(is_count, words[2:4])) or len(words) < 4 + int(words[2]) + int(words[3]):
        raise InputError(
            f"layer {index + 1} of {subject}, {quoted(' '.join(words))}, is not a type, a name, two counts and "
            "that many blobs; correct it, or convert the model again"
        )
    middle = 4 + int(words[2])
    end = middle + int(words[3])
    kind = words[0].removeprefix(_QUANTISED)
    return Layer(index, kind, words[1], tuple(words[4:middle]), tuple(words[middle:end]), dict(enumerate(words[end:])))
