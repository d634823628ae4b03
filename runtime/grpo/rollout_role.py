"""The rollout role: the API itself, and an API of its own for each Atropos environment."""

import hmac
import logging
import sqlite3
from collections.abc import Mapping

from fastapi import FastAPI
from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from grpo.clients.archives import PREFIX as ARCHIVES
from grpo.clients.atropos import PREFIX, key_of
from grpo.clients.rollout import IMAGES
from grpo.plumbing.http.bodies import BodyLimit
from grpo.plumbing.http.serving import refusal, serve
from grpo.plumbing.settings import Settings
from grpo.rollout import archives, images, server
from grpo.rollout.coordinator import Coordinator

ATROPOS_BODY_BYTES = 2**26

log = logging.getLogger(__name__)


def with_atropos_apis(rest: ASGIApp, apis: Mapping[str, FastAPI]) -> ASGIApp:
    """Returns an app that serves each of `apis` under `/atropos/KEY`, and passes other paths to `rest`."""
    for api in apis.values():
        api.add_middleware(BodyLimit, limit=lambda: ATROPOS_BODY_BYTES)
        api.add_exception_handler(sqlite3.DatabaseError, server.ledger_failed)
    mounts = {key: Mount(f"{PREFIX}/{key}", api) for key, api in apis.items()}

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(f"{PREFIX}/"):
            return await rest(scope, receive, send)
        given = scope["path"].split("/")[2].encode(errors="replace")
        found = [mount for key, mount in mounts.items() if hmac.compare_digest(given, key.encode())]
        await (found[0] if found else refusal(401, "no environment has this key"))(scope, receive, send)

    return app


def create_app(settings: Settings, coordinator: Coordinator) -> ASGIApp:
    apis = {
        key_of(settings.token, environment.name): _atropos_api(settings, index, coordinator)
        for index, environment in enumerate(settings.spec.environments)
        if environment.atropos
    }
    api = server.create_app(coordinator, settings.spec, settings.token)
    stores = {
        ARCHIVES: archives.create_app(settings.state, settings.token),
        IMAGES: images.create_app(settings.state, settings.token),
    }

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """Files are apart from the API, whose requests have a smaller limit."""
        await stores.get("/".join(scope["path"].split("/")[:2]), api)(scope, receive, send)

    return with_atropos_apis(app, apis)


def _atropos_api(settings: Settings, index: int, coordinator: Coordinator) -> FastAPI:
    from grpo.atropos import feed, routes, sampling

    sampler = sampling.Sampler(settings, index, coordinator)
    app = routes.create_app(feed.Feed(settings.run, index, coordinator, sampler))
    sampling.add_routes(app, sampler, settings.spec.model.name)
    return app


def main(settings: Settings) -> None:
    coordinator, listener = server.open_coordinator(settings)
    log.info("serving at %s", settings.url(listener.getsockname()[1]))
    serve(create_app(settings, coordinator), listener)
