"""What the operator reports about a run. It is also all that the operator remembers."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from grpo.spec.base import Section
from grpo.spec.pods import Reference, Toleration

State = Literal[
    "Pending", "Queued", "Starting", "Running", "Restarting", "Suspending", "Suspended", "Complete", "Failed"
]


class Report(Section):
    # Another release may have written more fields than this one knows.
    model_config = ConfigDict(extra="ignore", validate_by_name=True)


class Condition(Report):
    type: str
    """`Complete` or `Failed`, which only `acceptChanges` undoes, or `Suspended`, or the type of an alarm."""
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int


class Failure(Report):
    pod: str
    uid: str
    reason: str
    """`RoleFailed`, `OutOfMemory`, `Crashed` or `Disrupted`."""
    message: str
    """The role's own last error line, where it left one."""
    time: datetime


class Images(Report):
    cpu: str
    gpu: str


class Outputs(Report):
    claim: str
    folder: str
    retained: bool
    """Whether the claim would outlive the run."""
    image: str
    """The image of the pod that `grpo download` starts to read the claim. The next three fields also apply to it."""
    user_id: int | None = None
    image_pull_secrets: list[Reference] = Field([])
    tolerations: list[Toleration] = Field([])


AlarmType = Literal["SamplerDrift", "NotLearning", "TrackerFailing"]


class Alarm(Report):
    type: AlarmType
    reason: str = Field(pattern=r"^[A-Za-z]{1,64}$")
    message: str = Field(max_length=500)


class Figures(Report):
    phase: str | None = Field(None, max_length=32)
    """What the trainer is doing."""
    step: int | None = Field(None, ge=0, lt=2**31)
    """The last step trained."""
    committed: int | None = Field(None, ge=0, lt=2**31)
    """The furthest step that a checkpoint has held."""
    reward: float | None = None
    """The mean reward of that step."""
    tokens_per_second: float | None = None
    """Completion tokens trained each second."""
    completion_length: float | None = None
    """The mean number of tokens in a completion of that step."""
    truncated_fraction: float | None = None
    """The share of those completions that were cut off."""
    logprob_diff: float | None = None
    """The mean gap between the samplers' logprobs and the trainer's."""
    seconds_left: float | None = None
    """The time to the last step, at the pace of the recent ones."""
    timeouts: int | None = Field(None, ge=0, lt=2**31)
    """The number of times that a reward or an agent has timed out since the rollout API started."""
    eval_before: float | None = None
    """Mean reward on the held-out rows before training."""
    eval_after: float | None = None
    """Mean reward on the held-out rows after training."""
    alarms: list[Alarm] | None = Field(None, max_length=8)
    """What is wrong with a run that still goes on."""


class RunStatus(Figures):
    state: State | None = None
    reason: str | None = None
    """Why the run is in this state, in one word."""
    message: str | None = None
    """Why the run is in this state, in a sentence."""
    observed_generation: int | None = None
    conditions: list[Condition] = Field([])
    start_time: datetime | None = None
    """The run's creation or last resume; unset while it is suspended."""
    completion_time: datetime | None = None
    """When it completed or failed."""
    replicas: int = 0
    """The number of inference pods that exist. A replica that shares the trainer's GPU has no pod of its own."""
    selector: str | None = None
    """The label selector of those pods, for an autoscaler."""
    restarts: int = 0
    """The number of crashes after which a pod was restarted, in the whole run."""
    restarts_since_checkpoint: int = 0
    """Those of them since `committed` last rose. They count against `backoffLimit`."""
    failures: list[Failure] = Field([])
    """The last failure of each pod that has had one."""
    images: Images | None = None
    """The operator's default images at `startTime`. An upgrade of the operator does not change them."""
    outputs: Outputs | None = None
    """Where the outputs are."""
    accepted_changes: str | None = None
    """The last `spec.acceptChanges` for which the pods were restarted."""

    @property
    def finished(self) -> bool:
        return self.state in ("Complete", "Failed")
