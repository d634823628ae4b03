"""Keeps new requests away from the caches of older weights, where a sync does not clear them.

vLLM shares a cached prefix only among requests with the same salt. Each request gets as its salt the version that the
replica has when it arrives, and the answer names that version, since the request may have used its caches.
"""

import asyncio
import json

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grpo.clients.replica import GENERATE, LABEL
from grpo.plumbing.http.bodies import replaying


class KeptCaches:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._version = app, ""
        self._resumed = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path == "/pause":
            self._resumed.clear()
        elif path == "/resume":
            self._resumed.set()
        elif path == LABEL:
            body = await Request(scope, receive).body()
            self._version, receive = json.loads(body)["new_version"], replaying(body, receive)
        elif path == GENERATE:
            body = await Request(scope, receive).body()
            # A request that arrives during a sync belongs to the new version.
            while not self._resumed.is_set():
                await self._resumed.wait()
            receive = replaying(_with_field(body, "cache_salt", self._version), receive)
            send = _adding(send, "cache_version", self._version)
        await self._app(scope, receive, send)


def _with_field(body: bytes, name: str, value: str) -> bytes:
    """Add a field to a JSON object that has others, without the cost of parsing its many numbers."""
    return body.replace(b"{", json.dumps({name: value})[:-1].encode() + b",", 1)


def _adding(send: Send, name: str, value: str) -> Send:
    added = False

    async def with_field(message: Message) -> None:
        nonlocal added
        if message["type"] == "http.response.start":
            message["headers"] = [each for each in message["headers"] if each[0] != b"content-length"]
        elif not added and message.get("body"):
            message["body"], added = _with_field(message["body"], name, value), True
        await send(message)

    return with_field
