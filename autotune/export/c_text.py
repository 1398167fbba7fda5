"""Values as C source. Text from a model or a device reaches the source only through `string`."""

from collections.abc import Iterable

_PLAIN = frozenset(range(32, 127)) - set(b'"\\?')  # `?` could start a trigraph
_ESCAPES = [chr(byte) if byte in _PLAIN else "\\n" if byte == 10 else f"\\{byte:03o}" for byte in range(256)]
_LINE_BYTES = 96


def string(text: str | bytes) -> str:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return '"' + "".join(map(_ESCAPES.__getitem__, data)) + '"'


def long_string(text: str | bytes) -> str:
    """Text line for line, and bytes in lines of equal length."""
    if isinstance(text, str):
        return "\n".join(map(string, text.splitlines(keepends=True)))
    return "\n".join(string(text[start : start + _LINE_BYTES]) for start in range(0, len(text), _LINE_BYTES))


def braces(*values: object) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def array(kind: str, name: str, rows: Iterable[object], blank: str = "0") -> str:
    """C has no empty arrays, so one without rows holds `blank`."""
    lines = "".join(f"    {row},\n" for row in rows) or f"    {blank},\n"
    return f"static const {kind} {name}[] = {{\n{lines}}};\n"


def structure(kind: str, name: str, /, **fields: object) -> str:
    lines = "".join(f"    .{field} = {value},\n" for field, value in fields.items())
    return f"static const {kind} {name} = {{\n{lines}}};\n"


def only_on(architecture: str | None, text: str) -> str:
    return f"#ifdef __{architecture}__\n{text}#endif\n" if architecture else text
