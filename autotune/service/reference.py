"""The OpenAPI description as a page that needs nothing from the internet."""

from collections.abc import Iterator, Mapping
from typing import Any

from autotune.reports.document import Column, Document, Section, Table

_FIELDS = [Column("Field"), Column("Type"), Column("Needed"), Column("Meaning")]


def _type(schema: Mapping[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, options))
    if "enum" in schema or "const" in schema:
        return " | ".join(f'"{value}"' for value in schema.get("enum") or [schema["const"]])
    if schema.get("type") == "array":
        return f"[{', '.join(map(_type, schema.get('prefixItems') or [schema.get('items', {})]))}]"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{name: {_type(values)}}}"
    return str(schema.get("type", "any"))


def _row(name: str, schema: Mapping[str, Any], needed: bool) -> list[str]:
    return [name, _type(schema), "yes" * needed, schema.get("description", "")]


def _bodies(part: Mapping[str, Any]) -> str:
    return ", ".join(
        _type(body["schema"]) if "json" in kind else kind for kind, body in part.get("content", {}).items()
    )


def _routes(description: Mapping[str, Any]) -> Iterator[Section]:
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            rows = [
                _row(f"{p['name']} ({p['in']})", p["schema"], p["required"]) for p in operation.get("parameters", ())
            ]
            if "requestBody" in operation:
                rows.append(["body", _bodies(operation["requestBody"]), "yes", ""])
            for status, answer in sorted(operation["responses"].items()):
                rows.append([f"→ {status}", _bodies(answer), "", answer["description"]])
            paragraphs = [operation["description"], *["It needs the bearer token."] * ("security" in operation)]
            yield Section(
                f"{method.upper()} {path}", [" ".join(" ".join(paragraphs).split())], table=Table(_FIELDS, rows)
            )


def _schemas(description: Mapping[str, Any]) -> Iterator[Section]:
    for name, schema in description["components"]["schemas"].items():
        rows = [_row(field, own, field in schema.get("required", ())) for field, own in schema["properties"].items()]
        yield Section(name, [schema["description"]] if "description" in schema else [], table=Table(_FIELDS, rows))


def reference_document(description: Mapping[str, Any]) -> Document:
    info = description["info"]
    subtitle = f"{info['title']} {info['version']}. For programs, the same is at /openapi.json."
    return Document("Routes", subtitle, [], [info["description"]], [*_routes(description), *_schemas(description)])
