"""Uses kopf to watch runs and their children, and queues the run that each event concerns.

There are no timers, daemons or delete handlers. They would add a finalizer, and a run could then not be
deleted while the operator is down.
"""

import asyncio
import logging
import os
from typing import Any, cast

import aiohttp
import kopf
from prometheus_client import start_http_server
from yarl import URL

from grpo.spec import KIND
from grpo_operator import gauges
from grpo_operator.api import RESOURCES, Api, Ref
from grpo_operator.children import Children
from grpo_operator.names import MANAGED_BY_LABEL, MANAGER, RUN_LABEL
from grpo_operator.progress import ProgressReader
from grpo_operator.queue import WorkQueue
from grpo_operator.reconcile import Reconciler
from grpo_operator.settings import Settings

HEALTH_PORT = 8080
_WORKERS = 16
_RESYNC_SECONDS = 300
_WATCHED_CHILDREN = ("Pod", "ConfigMap", "Service", "NetworkPolicy", "PersistentVolumeClaim")

log = logging.getLogger(__name__)


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.connect_timeout = 30
    settings.watching.server_timeout = 240
    settings.watching.client_timeout = 270
    settings.watching.chunk_size = 100
    for kind in _WATCHED_CHILDREN:
        settings.watching.label_selectors[RESOURCES[kind]] = f"{MANAGED_BY_LABEL}={MANAGER},{RUN_LABEL}"
    return settings


def registry_for(queue: WorkQueue, children: Children) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)

    async def on_event(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        item: dict[str, Any] = {**event["object"], "kind": resource.kind}
        ref = Ref.of(item)
        if ref.kind not in (KIND, "Pod"):
            children.saw(item, gone=event["type"] == "DELETED")
        queue.add(
            ref if ref.kind == KIND else Ref(KIND, ref.namespace, item["metadata"]["labels"][RUN_LABEL])
        )

    for kind in (KIND, *_WATCHED_CHILDREN):
        kopf.on.event(*RESOURCES[kind], id=kind, registry=registry)(on_event)
    return registry


async def resync(api: Api, children: Children, queue: WorkQueue, namespaces: list[str]) -> None:
    """Queues every run periodically, so that a watch that dies silently causes only a delay."""
    scopes: list[str | None] = [*namespaces] or [None]
    while True:
        children.forget_checks()
        for namespace in scopes:
            for ref in await api.refs(KIND, namespace):
                queue.add(ref)
        await asyncio.sleep(_RESYNC_SECONDS)


async def serve(settings: Settings) -> None:
    """Runs the operator until any of its tasks ends, so that Kubernetes restarts one that is only half alive."""
    # The kubelet and Prometheus call the pod's first address, which may be an IPv6 one.
    host = "::" if ":" in os.environ.get("POD_IP", "") else "0.0.0.0"
    start_http_server(gauges.PORT, host)
    api = await Api.connect()
    children = Children(api)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        queue = WorkQueue(Reconciler(api, children, ProgressReader(session), settings).reconcile)
        watches = kopf.operator(
            registry=registry_for(queue, children),
            settings=kopf_settings(),
            standalone=True,
            # Otherwise kopf would look up the user's name, and our user id has none.
            identity=cast(Any, MANAGER),
            clusterwide=not settings.watch_namespaces,
            namespaces=settings.watch_namespaces,
            liveness_endpoint=str(URL.build(scheme="http", host=host, port=HEALTH_PORT, path="/healthz")),
        )
        parts = [
            *(queue.work() for _ in range(_WORKERS)),
            resync(api, children, queue, settings.watch_namespaces),
            watches,
        ]
        log.info("watching %s", ", ".join(settings.watch_namespaces) or "all namespaces")
        ended, running = await asyncio.wait(map(asyncio.create_task, parts), return_when="FIRST_COMPLETED")
        for task in running:
            task.cancel()
        await asyncio.wait(running)
    await api.close()
    ended.pop().result()
