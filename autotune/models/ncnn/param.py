"""Parses a `.param` file. ncnn reads it word by word, so line ends mean nothing."""

import re
from pathlib import Path

from autotune.errors import InputError
from autotune.models.files import check_node_count, read_text
from autotune.models.formats import NCNN_MAGIC
from autotune.models.layered.layer import Layer, is_count
from autotune.models.wiring import quoted

_ARRAY = -23300
"""An array's key is this less its id, and its value starts with its length."""
_WORD = re.compile(r'\d{1,2}="[^"\n]{0,1024}"|\S+')
_KEY = re.compile(r"-?[0-9]{1,5}")


def parse_param(path: Path) -> tuple[list[Layer], list[str]]:
    """The layers, and a note if there are more than the header counts: ncnn stops there, and so does this."""
    subject = repr(str(path))
    words = (match[0] for match in _WORD.finditer(read_text(path)))
    cut_off = "the file is cut off, so download or convert it again"
    if next(words, "") != str(NCNN_MAGIC):
        raise InputError(f"{subject} does not start with {NCNN_MAGIC}, as an ncnn .param does; convert the model again")
    counts = next(words, ""), next(words, "")
    if not all(map(is_count, counts)):
        raise InputError(
            f"{subject} has no counts of layers and blobs after {NCNN_MAGIC}; download or convert it again"
        )
    expected = int(counts[0])
    check_node_count(expected)

    layers: list[Layer] = []
    kind = next(words, "")
    while kind and len(layers) < expected:
        name, reads, makes = next(words, ""), next(words, ""), next(words, "")
        if makes and not (is_count(reads) and is_count(makes)):
            raise InputError(
                f"layer {len(layers) + 1} of {subject} starts with {quoted(f'{kind} {name} {reads} {makes}')}, "
                "not with a type, a name and two counts; correct it or the layer before it"
            )
        blobs = [word for _, word in zip(range(int(reads) + int(makes)), words, strict=False)] if makes else []
        if not makes or len(blobs) < int(reads) + int(makes):
            raise InputError(f"{subject} ends inside layer {len(layers) + 1} of {expected}; {cut_off}")
        settings: dict[int, str] = {}
        layer = Layer(len(layers), kind, name, tuple(blobs[: int(reads)]), tuple(blobs[int(reads) :]), settings)
        if kind.startswith("pnnx.") and kind.endswith("Input"):
            raise InputError(f"{subject} is pnnx's own format; give the .ncnn.param that pnnx wrote beside it")
        while "=" in (kind := next(words, "")):
            if not (setting := _setting(kind)):
                raise InputError(
                    f"layer {quoted(name)} of {subject} has the broken parameter {quoted(kind)}; "
                    "correct it, or download the file again if it is cut off"
                )
            settings[setting[0]] = setting[1]
        layers.append(layer)
    if len(layers) < expected:
        raise InputError(f"{subject} ends after {len(layers)} of its {expected} layers; {cut_off}")
    note = f"As in ncnn, the text from {quoted(kind)} on is ignored, because the header counts only {expected} layers"
    return layers, [note] if kind else []


def _setting(word: str) -> tuple[int, str] | None:
    key, _, value = word.partition("=")
    if not _KEY.fullmatch(key) or not value:
        return None
    if int(key) > _ARRAY:
        return int(key), value.strip('"')
    length, *items = value.split(",")
    return (
        (_ARRAY - int(key), ",".join(items)) if is_count(length) and int(length) == len(items) and all(items) else None
    )
