"""How a run is doing, and what it has logged, whether it is in a folder or on a cluster."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpo.api.answers import Status
from grpo.clients.rollout import RolloutClient
from grpo.outputs.folder import METRICS, PASS_RATES, Outputs
from grpo.outputs.logs import lines_of
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError, load_run, parse_run
from grpo.spec.plan import Role
from grpo.spec.pods import DNS_LABEL
from grpo.spec.status import RunStatus

if TYPE_CHECKING:
    from grpo.cluster.kubectl import Kubectl

_OF_A_STEP = ("reward", "completion_length", "truncated_fraction", "logprob_diff")
_LIVE = (*_OF_A_STEP, "tokens_per_second", "seconds_left", "timeouts")


def status(
    run: str | os.PathLike[str], *, namespace: str | None = None, context: str | None = None
) -> Status:
    """Returns the state and the latest figures of a run. `run` is an output folder, or else a name on the cluster."""
    if outputs := _folder(run, namespace, context):
        return _of_folder(outputs)
    with _cluster(os.fspath(run), namespace, context) as (_, resource):
        return _of_resource(resource)


def logs(
    run: str | os.PathLike[str],
    *,
    role: str | None = None,
    tail: int | None = None,
    follow: bool = False,
    namespace: str | None = None,
    context: str | None = None,
) -> Generator[str, None, None]:
    """Yields the last `tail` lines, or all lines, of each role's log. With `follow`, it goes on until the run ends."""
    if role is not None and role not in list(Role):
        raise SpecError(f"--role: there is no {role}; there are {', '.join(Role)}")
    if outputs := _folder(run, namespace, context):
        yield from lines_of(outputs, role, tail, follow)
        return
    with _cluster(os.fspath(run), namespace, context) as (kubectl, resource):
        from grpo.cluster.logs import lines_on_cluster

        yield from lines_on_cluster(kubectl, resource, role, tail, follow)


def _folder(run: str | os.PathLike[str], namespace: str | None, context: str | None) -> Outputs | None:
    outputs, may_be_a_name = Outputs(Path(run)), isinstance(run, str) and re.fullmatch(DNS_LABEL, run)
    if may_be_a_name and (namespace or context):
        return None
    if any(
        each.exists() for each in (outputs.folder / "run.json", outputs.state / "spec.json", outputs.summary)
    ):
        return outputs
    if outputs.folder.exists():
        hint = "; for a run of that name on the cluster, give --namespace" if may_be_a_name else ""
        raise SpecError(f"{run}: is not the output folder of a run, since it has no run.json{hint}")
    if not may_be_a_name:
        raise SpecError(f"{run}: there is no such folder")
    return None


@contextlib.contextmanager
def _cluster(
    name: str, namespace: str | None, context: str | None
) -> Iterator[tuple["Kubectl", dict[str, Any]]]:
    from grpo.cluster.kubectl import Kubectl

    kubectl = Kubectl(namespace, context)
    try:
        resource = kubectl.get("grporuns.grpo.dev", name)
    except RunError as error:
        raise SpecError(
            f"{name}: there is no such folder, nor such a run on the cluster ({str(error)[-300:]})"
        ) from None
    yield kubectl, resource


def _of_folder(outputs: Outputs) -> Status:
    record, running = outputs.read_record(), outputs.is_in_use()
    started_with = outputs.state / "spec.json"
    spec = record.spec if record else load_run(started_with).spec if started_with.exists() else None
    try:
        summary = json.loads(outputs.summary.read_bytes()) if outputs.summary.exists() and not running else {}
    except ValueError:
        raise SpecError(f"{outputs.summary}: is damaged") from None
    interrupted = summary.get("message", "interrupted").startswith("interrupted")
    found: dict[str, Any] = {
        "state": "Running" if running else "Stopped" if interrupted else summary["status"],
        "message": summary.get(
            "message", "" if running else "it ended without a summary, and can be resumed"
        ),
        "model": spec.model.name if spec else "",
        "warnings": summary.get("warnings", []),
        "changes": [each.described() for each in record.changes] if record else [],
    }
    if record and record.spec.evaluate_only:
        rows = sum(1 for _ in outputs.rows(PASS_RATES))
        found |= {
            "unit": "row",
            "step": rows,
            "total": record.inputs.eval_rows,
            "reward": outputs.eval_reward(0),
        }
    else:
        found |= {
            "total": spec and spec.training.steps,
            "checkpoint": max(outputs.checkpoint_steps(), default=None),
        }
        found |= {"eval_before": outputs.eval_reward(0), "eval_after": summary.get("eval_after")}
        for step in collections.deque(outputs.rows(METRICS), maxlen=1):
            found |= {name: step[name] for name in ("step", *_OF_A_STEP)}
            found["tokens_per_second"] = step["completion_tokens"] / step["step_seconds"]
    return Status(**found | (_from_the_run(outputs) if running else {}))


def _from_the_run(outputs: Outputs) -> dict[str, Any]:
    try:
        access = json.loads(outputs.access.read_bytes())
        progress = RolloutClient(access["url"], access["token"]).status()
    except (OSError, RunError, ValueError):  # It may be starting or ending, or be another user's.
        progress = None
    if progress is None or progress.phase == "starting":
        return {"message": "starting"}
    figures = progress.model_dump(include={"step", "total", *_LIVE}, exclude_none=True)
    warnings = [*(alarm.message for alarm in progress.alarms), *filter(None, [progress.last_timeout])]
    return figures | {"message": progress.phase, "warnings": warnings}


def _of_resource(resource: dict[str, Any]) -> Status:
    spec, known = parse_run(resource).spec, RunStatus.model_validate(resource.get("status", {}))
    figures = known.model_dump(
        include={"step", "eval_before", "eval_after", "restarts", *_LIVE}, by_alias=False
    )
    figures["step"] = known.step or 0
    if known.state == "Running":
        figures["checkpoint"] = known.committed
    else:  # The operator does not hear of the checkpoint that a trainer writes as it stops.
        figures["seconds_left"] = None
    return Status(
        **figures,
        state=known.state or "Pending",
        message=known.message or "the operator has not seen it yet",
        model=spec.model.name,
        unit="row" if spec.evaluate_only else "step",
        total=None if spec.evaluate_only else spec.training.steps,
        warnings=[each.message for each in (*(known.alarms or ()), *known.failures)],
    )
