"""The only module that sends requests to the API server. Objects stay plain dictionaries."""

import json
import os
from typing import NamedTuple, Self

from kubernetes.aio import client, config

from grpo.spec import API_VERSION, KIND
from grpo_operator.names import MANAGER
from grpo_operator.objects import Object

_TIMEOUT_SECONDS = 30
RESOURCES = {
    KIND: (API_VERSION, "grporuns"),
    "ConfigMap": ("v1", "configmaps"),
    "Event": ("v1", "events"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Pod": ("v1", "pods"),
    "Secret": ("v1", "secrets"),
    "Service": ("v1", "services"),
}
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Ref(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, item: Object) -> Self:
        return cls(item["kind"], item["metadata"]["namespace"], item["metadata"]["name"])


class Api:
    def __init__(self, session: client.ApiClient) -> None:
        self._session = session

    @classmethod
    async def connect(cls) -> Self:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config()
        else:
            await config.load_kube_config()
        return cls(client.ApiClient())

    async def close(self) -> None:
        await self._session.close()

    async def get(self, ref: Ref) -> Object | None:
        try:
            return await self._send("GET", _path(*ref))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def find(self, kind: str, namespace: str, selector: str) -> list[Object]:
        found = await self._send("GET", _path(kind, namespace), query={"labelSelector": selector})
        return [item | {"kind": kind} for item in found["items"]]

    async def refs(self, kind: str, namespace: str | None) -> list[Ref]:
        found = await self._send("GET", _path(kind, namespace), headers={"Accept": _METADATA_ONLY})
        return [Ref.of(item | {"kind": kind}) for item in found["items"] or []]

    async def create(self, item: Object) -> Object:
        query = {"fieldManager": MANAGER, "fieldValidation": "Strict"}
        return await self._send("POST", _path(item["kind"], item["metadata"]["namespace"]), item, query)

    async def apply(self, item: Object, subresource: str = "") -> Object:
        query = {"fieldManager": MANAGER, "force": "true"}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return await self._send("PATCH", _path(*Ref.of(item), subresource), item, query, headers)

    async def patch_metadata(self, live: Object, changes: Object) -> Object:
        """Patches an object's metadata. The API server refuses the patch if `live` is out of date."""
        body = {"metadata": changes | {"resourceVersion": live["metadata"]["resourceVersion"]}}
        headers = {"Content-Type": "application/merge-patch+json"}
        return await self._send("PATCH", _path(*Ref.of(live)), body, {"fieldManager": MANAGER}, headers)

    async def delete(self, ref: Ref, *, force: bool = False, **preconditions: str) -> None:
        """Deletes an object. With `force`, a pod goes without waiting for its kubelet."""
        options: Object = {"gracePeriodSeconds": 0} if force else {}
        try:
            await self._send("DELETE", _path(*ref), options | {"preconditions": preconditions})
        except ApiError as error:
            if error.status != 404:
                raise

    async def _send(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Object | None = None,
        headers: Object | None = None,
    ) -> Object:
        request = await self._session.param_serialize(
            method,
            path,
            query_params=query,
            header_params={"Accept": "application/json", **(headers or {})},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = await self._session.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
        data = await response.read()
        if response.status >= 400:
            is_json = response.headers.get("Content-Type") == "application/json"
            raise ApiError(response.status, json.loads(data)["message"] if is_json else data.decode())
        return json.loads(data)


def _path(kind: str, namespace: str | None, *rest: str) -> str:
    version, plural = RESOURCES[kind]
    parts = [
        "api" if version == "v1" else "apis",
        version,
        namespace and f"namespaces/{namespace}",
        plural,
        *rest,
    ]
    return "/" + "/".join(filter(None, parts))
