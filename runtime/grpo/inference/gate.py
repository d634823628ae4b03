"""Guards the routes of either engine, as ASGI middleware. vLLM loads it through `--middleware`."""

import asyncio
import re
from typing import Any

from starlette.background import BackgroundTask
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from grpo.clients.replica import ALIVE, ATTEMPT_HEADER, FILES, GENERATE, RESTART
from grpo.inference.server import ask_for_restart
from grpo.inference.store import store_file
from grpo.inference.vllm.kept_caches import KeptCaches
from grpo.plumbing.http.serving import OPEN_PATHS, TokenGuard, refusal
from grpo.plumbing.settings import read_settings, variable
from grpo.plumbing.telemetry import identify, idleness, workers_gpu_memory
from grpo.spec.plan import Role, Variable


class Gate:
    """Asks for the run's token, refuses a superseded trainer, and lets nothing generate before a sync."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._guard = TokenGuard(self._admit, variable(Variable.TOKEN))
        self._attempt = 0
        self._open = self._ending = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guard(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            attempt = Headers(scope=scope).get(ATTEMPT_HEADER, "")
            if self._ending:
                app = refusal(503, "this replica is restarting")
            elif attempt.isdecimal() and int(attempt) < self._attempt:
                app = refusal(409, f"attempt {attempt} is over; this replica is at attempt {self._attempt}")
            elif attempt.isdecimal():
                self._attempt = int(attempt)
                # The trainer resumes a replica only after it has proved its weights.
                self._open |= scope["path"] == "/resume"
                if scope["path"].startswith(FILES):
                    app = store_file
                elif found := re.fullmatch(rf"{RESTART}/(\d+\.\d+)", scope["path"]):
                    self._ending, app = True, Response(background=BackgroundTask(ask_for_restart, found[1]))
            elif scope["path"] == GENERATE and not self._open:
                app = refusal(503, "this replica has not been given the policy's weights yet")
        with idleness.working(int(scope.get("path") == GENERATE)):
            await app(scope, receive, send)


class VllmGate(Gate):
    """The gate that runs inside vLLM's process, which then serves the role's metrics beside its own."""

    def __init__(self, app: ASGIApp) -> None:
        self._vllm = app
        settings = read_settings()
        self._keeps_caches = settings.spec.weight_sync.keep_caches
        super().__init__(KeptCaches(self._serve) if self._keeps_caches else self._serve)
        identify(settings.run.metadata.name, Role.INFERENCE)
        self._own_routes = {"/pause": self._pause, "/collective_rpc": _call_workers}
        self._asking: asyncio.Task[None] | None = None
        self._waiting_for_group = False

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == "/metrics" and (self._asking is None or self._asking.done()):
            # The answer is kept for the next scrape, because the workers do not answer while they receive weights.
            self._asking = asyncio.create_task(_note_gpu_memory(scope["app"]))
        path = scope.get("path")
        if path == ALIVE:
            # A call to the workers passes through every engine's loop, so it returns only if none of them hangs.
            if not self._waiting_for_group:
                await _note_gpu_memory(scope["app"])
            return await Response()(scope, receive, send)
        own = self._own_routes.get(scope["path"]) if scope.get("method") == "POST" else None
        # A pause starts a new sync, so the trainer has given up any group that the workers still wait for.
        self._waiting_for_group = path in _GROUP_ROUTES or (self._waiting_for_group and path != "/pause")
        try:
            app = await own(Request(scope, receive)) if own else self._vllm
            await app(scope, receive, send)
        finally:
            self._waiting_for_group &= path not in _GROUP_ROUTES

    async def _pause(self, request: Request) -> Response:
        """Pause generation without the 20 ms sleep of vLLM's own route.

        That sleep lets a caller see earlier answers first, and the trainer has none to wait for.
        """
        await _engines(request.app).pause_generation_async(mode="keep", clear_cache=not self._keeps_caches)
        return Response()


async def _call_workers(request: Request) -> Response:
    """Call every worker. vLLM's own route answers only for the first data-parallel copy, and the proof needs all."""
    call = await request.json()
    try:
        return JSONResponse(
            {"results": await _from_every_worker(request.app, call["method"], call["kwargs"])}
        )
    except Exception as error:  # vLLM raises a plain `Exception` here.
        return refusal(500, str(error))


_GROUP_ROUTES = ("/init_weight_transfer_engine", "/update_weights")
"""In these, healthy workers may be waiting for another replica. The trainer finds the one that is at fault."""


async def _note_gpu_memory(app: Any) -> None:
    workers_gpu_memory[:] = filter(None, await _from_every_worker(app, "grpo_gpu_memory", {}))


async def _from_every_worker(app: Any, method: str, arguments: dict[str, Any]) -> list[Any]:
    copies = await _engines(app).call_utility_all_async("collective_rpc", method, None, (), arguments)
    return [answer for workers in copies for answer in workers]


def _engines(app: Any) -> Any:
    return app.state.engine_client.engine_core
