"""The routes."""

from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from actionfuse.datamodules.decoding import UnreadableVideo
from actionfuse.extractors.table import TableExtractor
from actionfuse.plumbing.errors import InputError
from actionfuse.recognizer import Recognizer, Segment
from actionfuse.recognizer.prediction import LONGEST_WINDOW
from actionfuse.serving.access import check_access
from actionfuse.serving.uploads import REQUEST_BODY, Limits, Upload, receive
from actionfuse.timelines.segments import totals

SHORTEST_WINDOW = 0.25  # seconds; it bounds the work that one upload can ask for
PAGE_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; media-src blob:; frame-ancestors 'none'"  # noqa: E501
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The form is malformed."},
    401: {"description": "The token is missing or wrong."},
    403: {"description": "The server has no token, and the request comes from another site."},
    408: {"description": "The upload stalled, or is too slow."},
    413: {"description": "The video is too large or too long."},
    415: {"description": "The request is not a multipart form."},
    422: {"description": "There is no file `video`, it cannot be decoded, or a parameter is out of range."},
    503: {"description": "The queue is full."},
}


class Label(BaseModel):
    video: str
    label: str
    probabilities: dict[str, float]
    unsure: bool


class Timeline(BaseModel):
    video: str
    segments: list[Segment]


class LearntTimeline(Timeline):
    totals: dict[str, dict[str, int | float]]


def create_app(recognizer: Recognizer, *, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    """An ASGI application. Without a `token` it must be served on loopback only."""
    if any(isinstance(extractor, TableExtractor) for extractor in recognizer.extractors):
        raise InputError("This run finds your own features by a video's path, and an upload has none.")
    limits, held = limits or Limits(), 0
    # FastAPI's own pages load their scripts from the internet.
    app = FastAPI(title="actionfuse", version=version("actionfuse"), docs_url=None, redoc_url=None)
    bearer, page = HTTPBearer(auto_error=False), Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    if is_learnt := recognizer.run.is_timeline:
        page = page.replace('id="timeline"', 'id="timeline" checked disabled')

    async def admitted(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]
    ) -> AsyncIterator[Upload]:
        nonlocal held
        check_access(request, given.credentials if given else "", token)
        if held >= limits.queue:
            raise HTTPException(503, "The queue is full. Try again in a moment.", {"Retry-After": "1"})
        held += 1
        try:
            yield await receive(request, limits)
        finally:
            held -= 1

    # The place is free before the answer leaves, so a client's next upload never finds its own last one in the queue.
    Admitted = Annotated[Upload, Depends(admitted, scope="function")]

    def checked(upload: Upload) -> bytes:
        if recognizer.header(upload.content).seconds > limits.minutes * 60:
            raise HTTPException(413, f"The video is longer than {limits.minutes:g} minutes.")
        return upload.content

    @app.post("/predict", openapi_extra=REQUEST_BODY, responses=REFUSALS)
    def predict(upload: Admitted) -> Label:
        """One label for the video, as `actionfuse predict --json` prints it."""
        answer = recognizer.predict(checked(upload))
        return Label(video=upload.name, label=answer.label, probabilities=answer.probabilities, unsure=answer.unsure)

    @app.post("/timeline", openapi_extra=REQUEST_BODY, responses=REFUSALS)
    def timeline(
        upload: Admitted,
        window: Annotated[float | None, Query(ge=SHORTEST_WINDOW, le=LONGEST_WINDOW)] = None,
        threshold: Annotated[float | None, Query(ge=0, le=1)] = None,
    ) -> LearntTimeline | Timeline:
        """The video's segments, as `actionfuse predict --timeline --json` prints them."""
        given = {name: value for name, value in (("window", window), ("threshold", threshold)) if value is not None}
        segments = recognizer.timeline(checked(upload), **given)
        if is_learnt:
            return LearntTimeline(video=upload.name, segments=segments, totals=totals(segments, recognizer.classes))
        return Timeline(video=upload.name, segments=segments)

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """It answers once the model is loaded. `queue` is the number of uploads that are being held."""
        return {"status": "ok", "queue": held}

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": PAGE_POLICY})

    @app.exception_handler(InputError)
    async def unusable(request: Request, error: InputError) -> JSONResponse:
        reason = f"The video cannot be used: {error.reason}." if isinstance(error, UnreadableVideo) else str(error)
        return JSONResponse({"detail": reason}, 422)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JSONResponse:
        # The rest of a body is read and thrown away, since many clients see no answer before they have sent it all.
        # One that may never end is cut off.
        length = float(request.headers.get("content-length", "inf"))
        closing = {"Connection": "close"} if error.status_code == 408 or length > 10 * limits.megabytes * 1e6 else {}
        return JSONResponse({"detail": error.detail}, error.status_code, {**(error.headers or {}), **closing})

    return app
