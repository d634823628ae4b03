"""An API server in memory, with a clock, and a kubelet that does what a test tells it to."""

import asyncio
import base64
import copy
import itertools
from datetime import UTC, datetime, timedelta

from grpo_operator.api import ApiError, Ref
from grpo_operator.children import Children
from grpo_operator.names import RUN_LABEL
from grpo_operator.reconcile import Reconciler
from grpo_operator.settings import Settings

RUN = Ref("GRPORun", "team", "run")


def resource(name="run", **spec):
    environment = {"name": "e", "dataset": {"path": "/data.jsonl"}, "rewards": [{"builtin": "math"}]}
    return {
        "apiVersion": "grpo.dev/v1alpha1",
        "kind": "GRPORun",
        "metadata": {"name": name, "namespace": "team"},
        "spec": {"model": {"name": "org/m-1B"}, "environments": [environment], "inference": {"gpus": 1}}
        | spec,
    }


class Killed(BaseException):
    """The operator's process ends."""


class FakeCluster:
    def __init__(self, **spec):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.objects, self.writes, self.events = {}, [], []
        self.progress = b""
        self.refusals = {}
        self.kill_after = None
        self._numbers = itertools.count(1)
        self.restart_operator()
        self.add_run(**spec)

    # What a test does

    def add_run(self, **spec):
        self.store(resource(**spec))["metadata"]["generation"] = 1

    def restart_operator(self, settings=None):
        self._children = Children(self)
        self._reconciler = Reconciler(self, self._children, self, settings or Settings(), lambda: self.now)
        for item in self.objects.values():
            self._notify(item)

    def reconcile(self):
        return asyncio.run(self._reconciler.reconcile(RUN))

    def settle(self, seconds=0):
        """Passes until one writes nothing. Returns the delay that it asked for."""
        self.now += timedelta(seconds=seconds)
        for _ in range(10):
            before = len(self.writes)
            try:
                delay = self.reconcile()
            except Killed:
                self.restart_operator()
            if len(self.writes) == before:
                return delay
        raise AssertionError(f"still writing: {self.writes[-5:]}")

    def edit(self, **spec):
        self.run["spec"] |= spec
        self.run["metadata"]["generation"] += 1
        return self.settle()

    def start_pods(self):
        for name in self.pod_ids():
            if not self.pod(name).get("status"):
                self.set_pod(name, "Running", conditions=[{"type": "Ready", "status": "True"}])
        return self.settle()

    def set_pod(self, name, phase, state=None, **status):
        pod = self.pod(name)
        pod["spec"]["nodeName"] = "node"
        pod["status"] = {
            "phase": phase,
            "containerStatuses": [{"name": "grpo", "state": state or {}}],
            **status,
        }

    def exit(self, name, code, message="", why="Error", **status):
        ending = {"exitCode": code, "message": message, "reason": why}
        self.set_pod(name, "Failed" if code else "Succeeded", {"terminated": ending}, **status)

    def evict(self, name, reason="DeletionByTaintManager"):
        """As Kubernetes does to a pod whose node has vanished. No kubelet finishes the deletion."""
        pod = self.pod(name)
        grace = pod["spec"]["terminationGracePeriodSeconds"]
        pod["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": reason}]
        pod["metadata"]["deletionGracePeriodSeconds"] = grace
        pod["metadata"]["deletionTimestamp"] = (self.now + timedelta(seconds=grace)).isoformat()
        return self.settle()

    def finish_deletions(self):
        for ref, item in list(self.objects.items()):
            if "deletionTimestamp" in item["metadata"] and ref.kind == "Pod":
                item["status"]["phase"] = "Failed"
                self._remove_if_free(ref)
        return self.settle()

    @property
    def run(self):
        return self.objects[RUN]

    @property
    def status(self):
        return self.run["status"]

    def pod(self, name):
        return self.child("Pod", name)

    def child(self, kind, suffix):
        return self.objects[Ref(kind, "team", f"run-{suffix}")]

    def names(self, kind):
        return {ref.name.removeprefix("run-") for ref in self.objects if ref.kind == kind}

    def pod_ids(self):
        return {name: self.pod(name)["metadata"]["uid"] for name in self.names("Pod")}

    def store(self, item):
        number, metadata = str(next(self._numbers)), item["metadata"]
        metadata["resourceVersion"] = number
        metadata.setdefault("uid", f"uid-{number}")
        metadata.setdefault("creationTimestamp", self.now.isoformat())
        self.objects[Ref.of(item)] = item
        self._notify(item)
        return item

    def remove(self, ref):
        self._notify(self.objects.pop(ref), gone=True)

    # What the operator calls

    async def read(self, pod, token):
        return self.progress

    async def get(self, ref):
        return copy.deepcopy(self.objects.get(ref))

    async def find(self, kind, namespace, selector):
        key, _, value = selector.partition("=")
        found = [item for ref, item in self.objects.items() if ref.kind == kind]
        return copy.deepcopy([item for item in found if item["metadata"].get("labels", {}).get(key) == value])

    async def create(self, item):
        if item["kind"] == "Event":
            return self.events.append((item["type"], item["reason"]))
        if item["kind"] in self.refusals:
            raise self.refusals[item["kind"]]
        if Ref.of(item) in self.objects:
            raise ApiError(409, "already exists")
        item = copy.deepcopy(item)
        if "stringData" in item:
            item["data"] = {
                key: base64.b64encode(text.encode()) for key, text in item.pop("stringData").items()
            }
        return self._wrote("create", self.store(item))

    async def apply(self, item, subresource=""):
        live, item = self.objects.get(Ref.of(item), {"metadata": {}}), copy.deepcopy(item)
        merged = live | item | {"metadata": live["metadata"] | item["metadata"]}
        return self._wrote(subresource or "apply", self.store(merged))

    async def patch_metadata(self, live, changes):
        item = self.objects[Ref.of(live)]
        labels = item["metadata"].get("labels", {}) | changes.get("labels", {})
        item["metadata"] = {
            key: value for key, value in (item["metadata"] | changes).items() if value is not None
        }
        item["metadata"]["labels"] = labels
        self.store(item)
        if "deletionTimestamp" in item["metadata"]:
            self._remove_if_free(Ref.of(live))
        return self._wrote("patch", item)

    async def delete(self, ref, force=False, **preconditions):
        item = self.objects[ref]
        if force:
            item["metadata"]["deletionGracePeriodSeconds"] = 0
        item["metadata"]["deletionTimestamp"] = self.now.isoformat()
        self._remove_if_free(ref)
        self._wrote("delete", item)

    def _remove_if_free(self, ref):
        item = self.objects[ref]
        forced = item["metadata"].get("deletionGracePeriodSeconds") == 0
        if (forced or item.get("status", {}).get("phase") != "Running") and not item["metadata"].get(
            "finalizers"
        ):
            self.remove(ref)

    def _notify(self, item, gone=False):
        if item["kind"] not in ("GRPORun", "Pod", "Secret") and RUN_LABEL in item["metadata"].get(
            "labels", {}
        ):
            self._children.saw(item, gone)

    def _wrote(self, verb, item):
        self.writes.append((verb, item["kind"], item["metadata"]["name"]))
        if len(self.writes) == self.kill_after:
            raise Killed
        return copy.deepcopy(item)


def running(**spec):
    cluster = FakeCluster(**spec)
    cluster.settle()
    cluster.start_pods()
    assert cluster.status["state"] == "Running"
    return cluster
