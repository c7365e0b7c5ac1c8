"""The routes, and the way of one image from the request to the answer."""

import asyncio
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from motes.inference.config import PredictConfig
from motes.inference.detector import Detector
from motes.io.prediction import Prediction
from motes.serving.answers import FILE_TYPES, answer, describe
from motes.serving.export import Export, exported
from motes.serving.guards import BoundedBodies, OwnPagesOnly, host_name
from motes.serving.pages import add_page
from motes.serving.schema import Answer, Health, Model, Options, Refusal
from motes.serving.settings import Limits
from motes.serving.uploads import check_pixels, received
from motes.serving.worker import Worker
from motes.utils.errors import MotesError

_REFUSALS = {
    400: "The form is malformed, or holds no file or several.",
    403: "The request came from another web page, or under a foreign name.",
    408: "The upload stalled.",
    413: "Too many bytes or pixels.",
    422: "The image cannot be used, or an option is wrong.",
    503: "Busy: try again after `Retry-After` seconds.",
}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Answer, "content": {kind: {} for kind in FILE_TYPES.values()}},
    **{status: {"model": Refusal, "description": text} for status, text in _REFUSALS.items()},
}
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": _BINARY}, "required": ["image"]}
# Declared by hand, since FastAPI would read a declared body in full before the route could say that it is busy.
_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": _BINARY}, "multipart/form-data": {"schema": _FORM}},
}
_ANSWERS_AT_ONCE = 2  # A preview holds a whole decoded image.


class _Service:
    """Used from the event loop alone, so its count needs no lock."""

    def __init__(self, detector: Detector, defaults: PredictConfig, limits: Limits) -> None:
        self._detector, self._defaults, self._limits = detector, defaults, limits
        self._worker, self._answering = Worker(detector, defaults), asyncio.Semaphore(_ANSWERS_AT_ONCE)
        self._description = describe(detector, defaults)
        self._requests = 0

    async def predict(self, request: Request, query: Annotated[Options, Query()]) -> Response:
        """Find the objects in one JPEG, PNG, TIFF, JPEG 2000, BMP or WebP image: the body, or a form's only file."""
        with self._slot():
            async with received(request) as upload:
                options = Options.model_validate(upload.fields | query.model_dump(exclude_defaults=True))
                file, settings = upload.file, options.over(self._defaults)
                try:
                    await run_in_threadpool(check_pixels, file, self._detector, settings, self._limits)
                    prediction = await _unless_abandoned(self._worker.submit(file, settings), request)
                    prediction, card = replace(prediction, name=options.name), self._detector.card
                    async with self._answering:
                        return await run_in_threadpool(answer, prediction, file, card, options, settings.classes)
                except MotesError as error:
                    raise HTTPException(422, upload.without_paths(str(error), options.name)) from None

    async def model(self) -> Model:
        """The classes, scores and terms of use of the model."""
        return self._description

    async def export(self, request: Request) -> Response:
        """For the page alone: the detections that it shows, as a file."""
        with self._slot():
            export = await run_in_threadpool(Export.model_validate_json, await request.body())
            try:
                return Response(await run_in_threadpool(exported, export, self._detector.card))
            except MotesError as error:
                raise HTTPException(422, str(error)) from None

    async def health(self) -> Health:
        """Answers at once, however busy the model is."""
        return Health(status="ok", requests=self._requests, limit=self._limits.requests)

    @contextmanager
    def _slot(self) -> Iterator[None]:
        if self._requests >= self._limits.requests:
            raise HTTPException(503, "busy: try again shortly", {"Retry-After": "1"})
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1


def create_app(
    detector: Detector,
    config: PredictConfig | None = None,
    limits: Limits | None = None,
    hosts: Collection[str] | None = (),
) -> FastAPI:
    """An ASGI application, which from now on has the detector to itself.

    Args:
        hosts: the names under which it may be reached besides those of loopback. None allows any.
    """
    limits = limits or Limits()
    service = _Service(detector, config or PredictConfig(), limits)
    # FastAPI's documentation pages load their scripts from other hosts.
    app = FastAPI(title="Motes", version=version("motes"), docs_url=None, redoc_url=None)
    app.post("/predict", responses=_RESPONSES, openapi_extra={"requestBody": _BODY})(service.predict)
    app.get("/model")(service.model)
    app.get("/health")(service.health)
    app.post("/export", include_in_schema=False)(service.export)
    add_page(app, Path(__file__).with_name("page"))
    for kind in (RequestValidationError, ValidationError):
        app.exception_handler(kind)(_wrong_option)
    app.exception_handler(ClientDisconnect)(_gone)
    app.exception_handler(Exception)(_failed)
    app.add_middleware(OwnPagesOnly, names=None if hosts is None else set(map(host_name, hosts)) - {""})
    app.add_middleware(BoundedBodies, limits=limits)
    return app


async def _unless_abandoned(job: Future[Prediction], request: Request) -> Prediction:
    """Withdraw a job that is still waiting when its client hangs up. The body must have been read."""
    result, hung_up = asyncio.wrap_future(job), asyncio.ensure_future(request.receive())
    either: list[asyncio.Future[Any]] = [result, hung_up]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        hung_up.cancel()
    if job.cancel():
        raise ClientDisconnect
    return await result


async def _wrong_option(_: Request, error: RequestValidationError | ValidationError) -> Response:
    first = error.errors()[0]
    name = next((step for step in reversed(first["loc"]) if isinstance(step, str)), "the body")
    if first["type"] == "extra_forbidden":
        detail = f"unknown option {name!r}: upload the image itself, and choose from {', '.join(Options.model_fields)}"
    else:
        detail = f"{name}: {first['msg']}"
    return JSONResponse({"detail": detail}, 422)


async def _gone(*_: object) -> Response:
    return JSONResponse({"detail": "the client hung up"}, 400)


async def _failed(*_: object) -> Response:
    return JSONResponse({"detail": "the server failed on this request: its log has the cause"}, 500)
