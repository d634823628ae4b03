"""Reconciles one run. A pass reads, decides, acts, writes the status once, and then posts events.

The run and its pods are read afresh each time, so no verdict rests on a stale cache.
"""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from grpo.spec import API_VERSION, KIND, SpecError
from grpo.spec.cluster import Lifecycle
from grpo.spec.plan import Role, plan
from grpo.spec.status import Outputs, RunStatus
from grpo_operator import gauges, kueue, lost_nodes, manifests, pod_state, progress
from grpo_operator.api import Api, ApiError, Ref
from grpo_operator.children import Children, NameConflict, Token
from grpo_operator.lifecycle import Decision, Observation, decide, has_changes_to_accept
from grpo_operator.manifests.claims import claims, outputs_claim, outputs_folder
from grpo_operator.manifests.overrides import pod_settings
from grpo_operator.manifests.run import Run
from grpo_operator.names import MANAGER, ROLE_LABEL, RUN_LABEL
from grpo_operator.objects import Object, is_deleting, name_of, owners_of
from grpo_operator.pod_state import Cause
from grpo_operator.settings import Settings
from grpo_operator.status import Event, add_figures, events_between, finish, set_state, update_conditions

_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(
        self,
        api: Api,
        children: Children,
        reader: progress.ProgressReader,
        settings: Settings,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._api, self._children, self._reader = api, children, reader
        self._settings, self._clock = settings, clock

    async def reconcile(self, ref: Ref) -> float | None:
        """Makes one pass. Returns the seconds until the run needs another even if nothing changes, or None."""
        resource = await self._api.get(ref)
        pods = await self._api.find("Pod", ref.namespace, f"{RUN_LABEL}={ref.name}")
        for pod in filter(kueue.is_held, pods):
            others = [each for each in pod["metadata"]["finalizers"] if each != kueue.FINALIZER]
            await self._api.patch_metadata(pod, {"finalizers": others})
        if resource is None or is_deleting(resource):
            gauges.runs.forget(ref)
            return None

        metadata, now = resource["metadata"], self._clock().replace(microsecond=0)
        pods = [pod for pod in pods if metadata["uid"] in owners_of(pod)]
        stored = RunStatus.model_validate(resource.get("status", {}))
        policy = _policy(resource)
        changing = has_changes_to_accept(policy, stored)
        active = not (stored.finished or policy.suspend or changing)
        settings = self._settings
        if stored.images and (stored.start_time or not active):
            settings = settings.model_copy(update={"images": stored.images})

        run, token, wanted, obstacle = None, None, None, None
        try:
            run = Run.parse(resource, settings)
            if active:
                token = await self._children.token(run)
                wanted = manifests.pods(run, token.id)
                lost_nodes.match_group(wanted, pods)
            over = stored.finished and not changing and all(map(pod_state.has_ended, pods))
            await self._settle_fixtures(run, active, over)
        except (SpecError, NameConflict, ApiError) as error:
            obstacle = _obstacle(error)

        created = datetime.fromisoformat(metadata["creationTimestamp"])
        decision = decide(Observation(policy, stored, created, pods, wanted, now))
        status = decision.status
        if decision.delete_run:
            await self._api.delete(ref, resourceVersion=metadata["resourceVersion"])
            return None
        for pod in decision.delete:
            await self._api.delete(Ref.of(pod), uid=pod["metadata"]["uid"])
        for pod in decision.force_delete:
            await self._api.delete(Ref.of(pod), force=True, uid=pod["metadata"]["uid"])
        if run and obstacle is None:
            if active or stored.outputs or run.spec.bundle:
                status.images, status.outputs = settings.images, _outputs(run)
            obstacle = await self._settle_pods(run, decision, pods, wanted or [])

        delays = [(time - now).total_seconds() for time in decision.wake_at]
        if obstacle and not status.finished:
            _report(status, obstacle, metadata["generation"], now)
            delays.append(_RETRY_SECONDS)
        if token and not status.finished and await self._read_progress(status, pods, token):
            delays.append(progress.PERIOD_SECONDS)

        status.replicas = sum(
            pod_state.role_of(pod) == Role.INFERENCE and not pod_state.has_ended(pod) for pod in pods
        )
        status.selector = f"{RUN_LABEL}={ref.name},{ROLE_LABEL}={Role.INFERENCE}"
        update_conditions(status, metadata["generation"], now)
        gauges.runs.note(ref, status, sum(pod.gpus for pod in plan(run.spec).pods) if run and active else 0)
        if status != stored:
            await self._write_status(resource, status)
            for event in events_between(stored, status):
                await self._post(resource, event, now)
        return min(delays, default=None)

    async def _settle_fixtures(self, run: Run, active: bool, over: bool) -> None:
        if active:
            fixtures = manifests.fixtures(run)
            for fixture in fixtures:
                await self._children.ensure(run, fixture)
            await self._children.prune(run, fixtures)
            return
        for claim in claims(run):
            # This claim's owner follows `storage.retain`, which can change at any time.
            if name_of(claim) == run.names.outputs:
                await self._children.ensure(run, claim, create=False)
            elif name_of(claim) == run.names.ledger and run.spec.bundle and run.spec.suspend and not over:
                await self._children.ensure(run, claim)  # `grpo submit` puts the run's files there.
        if over:
            await self._children.prune(run, [])

    async def _settle_pods(
        self, run: Run, decision: Decision, pods: list[Object], wanted: list[Object]
    ) -> Cause | None:
        manifest_of = {name_of(pod): pod for pod in wanted}
        try:
            for pod in pods:
                if name_of(pod) in manifest_of and pod not in decision.delete:
                    await self._children.restore_labels(pod, manifest_of[name_of(pod)])
            for pod in decision.create:
                await self._children.create_pod(run, pod)
        except (NameConflict, ApiError) as error:
            return _obstacle(error)
        return None

    async def _read_progress(self, status: RunStatus, pods: list[Object], token: Token) -> bool:
        for pod in pods:
            if pod_state.role_of(pod) == Role.ROLLOUT and pod_state.is_ready(pod):
                add_figures(status, await self._reader.read(pod, token.value))
                return True
        return False

    async def _write_status(self, resource: Object, status: RunStatus) -> None:
        metadata = {key: resource["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
        body = status.model_dump(mode="json", exclude_none=True)
        await self._api.apply(
            {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": body}, "status"
        )

    async def _post(self, resource: Object, event: Event, now: datetime) -> None:
        run = {key: resource["metadata"][key] for key in ("name", "namespace", "uid")}
        log.info("%s/%s: %s: %s", run["namespace"], run["name"], event.reason, event.message)
        await self._api.create(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"generateName": f"{run['name']}-", "namespace": run["namespace"]},
                "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, **run},
                "source": {"component": MANAGER},
                "firstTimestamp": now.isoformat(),
                "lastTimestamp": now.isoformat(),
                "count": 1,
                **event._asdict(),
            }
        )


def _policy(resource: Object) -> Lifecycle:
    """Returns the lifecycle fields. The CRD validates them, so they are usable even if the rest of the spec is not."""
    names = {field.alias for field in Lifecycle.model_fields.values()}
    return Lifecycle.model_validate(
        {name: value for name, value in resource["spec"].items() if name in names}
    )


def _obstacle(error: Exception) -> Cause:
    """Returns a cause for the status if the user can fix the error. Others are raised, so that the pass is retried."""
    if isinstance(error, NameConflict):
        return Cause("NameConflict", str(error))
    if not isinstance(error, ApiError) or error.status in (400, 413, 422):
        return Cause("InvalidSpec", str(error).replace("\n", "; "))
    if error.status == 403:
        return Cause("Forbidden", str(error))
    raise error


def _report(status: RunStatus, obstacle: Cause, generation: int, now: datetime) -> None:
    if obstacle.reason == "InvalidSpec" and generation == 1 and not status.step:
        finish(status, "Failed", obstacle, now)
    else:  # A mistake in an edit must not end a run that has already done work.
        keeps_state = status.state in ("Running", "Suspending", "Suspended")
        set_state(status, status.state if status.state and keeps_state else "Pending", obstacle)


def _outputs(run: Run) -> Outputs:
    pods = plan(run.spec).pods
    light = pod_settings(run, pods[0])
    holder = pod_settings(run, next(pod for pod in pods if pod.storage == "outputs"))
    return Outputs(
        claim=outputs_claim(run),
        folder=outputs_folder(run),
        retained=run.spec.storage.retain or run.spec.storage.existing_claim is not None,
        image=light["image"],
        user_id=run.settings.user_id,
        image_pull_secrets=light.get("imagePullSecrets", []),
        tolerations=holder.get("tolerations", []),
    )
