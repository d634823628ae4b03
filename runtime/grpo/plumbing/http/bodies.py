"""Limits the memory that request bodies can take up in a server."""

import zlib
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grpo.plumbing.http.serving import refusal

BODIES_AT_ONCE = 16
"""The bodies of all requests in progress may together take this many times the limit for one."""


class BodyLimit:
    """ASGI middleware that unpacks gzip, and limits a body's size both before and after unpacking."""

    def __init__(self, app: ASGIApp, limit: Callable[[], int]) -> None:
        self._app, self._limit = app, limit
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = bytearray()
        try:
            if await self._read(Headers(scope=scope), receive, body):
                await self._app(scope, replaying(bytes(body), receive), send)
        except HTTPException as error:
            await refusal(error.status_code, error.detail)(scope, receive, send)
        finally:
            self._held -= len(body)

    async def _read(self, headers: Headers, receive: Receive, body: bytearray) -> bool:
        """Reads the request into `body`, and returns False if the client disconnected."""
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise HTTPException(415, "the content encoding must be gzip, if there is one")
        unpacker = zlib.decompressobj(wbits=31) if encoding == "gzip" else None
        received, more, limit = 0, True, self._limit()
        while more:
            if (message := await receive())["type"] == "http.disconnect":
                return False
            chunk, more = message.get("body", b""), message.get("more_body", False)
            received += len(chunk)
            try:
                chunk = unpacker.decompress(chunk, limit + 1 - len(body)) if unpacker else chunk
            except zlib.error:
                raise HTTPException(400, "the body is not gzip") from None
            body += chunk
            self._held += len(chunk)
            if max(received, len(body)) > limit:
                raise HTTPException(413, f"the body is over the limit of {limit:,} bytes")
            if chunk and self._held > BODIES_AT_ONCE * limit:
                raise HTTPException(503, "too many large requests at once; try again")
        if unpacker and not unpacker.eof:
            raise HTTPException(400, "the gzip body is cut short")
        if unpacker and unpacker.unused_data:
            raise HTTPException(400, "the gzip body goes on after its end")
        return True


def replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
