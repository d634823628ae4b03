"""Serves the APIs on a worker's loopback address. A key opens one episode, for as long as that lasts."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic_core
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from grpo.env.endpoint import anthropic_messages, chat_completions, responses
from grpo.env.endpoint.calls import Answer, Refusal, Session
from grpo.plumbing.http.serving import serve_in_background
from grpo.plumbing.settings import LOOPBACK, listen

MAX_BODY_BYTES = 2**24
MAX_CALLS_AT_ONCE = 4096
"""Each call has a thread, which waits for a replica. Further calls wait for a thread."""

APIS: dict[str, Callable[[Any, Session], Answer]] = {
    "/chat/completions": chat_completions.answer,
    "/responses": responses.answer,
    "/messages": anthropic_messages.answer,
}


class Endpoint:
    def __init__(self, model: str) -> None:
        self._model = {"id": model, "object": "model", "type": "model", "created": 0, "owned_by": "grpo"}
        self._sessions: dict[str, Session] = {}
        self._threads = ThreadPoolExecutor(MAX_CALLS_AT_ONCE)
        listener = listen(LOOPBACK)
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/v1"
        serve_in_background(self, listener)

    @contextlib.contextmanager
    def key_for(self, session: Session) -> Iterator[str]:
        self._sessions[key := f"sk-{secrets.token_hex(24)}"] = session
        try:
            yield key
        finally:
            del self._sessions[key]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Anthropic's client adds a `/v1` of its own to the address that it is given.
        request, path = Request(scope, receive), scope["path"].removeprefix("/v1").removeprefix("/v1")
        try:
            response = await self._answer(request, path)
        except ClientDisconnect:
            return
        except Refusal as refusal:
            api = (
                anthropic_messages
                if path == "/messages" or "anthropic-version" in request.headers
                else chat_completions
            )
            response = _json(api.error(refusal), refusal.status)
            response.headers["x-should-retry"] = "false"
        await response(scope, receive, send)

    async def _answer(self, request: Request, path: str) -> Response:
        keys = (
            request.headers.get("authorization", "").removeprefix("Bearer "),
            request.headers.get("x-api-key", ""),
        )
        if not (session := next(filter(None, map(self._sessions.get, keys)), None)):
            raise Refusal("the key is not that of an episode under way", code="invalid_api_key", status=401)
        if request.method == "GET" and path == "/models":
            return _json({"object": "list", "data": [self._model], "has_more": False})
        if request.method == "GET" and path.startswith("/models/"):
            return _json(self._model)
        if request.method != "POST" or path not in APIS:
            raise Refusal(f"the routes are /v1/models, /v1{', /v1'.join(APIS)}", status=404)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(f"the body is over the limit of {MAX_BODY_BYTES:,} bytes", status=413)
        return await asyncio.wrap_future(self._threads.submit(_respond, path, body, session))


def _respond(path: str, body: bytearray, session: Session) -> Response:
    try:
        given = pydantic_core.from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(f"the body is not JSON: {error}") from None
    try:
        whole, events = APIS[path](given, session)
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"a message or a tool is not in this API's form: {error!r:.200}") from None
    if not events:
        return _json(whole)
    lines = (
        (f"event: {name}\n" if name else "")
        + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        for name, data in events()
    )
    return Response("".join(lines), media_type="text/event-stream")


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
