"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any

import fastapi
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from fastapi.security import HTTPBearer

import autotune
from autotune.cache import Contents
from autotune.cache.client import TOKEN_VARIABLE
from autotune.cache.migration import VERSION
from autotune.families.space import Space
from autotune.reports.page import as_page
from autotune.service import limits, messages
from autotune.service.answers import Answers
from autotune.service.bundles import Bundles
from autotune.service.coverage import CoveragePage
from autotune.service.guard import Gate, Guard
from autotune.service.holdings import Holdings
from autotune.service.machines import device_keys, held_devices
from autotune.service.misses import Misses
from autotune.service.reference import reference_document
from autotune.service.refusals import HANDLERS, refusals
from autotune.service.validation import Validator

BUNDLE_TYPE = "application/octet-stream"
CHUNK_BYTES = 1 << 18
CHOOSE = ("POST", "/v1/choose")
GATES = {
    CHOOSE: Gate(limits.QUERY_BYTES, writes=False),
    ("POST", "/v1/results"): Gate(limits.UPLOAD_BYTES),
    ("POST", "/v1/misses"): Gate(limits.REPORT_BYTES),
    ("DELETE", "/v1/misses"): Gate(limits.QUERY_BYTES),
}

DeviceKeys = Annotated[list[messages.DeviceKey], fastapi.Query(default_factory=list, description="Only these devices.")]


def _with_body(method: str, path: str, *statuses: int) -> dict[str, Any]:
    """What the description says of a route that the guard stands before. The guard is what checks the token."""
    bearer = HTTPBearer(auto_error=False, description=f"The server's {TOKEN_VARIABLE}.")
    most_bytes, writes, _ = GATES[method, path]
    answers = refusals(400, 408, 413, 422, *statuses, *(401, 403, 503) * writes)
    answers[413]["description"] = f"The body is past {limits.in_units(most_bytes)}."
    return {"path": path, "responses": answers, "dependencies": [fastapi.Security(bearer)] * writes}


async def _in_chunks(file: bytes) -> AsyncIterator[bytes]:
    """A slow client then holds no copy of its own."""
    for start in range(0, len(file), CHUNK_BYTES):
        yield file[start : start + CHUNK_BYTES]


def make_app(holdings: Holdings, token: str, spaces: Mapping[str, Space]) -> Guard:
    answers, bundles, validator = Answers(holdings), Bundles(holdings), Validator(spaces)
    misses = Misses(holdings, answers)
    page = CoveragePage(holdings, misses)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(holdings.watch())
        yield
        watching.cancel()

    app = FastAPI(
        title="autotune",
        version=autotune.__version__,
        description="Picks, bundles and a queue of misses for the devices of one cache.",
        docs_url=None,  # both of FastAPI's pages load their scripts from the internet
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )

    @app.post(**_with_body("POST", "/v1/choose", 404), response_model=messages.Choice)
    async def choose(query: messages.Query, request: Request) -> Response:
        """The fastest known backend and configuration for an operator, as `picker.choose` gives it."""
        return Response(answers.answer(await request.body()), media_type="application/json")

    @app.get("/healthz")
    async def health() -> messages.Health:
        """Answers once the cache has been read."""
        return messages.Health(status="ok", version=autotune.__version__)

    @app.get("/v1/devices")
    async def devices() -> messages.Devices:
        """The devices of the cache."""
        return messages.Devices(
            devices=[
                messages.HeldDevice(
                    key=key,
                    problems=dict(holdings.problems.get(key, {})),
                    **{field: getattr(device, field) for field in ("name", "backend", "kind", "summary")},
                )
                for key, device in held_devices(holdings.contents).items()
            ]
        )

    @app.get(
        "/v1/devices/{device}/bundle",
        response_class=Response,
        responses={
            200: {"description": "The file, with an ETag.", "content": {BUNDLE_TYPE: {}}},
            304: {"description": "The ETag is current."},
            **refusals(404, 422, 503),
        },
    )
    async def bundle(
        device: Annotated[str, fastapi.Path(description="As for /v1/choose, or several keys joined by `+`.")],
        if_none_match: Annotated[str, fastapi.Header(description="The ETag of the bundle that you have.")] = "",
        form: Annotated[int, fastapi.Query(alias="format", ge=1, description="The latest that you read.")] = 1,
    ) -> Response:
        """A bundle of a device's decisions, with no code. A GPU's has those of the CPU beside it too."""
        made = await bundles.of(device_keys(device, holdings.contents), min(form, VERSION))
        headers = {"ETag": made.tag, "Cache-Control": "no-cache"}
        if {made.tag, "*"} & {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}:
            return Response(status_code=304, headers=headers)
        headers |= {"Content-Length": str(len(made.file)), "Content-Disposition": 'attachment; filename="bundle.atc"'}
        return StreamingResponse(_in_chunks(made.file), media_type=BUNDLE_TYPE, headers=headers)

    @app.post(**_with_body("POST", "/v1/results"))
    async def upload(
        results: messages.Results, dry_run: Annotated[bool, fastapi.Query(description="Only check it.")] = False
    ) -> messages.Stored:
        """Merges decisions into the cache, all or nothing, and answers once they are on the disk. Each configuration
        must be in its family's search space, and valid for its problem and device."""
        held = Contents({name: holdings.contents.rows[name].copy() for name in ("devices", "graphs")})
        checked = await asyncio.to_thread(validator.checked, results, held)
        return messages.Stored(changed=0 if dry_run else await holdings.add(checked))

    @app.post(**_with_body("POST", "/v1/misses", 404))
    async def report_misses(report: messages.MissReport) -> messages.Reported:
        """Adds to the queue, all or nothing. A full queue loses its least frequent."""
        return messages.Reported(queued=await misses.report(report))

    @app.get("/v1/misses", responses=refusals(422, 503))
    def queue(device: DeviceKeys) -> messages.Queue:
        """The misses that the cache still lacks, the most frequent first."""
        return messages.Queue(misses=[messages.QueuedMiss(**miss._asdict()) for miss in misses.waiting(device)])

    @app.delete(**_with_body("DELETE", "/v1/misses"))
    def remove_misses(
        device: DeviceKeys, problem: Annotated[str, fastapi.Query(description="Only this problem.")] = ""
    ) -> messages.Removed:
        """Takes misses that are not worth tuning off the queue."""
        return messages.Removed(removed=misses.remove(device, problem or None))

    @app.get("/", response_class=HTMLResponse)
    async def coverage() -> str:
        """A page with the coverage by device and model, and the queue."""
        return await page.html()

    @app.get("/docs", response_class=HTMLResponse, include_in_schema=False)
    def reference() -> str:
        return as_page(reference_document(app.openapi()), command="serve")

    return Guard(app, token, GATES | {CHOOSE: GATES[CHOOSE]._replace(shortcut=answers.answer)})
