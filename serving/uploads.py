"""Receiving a video into memory, within limits."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

SLOWEST_UPLOAD = 50_000  # bytes a second
HOW = "Send the video itself, as the file `video` of a multipart form: curl -F video=@clip.mp4"
FORM = {"type": "object", "required": ["video"], "properties": {"video": {"type": "string", "format": "binary"}}}
REQUEST_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": FORM}}}}


@dataclass(frozen=True)
class Limits:
    """An upload's size and length, the uploads that are held at once, and the seconds that a sender may lag."""

    megabytes: float = 100
    minutes: float = 10
    queue: int = 16
    patience: float = 10


class Upload(NamedTuple):
    name: str  # only ever sent back
    content: bytes


class _InMemory(MultiPartParser):
    spool_max_size = sys.maxsize


async def receive(request: Request, limits: Limits) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, HOW)
    try:
        form = await _InMemory(request.headers, _limited(request, limits), max_files=1, max_fields=8).parse()
    except MultiPartException as error:
        raise HTTPException(400, f"{error.message} {HOW}") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "The upload broke off.") from error
    try:
        if not isinstance(video := form.get("video"), UploadFile):
            raise HTTPException(422, HOW)
        return Upload(video.filename or "", await video.read())
    finally:
        await form.close()


async def _limited(request: Request, limits: Limits) -> AsyncGenerator[bytes]:
    too_large = HTTPException(413, f"The upload is larger than {limits.megabytes:g} MB.")
    if int(request.headers.get("content-length", 0)) > limits.megabytes * 1e6:
        raise too_large
    chunks, size, clock = request.stream(), 0, asyncio.get_running_loop().time
    deadline = clock() + limits.patience
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(chunks, None)
        except TimeoutError as error:
            raise HTTPException(408, "The upload stalled, or is too slow.") from error
        if chunk is None:
            return
        if (size := size + len(chunk)) > limits.megabytes * 1e6:
            raise too_large
        # Bytes buy time, so that a trickle cannot keep its place in the queue.
        deadline = min(deadline + len(chunk) / SLOWEST_UPLOAD, clock() + limits.patience)
        yield chunk
