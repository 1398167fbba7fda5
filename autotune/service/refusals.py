"""Every refusal is `{"detail": "the cause; the remedy"}`."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from autotune.errors import AutotuneError
from autotune.reports.tables import printable
from autotune.service import limits
from autotune.service.holdings import UnavailableError
from autotune.service.machines import UnknownDeviceError
from autotune.service.messages import Error

LONGEST = 600
_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "The server has no token, so it is read-only.",
    404: "The device is unknown.",
    408: f"The body did not arrive in {limits.BODY_SECONDS:g} s.",
    413: "The body is too large.",
    422: "A field, operator, shape or configuration is not valid.",
    503: "A file of the server's is locked, full or read-only.",
}
_MALFORMED = "the body is not valid JSON ({}); correct it"


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For the description of a route."""
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in statuses}


def _refusal(status: int, message: str, headers: Any = None) -> JSONResponse:
    if len(message) > LONGEST:  # it quotes the request; the remedy is at its end
        message = f"{message[: LONGEST // 2]}…{message[-LONGEST // 2 :]}"
    return JSONResponse({"detail": printable(message)}, status, headers)


async def _ours(request: Request, error: AutotuneError) -> JSONResponse:
    status = 404 if isinstance(error, UnknownDeviceError) else 503 if isinstance(error, UnavailableError) else 422
    return _refusal(status, str(error))


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return _refusal(400, _MALFORMED.format(f"{first['ctx']['error']} at character {first['loc'][-1]}"))
    place = [str(part) for part in first["loc"][1:]] or ["the body"]
    if place[0] == "shape" and first["type"] != "missing":
        return _refusal(422, 'malformed shape; give whole numbers, such as [67, 512, 8691], or text, "67x512x8691"')
    cause = first["msg"][:1].lower() + first["msg"][1:]
    if first["type"] == "extra_forbidden":
        cause = "there is no such field" + ", and uploads carry decisions only" * request.url.path.endswith("results")
    return _refusal(422, f"{'.'.join(place)}: {cause}; /docs lists the fields")


async def _unparsed(request: Request, error: ValidationError) -> JSONResponse:
    """Python's parser has taken a body that pydantic's does not, such as one with half a surrogate pair."""
    return _refusal(400, _MALFORMED.format(error.errors()[0]["msg"]))


async def _overflowed(request: Request, error: OverflowError) -> JSONResponse:
    return _refusal(422, "a size or an attribute is too large to compute with; use a smaller one")


async def _http(request: Request, error: HTTPException) -> JSONResponse:
    if error.status_code == 400:
        return _refusal(400, _MALFORMED.format("not UTF-8, or nested too deeply"))
    routes = [route for route in request.app.routes if route.matches(request.scope)[0] == Match.PARTIAL]
    allowed = {"Allow": ", ".join(sorted({method for route in routes for method in route.methods}))} if routes else None
    where = f"{request.method} {request.scope['path']}"
    return _refusal(error.status_code, f"there is no route {where}; check the URL, or see /docs", allowed)


HANDLERS: dict[Any, Any] = {
    AutotuneError: _ours,
    OverflowError: _overflowed,
    RequestValidationError: _invalid,
    ValidationError: _unparsed,
    HTTPException: _http,
}
