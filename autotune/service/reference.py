"""The OpenAPI description as a page that needs nothing from the internet."""

import json
from collections.abc import Mapping
from typing import Any

from autotune.reports.document import Column, Document, Section, Table

Schema = Mapping[str, Any]

_FIELDS = [Column("Field"), Column("Type"), Column("Needed"), Column("Meaning")]


def _type(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, options))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return f"[{', '.join(map(_type, schema.get('prefixItems') or [schema.get('items', {})]))}]"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{name: {_type(values)}}}"
    return str(schema.get("type", "any"))


def _prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").replace("`", "").split())


def _row(name: str, schema: Schema, needed: bool) -> list[str]:
    examples = [f"For example {json.dumps(example)}." for example in schema.get("examples", ())]
    return [name, _type(schema), "yes" * needed, " ".join([_prose(schema), *examples])]


def _fields(schema: Schema) -> list[list[str]]:
    return [_row(name, own, name in schema.get("required", ())) for name, own in schema["properties"].items()]


def _content(part: Schema) -> str:
    return ", ".join(_type(v["schema"]) if "json" in kind else kind for kind, v in part.get("content", {}).items())


def _route(title: str, operation: Schema, schemas: Mapping[str, Schema]) -> Section:
    rows = [_row(f"{p['name']} ({p['in']})", p["schema"], p["required"]) for p in operation.get("parameters", ())]
    paragraphs = [_prose(operation) + " It needs the bearer token." * ("security" in operation)]
    if body := schemas.get(_content(operation.get("requestBody", {}))):
        rows += _fields(body)
        paragraphs.append(f"The body is JSON. {_prose(body)}")
    rows += [[f"→ {status}", _content(own), "", _prose(own)] for status, own in sorted(operation["responses"].items())]
    return Section(title, paragraphs, table=Table(_FIELDS, rows), key=f"api-{operation['operationId']}")


def reference_document(description: Schema) -> Document:
    info, schemas = description["info"], description["components"]["schemas"]
    paths = description["paths"].items()
    operations = {f"{method.upper()} {path}": own for path, methods in paths for method, own in methods.items()}
    sections = [_route(title, operation, schemas) for title, operation in operations.items()]
    bodies = {_content(operation.get("requestBody", {})) for operation in operations.values()}
    sections += [
        Section(name, table=Table(_FIELDS, _fields(schema)), key=f"api-{name}")
        for name, schema in schemas.items()
        if name not in bodies
    ]
    subtitle = f"{info['title']} {info['version']}. For programs, the same is at /openapi.json."
    return Document("Routes", subtitle, [], [info["description"]], sections)
