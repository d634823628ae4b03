"""The HTTP server behind every role, and the token check in front of it."""

import hmac
import socket
import threading

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

KEEP_ALIVE_SECONDS = 3600
"""This is longer than a step, so that a server does not close a connection just as a client uses it again."""

OPEN_PATHS = ("/health", "/metrics")


def new_app(title: str) -> FastAPI:
    app = FastAPI(title=title, docs_url=None, redoc_url=None)

    @app.get("/health")
    async def health() -> None:
        """Answers whenever the role is up."""

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, which may be huge or hold a NaN.
        first = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, first['loc'])):.300}: {first['msg']}")

    return app


def serve(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        lifespan="off",
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([listener])


def serve_in_background(app: ASGIApp, listener: socket.socket) -> None:
    threading.Thread(target=serve, args=(app, listener), daemon=True).start()


def refusal(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="backslashreplace").decode()}, status)


class TokenGuard:
    """ASGI middleware: every route but `/health` and `/metrics` needs the run's token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and scope["path"] not in OPEN_PATHS:
            given = Headers(scope=scope).get("authorization", "").encode()
            if not hmac.compare_digest(given, self._expected):
                app = refusal(401, "this route needs the run's token")
        await app(scope, receive, send)
