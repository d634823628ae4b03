"""What the roles say to the rollout API, and what it answers."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_EVAL_ROWS = 100_000

Count = Annotated[int, Field(ge=0, lt=2**31)]
Kind = Literal["train", "eval"]


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class Version(NamedTuple):
    """The weights after `step`. Steps repeat after a rewind, so the attempt belongs to the name."""

    attempt: Count
    step: Count

    def __str__(self) -> str:
        return f"{self.attempt}.{self.step}"

    @classmethod
    def parse(cls, label: str) -> Self:
        attempt, step = label.split(".")
        return cls(int(attempt), int(step))


class Task(Message):
    """A place in a batch or an evaluation. The row and the seeds follow from it."""

    attempt: Count
    kind: Kind
    step: Count
    slot: Count
    tries: Count
    """How many groups were dropped from this slot before."""


class Completion(Message):
    token_ids: list[Count] = Field(min_length=1)
    logprobs: list[float]
    finish_reason: Literal["stop", "length"]
    oldest: Version
    newest: Version
    """A sync can fall within a completion; these are the weights behind its first and last token."""

    @model_validator(mode="after")
    def _a_logprob_for_each_token(self) -> Self:
        if len(self.logprobs) != len(self.token_ids):
            raise ValueError(f"{len(self.logprobs)} logprobs for {len(self.token_ids)} tokens")
        return self


class Sample(Completion):
    text: str
    reward: float | None
    """None if no reward applied to it."""
    rewards: dict[str, float | None] = {}
    extra: dict[str, str] = {}


class Group(Message):
    environment: str
    row: Count
    prompt: str | list[dict[str, Any]]
    """As the dataset has it."""
    prompt_ids: list[Count] = Field(min_length=1)
    samples: list[Sample] = Field(min_length=1)
    metrics: dict[str, float] = {}


class Submission(Message):
    task: Task
    group: Group


class Drop(Message):
    task: Task
    reason: str = Field(max_length=2000)


class Inputs(Message):
    """What env workers learn from the data, which the other roles never read."""

    max_model_len: Count
    eval_rows: Count
    hashes: dict[str, str]
    """SHA-256 of each data and reward file, by the path of the field that names it."""
    model_revision: str | None


class WorkerBeat(Message):
    worker: str = Field(max_length=100)
    inputs: Inputs
    tasks: list[Task] = Field(max_length=4096)
    """The leases to renew."""


class Replica(Message):
    id: str = Field(max_length=100)
    """New with every start, so that a restarted server is not taken for the one that was synced."""
    url: str = Field(max_length=300)


class LeaseRequest(Message):
    limit: int = Field(ge=1, le=4096)


class Leases(Message):
    tasks: list[Task]
    replicas: list[str]
    """The addresses of the replicas that proved that they hold the published version."""
    version: Version | None = None


class Schedule(Message):
    steps: int = Field(ge=1, lt=2**31)
    prompts_per_step: int = Field(ge=1, le=4096)
    max_staleness: int = Field(ge=0, le=16)


class AttemptRequest(Message):
    step: Count
    """The step of the checkpoint that the trainer starts from."""
    after: Count
    """The last attempt that the trainer knows of, in case the ledger was lost."""
    schedule: Schedule


class Publication(Message):
    version: Version
    replicas: list[str] = Field(max_length=1024)


class EvaluationRequest(Message):
    version: Version
    rows: int = Field(ge=1, le=MAX_EVAL_ROWS)


class Commit(Message):
    version: Version


class Batch(Message):
    missing: Count
    """Groups still to come. Until it is 0, the lists are empty."""
    groups: list[Group]
    dropped: list[str]
    """The reason for each group that was dropped on the way."""


class Progress(Message):
    """The trainer's last report, for launchers to show: the answer to `GET /status`."""

    phase: Literal["starting", "training", "evaluating", "saving", "checking", "complete"] = "starting"
    step: Count = 0
    reward: float | None = None
    tokens_per_second: float | None = None
    eval_before: float | None = None
    eval_after: float | None = None
