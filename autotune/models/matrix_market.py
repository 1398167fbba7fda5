"""Matrix Market files, and the operands that make a call of an operator out of them."""

import bz2
import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.ops.attributes import flag, integer
from autotune.ops.operators.sparse import scipy_module
from autotune.ops.shapes import MAX_ELEMENTS, check_size

_OPTIONS = {
    "spmm": {"k": integer(64)},
    "sddmm": {"k": integer(64), "transposed": flag(False)},
    "spgemm": {},
    "spsm": {"nrhs": integer(8), "lower": flag(True), "unit_diagonal": flag(False)},
}
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_NUMBERS = b"0123456789+-.eEinfatyINFATY \t\n"


def read_matrix(path: str | os.PathLike[str]) -> Any:
    """A scipy CSR array of float32, from a real, integer or pattern file, which may be symmetric or compressed."""
    path, reader = Path(path), scipy_module("io", "reading Matrix Market")
    try:
        text = _plain_text(path)
        rows, columns, entries, _, kind, _ = reader.mminfo(io.BytesIO(text))
        if kind == "complex":
            raise InputError(f"{path} holds complex numbers; give a real, integer or pattern matrix")
        if max(rows, columns, entries) > MAX_ELEMENTS:
            raise InputError(f"{path} is past the limit of 2^30 rows, columns or non-zeros; split it")
        if entries > 2 * len(text):
            raise InputError(f"{path} is cut short: it announces {entries:,} entries; get it again")
        return scipy_module("sparse", "reading Matrix Market").csr_array(
            reader.mmread(io.BytesIO(text)), dtype=np.float32
        )
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except (ValueError, OverflowError, EOFError, RuntimeError, zlib.error) as error:
        raise InputError(f"{path} is not valid Matrix Market ({str(error).rstrip('.')}); correct it") from None


def _plain_text(path: Path) -> bytes:
    """scipy reads `1,5` and `1D5` as 1, and crashes on a null byte or a last line with no end, so it gets none."""
    with _OPENERS.get(path.suffix, open)(path, "rb") as file:
        head = file.read(4096)
        is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not head.decode("utf-16" if is_wide else "utf-8-sig", "replace").lstrip().startswith("%%MatrixMarket"):
            raise InputError(f"{path} does not begin with %%MatrixMarket; give a .mtx file")
        text = head + file.read()
    text = text.decode("utf-16", "replace").encode() if is_wide else text.removeprefix(codecs.BOM_UTF8)
    banner, _, text = text.lstrip().replace(b"\r\n", b"\n").replace(b"\r", b"\n").partition(b"\n")
    text = re.sub(rb"%.*", b"", text).translate(bytes.maketrans(b"dD", b"ee"))
    if stray := text.translate(None, _NUMBERS)[:1]:
        line = text.count(b"\n", 0, text.index(stray)) + 2
        raise ValueError(f"line {line} has {stray.decode('latin-1')!a}, which is no part of a number")
    return b"%s\n%s\n" % (banner, text)


def operands_for(op: str, matrices: Sequence[Any], shape_text: str | None) -> tuple[list[Any], dict[str, Any]]:
    """The operands and options of `autotune.functional` for `--matrix` and `--shape`. Dense operands are random.

    spgemm takes A, B and C. Given A alone it multiplies it by itself, or by its transpose if it is not square.
    """
    if op not in _OPTIONS:
        raise InputError(f"--matrix belongs to --op {', '.join(_OPTIONS)}; give {op} its sizes with --shape")
    if len(matrices) > (most := 3 if op == "spgemm" else 1):
        raise InputError(f"{op} takes at most {most} --matrix, not {len(matrices)}; tune them one at a time")
    given, first = _read_options(op, shape_text or ""), matrices[0]
    (rows, columns), generator = first.shape, np.random.default_rng(0)

    def dense(*shape: int) -> Any:
        check_size(shape)
        return generator.standard_normal(shape, np.float32)

    if op == "spgemm":
        others = matrices[1:] or [first if rows == columns else first.T.tocsr()]
        return [first, *others], {"beta": 1} if len(matrices) == 3 else {}
    options = {name: attribute.default for name, attribute in _OPTIONS[op].items()} | given
    if op == "spmm":
        return [first, dense(columns, options["k"])], {}
    if op == "sddmm":
        b = dense(columns, options["k"]).T if options["transposed"] else dense(options["k"], columns)
        return [first, dense(rows, options["k"]), b], {}
    if "lower" not in given:
        row, column = first.tocoo().coords
        options["lower"] = bool((column < row).any() or not (column > row).any())
    return [first, dense(rows, options.pop("nrhs"))], options


def _read_options(op: str, text: str) -> dict[str, Any]:
    known, options = _OPTIONS[op], {}
    for word in "=".join(part.strip() for part in text.split("=")).replace(",", " ").split():
        name, equals, value = word.partition("=")
        if not equals:
            remedy = f"give {next(iter(known))}=64, for example" if known else "leave out --shape"
            raise InputError(f"with --matrix, the sizes come from the file, not from {word!r}; {remedy}")
        if name not in known:
            raise unknown_name(f"{op} option", name, known)
        try:
            options[name] = known[name].read(value)
        except (ValueError, OverflowError):
            raise InputError(f"{op}'s {name} is {value!r}; give {known[name].expects}") from None
    return options
