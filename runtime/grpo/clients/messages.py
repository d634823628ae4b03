"""What the roles say to the rollout API, and what it answers."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from grpo.clients.packed import Bytes, packed
from grpo.spec import RunSpec
from grpo.spec.mix import BEGINNING, Start
from grpo.spec.plan import Role
from grpo.spec.status import Alarm

MAX_EVAL_ROWS = 100_000
MAX_IMAGES = 64
"""The most images in one sequence."""
IMAGE_NAME = r"^[0-9a-f]{32}\.(?:png|jpg)$"
MAX_REWARD = 1e12
MIN_LOGPROB = -1e6
MAX_LOGPROB = 2**-10
"""The largest logprob that is accepted. Rounding can take one slightly above 0."""

T = TypeVar("T")
Many = Annotated[list[T], Field(fail_fast=True)]
"""A list whose validation stops at the first error, since a million errors would fill the memory."""

Count = Annotated[int, Field(ge=0, lt=2**31)]
Position = Annotated[int, Field(ge=0, lt=2**62)]
Logprob = Annotated[float, Field(ge=MIN_LOGPROB, le=MAX_LOGPROB)]
Score = Annotated[float, Field(ge=-MAX_REWARD, le=MAX_REWARD)]
Label = Annotated[str, Field(max_length=300)]
Kind = Literal["train", "eval"]
TokenIds = Annotated[Many[Count], Field(min_length=1), *packed("i", 0, 2**31)]
Logprobs = Annotated[Many[Logprob], *packed("f", MIN_LOGPROB, MAX_LOGPROB)]


class Message(BaseModel):
    # With a length to check, Pydantic also refuses half of a surrogate pair, which could not be stored.
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid", str_max_length=2**26)


class Version(NamedTuple):
    """Names the weights after `step`. It includes the attempt, since steps repeat after a rewind to a checkpoint."""

    attempt: Count
    step: Count

    def __str__(self) -> str:
        return f"{self.attempt}.{self.step}"

    @classmethod
    def parse(cls, label: str) -> Self:
        attempt, step = label.split(".")
        return cls(int(attempt), int(step))


class Draw(Message):
    environment: Count
    position: Position
    """How many rows the environment has drawn before this one."""


class Place(Message):
    """How far an environment's rows have been trained: all positions before `next`, but for those that are `owed`."""

    next: Position
    owed: Many[Position] = Field([], max_length=2**18)


class Task(Message):
    """One slot of a batch or an evaluation. It determines the row and the seeds."""

    attempt: Count
    kind: Kind
    step: Count
    slot: Count
    tries: Count
    """How many groups were dropped from this slot before."""
    draw: Draw | None = None
    """With `stragglers: replace`, this determines the row. `slot` is then the draw's id, and `step` the earliest
    that the group can be trained in."""


class Placed(NamedTuple):
    """An image, and its tokens' place in a sequence, counted from the prompt's beginning."""

    name: Annotated[str, Field(pattern=IMAGE_NAME)]
    start: Count
    end: Count
    columns: Count
    """If the model gives the tokens positions in a grid, this is the grid's width, and otherwise it is 0."""


class Completion(Message):
    """The tokens that follow a prompt. Logprobs and advantages have one entry per token that the model wrote."""

    prompt_ids: TokenIds | None = None
    """The prompt, if it is not the group's."""
    token_ids: TokenIds
    observed: Many[tuple[Count, Count]] = []
    """The spans of `token_ids` that the model did not write, such as a tool's reply, as start and end."""
    images: Many[Placed] = Field([], max_length=MAX_IMAGES)
    logprobs: Logprobs | None
    """The sampler's logprobs. Only a group from an Atropos environment may lack them."""
    temperature: float = Field(1.0, ge=0, le=100)
    finish_reason: Literal["stop", "length"]
    oldest: Version
    newest: Version
    """`oldest` and `newest` are the weights behind the first and last token, since a sync can fall between them."""
    reference_logprobs: Logprobs | None = None
    teacher_logprobs: Logprobs | None = None
    advantages: Many[Score] | None = None
    """Per-token advantages, which replace the advantage that would be computed from the reward."""
    routing: Bytes | None = None
    """The experts that the sampler chose, with a row for the position before each of `token_ids`."""
    prompt_routing: Bytes | None = None
    """The rows for the positions before those. Of the completions of one prompt, only the first needs them."""

    @property
    def written(self) -> int:
        return len(self.token_ids) - sum(end - start for start, end in self.observed)

    @model_validator(mode="after")
    def _a_number_for_each_token(self) -> Self:
        bounds = [*itertools.chain(*self.observed), len(self.token_ids)]
        if bounds != sorted(bounds) or not self.written:
            raise ValueError("observed must be spans in order that leave the model at least one token")
        for name in ("logprobs", "reference_logprobs", "teacher_logprobs", "advantages"):
            if (values := getattr(self, name)) is not None and len(values) != self.written:
                raise ValueError(f"{len(values)} {name} for {self.written} tokens")
        return self


class Sample(Completion):
    text: str
    messages: Many[dict[str, Any]] | None = None
    """The model's turns and the replies to them, if the episode had several turns."""
    reward: Score | None
    """The weighted sum of the rewards, or None if no reward applied to the sample."""
    rewards: dict[str, Score | None] = Field({}, max_length=64)
    extra: dict[str, str] = Field({}, max_length=256)
    prompt: str | Many[dict[str, str]] | None = None
    """The prompt as a program or an environment class made it, if it is not the group's."""
    branches: Many[Completion] = Field([], max_length=256)
    """The episode's other sequences, which are trained with the same advantage."""

    @property
    def sequences(self) -> list[Completion]:
        return [self, *self.branches]

    @property
    def all_written(self) -> int:
        return sum(each.written for each in self.sequences)


class Group(Message):
    environment: Label
    row: Count | None
    """The index of the dataset's row, or None for a group from an Atropos environment."""
    prompt: str | Many[dict[str, str]]
    """The prompt as the dataset has it, before any chat template."""
    prompt_ids: TokenIds
    samples: Many[Sample] = Field(min_length=1, max_length=1024)
    metrics: dict[str, Score] = Field({}, max_length=256)
    position: Position | None = None
    """The position of the task's draw, if it had one."""

    @property
    def sequences(self) -> list[Completion]:
        return [each for sample in self.samples for each in sample.sequences]

    @property
    def image_names(self) -> list[str]:
        return list(dict.fromkeys(each.name for sequence in self.sequences for each in sequence.images))

    @property
    def versions(self) -> tuple[Version, Version]:
        """The oldest and the newest policy version behind any of the group's tokens."""
        return min(each.oldest for each in self.sequences), max(each.newest for each in self.sequences)


def has_spread(rewards: Sequence[float | None]) -> bool:
    """Whether the rewards differ. A difference under a millionth of their size counts as rounding."""
    known = [reward for reward in rewards if reward is not None]
    return len(known) > 1 and max(known) - min(known) > 1e-6 * max(map(abs, known))


class Submission(Message):
    task: Task
    group: Group


class RowResult(Message):
    environment: Label
    row: Count
    solved: bool
    """Whether every completion of the group passed."""

    @classmethod
    def of(cls, group: Group, pass_reward: float) -> Self:
        assert group.row is not None
        solved = all(each.reward is not None and each.reward >= pass_reward for each in group.samples)
        return cls(environment=group.environment, row=group.row, solved=solved)


class Drop(Message):
    task: Task
    cause: Literal["no_reward", "no_spread", "fault"]
    result: RowResult | None = None
    """With `skipSolvedAfter`, the trainer must also learn of the groups that it never gets."""


class SolvedRows(Message):
    rows: Many[tuple[Label, Count, Count]]
    """Each row that is no longer drawn, as its environment, its index and the step that solved it for the last time."""


class Timeout(Message):
    message: str = Field(max_length=500)


class FailedGroup(Message):
    id: Label
    lines: Many[dict[str, Any]] = Field(max_length=1024)
    """The lines to add to `failed_groups.jsonl`."""


class Saved(Message):
    ids: Many[Label] = Field(max_length=1024)


class Inputs(Message):
    """What env workers learn from the data, which the other roles never read."""

    max_model_len: Count
    vocabulary: Count
    eval_rows: Count
    hashes: dict[Label, Label] = Field(max_length=4096)
    """SHA-256 of each dataset and file, by the path of the field that names it."""
    revisions: dict[Label, Label] = Field(max_length=4096)
    """The commit of each model and dataset from the hub."""
    chat_templates: dict[Label, str] = Field({}, max_length=32)
    """The chat template of each environment that has its own, to be saved with the model."""
    images: bool = False
    """Whether the model keeps its vision tower."""
    routing_bytes: Count = 0
    """The size of one token's routing, or 0 if the run replays none."""
    longest_prompt: Count = 0
    """The tokens of the datasets' longest prompt, or 0 if that is not known."""
    mean_prompt: Count = 0
    """The mean tokens of a training prompt, in the environment with the shortest ones, or 0 if that is not known."""

    def why_untrainable(self, group: Group) -> str | None:
        """Returns why the model cannot be trained on this group, or None if it can."""
        in_shared_prompt = max(group.prompt_ids)
        for each in group.sequences:
            prompt_ids = each.prompt_ids or group.prompt_ids
            in_prompt = max(each.prompt_ids) if each.prompt_ids else in_shared_prompt
            if (length := len(prompt_ids) + len(each.token_ids)) > self.max_model_len:
                return (
                    f"a sequence has {length} tokens, and spec.inference.maxModelLen is {self.max_model_len}"
                )
            if (highest := max(in_prompt, max(each.token_ids))) >= self.vocabulary:
                return f"the token {highest} is not among the model's {self.vocabulary}"
            rows = ((each.routing, len(each.token_ids)), (each.prompt_routing, len(prompt_ids) - 1))
            if self.routing_bytes and any(
                own and len(own) != count * self.routing_bytes for own, count in rows
            ):
                return f"a sample's routing does not have {self.routing_bytes} bytes for each token"
        return None


class Peer(Message):
    id: Label
    """An id that is new with every start, so that a restarted server is not taken for the one that was synced."""
    url: Label


class Beat(Message):
    id: Label
    role: Role
    rank: Count = 0
    url: Label | None = None
    """The address at which the role serves, once it does."""
    waits_for: Many[Label] = Field([], max_length=1024)
    """The addresses from which the role is waiting for an answer."""
    progress: Count = 0
    """This changes while the role moves forward with a long task, such as loading or saving."""
    inputs: Inputs | None = None
    tasks: Many[Task] = Field([], max_length=4096)
    """The leases to renew."""


class Roster(Message):
    """The servers that are up, as the answer to a heartbeat."""

    replicas: list[Peer] = []
    scorer: str | None = None
    leader: str | None = None
    """Where the trainer's first rank waits for the others."""
    progress: int = 0
    """The sum of `Beat.progress` over the processes that are up."""
    restart: str | None = None
    """Why the role that asked must restart, if it must."""


class Dismissal(Message):
    attempt: Count
    id: Label
    reason: str = Field(max_length=2000)


class LeaseRequest(Message):
    limit: int = Field(ge=1, le=4096)


class Leases(Message):
    tasks: list[Task]
    replicas: list[str]
    """The addresses of the replicas that proved that they hold the published version."""
    version: Version | None = None
    start: Start = BEGINNING


class Schedule(Message):
    steps: Count
    prompts_per_step: int = Field(ge=1, le=4096)
    max_staleness: int = Field(ge=0, le=16)
    weights: tuple[Annotated[float, Field(gt=0, le=1e12)], ...] = Field((1,), min_length=1, max_length=32)
    """The weight of each environment."""
    outside: Many[Count] = Field([], max_length=32)
    """The indices of the Atropos environments, whose slots are filled by pushed groups and are never leased."""
    start: Start = BEGINNING
    spare_prompts: int | None = Field(None, ge=0, le=4096)
    """This is None unless stragglers are replaced."""

    @property
    def replaces(self) -> bool:
        return self.spare_prompts is not None

    @classmethod
    def of(cls, spec: RunSpec, start: Start = BEGINNING) -> Self:
        return cls(
            start=start,
            steps=0 if spec.evaluate_only else spec.training.steps,
            prompts_per_step=spec.training.prompts_per_step,
            max_staleness=spec.training.max_staleness,
            spare_prompts=spec.training.spares,
            weights=tuple(environment.weight for environment in spec.environments),
            outside=[index for index, environment in enumerate(spec.environments) if environment.atropos],
        )


class AttemptRequest(Message):
    step: Count
    """The step of the checkpoint that the trainer starts from."""
    after: int = Field(ge=0, lt=2**30)
    """The last attempt that the trainer knows of, in case the ledger was lost."""
    schedule: Schedule
    changed: bool = False
    """Whether the experiment has just changed, which voids the groups that were sampled ahead."""
    places: dict[Count, Place] = Field({}, max_length=32)
    """With `stragglers: replace`, the checkpoint's place in the rows of each environment, by its index."""


class Publication(Message):
    version: Version
    replicas: Many[Label] = Field(max_length=1024)


class EvaluationRequest(Message):
    version: Version
    rows: int = Field(ge=1, le=MAX_EVAL_ROWS)
    first: Count = 0
    """A large evaluation goes in parts, and the opening of each one discards those before it."""


class Commit(Message):
    version: Version


class Late(Message):
    groups: Count = 0
    """The groups that were given up while a batch was being filled."""
    samples: Count = 0
    tokens: Position = 0
    """These two count what the late groups that came in meanwhile had sampled."""


class Batch(Message):
    missing: Count
    """The number of groups still to come. Until it is 0, the lists are empty."""
    groups: list[Group]
    dropped: list[str]
    """The cause for each group that was dropped on the way."""
    dropped_results: list[RowResult] = []
    late: Late | None = None


class Progress(Message):
    """The trainer's last report, for launchers to show: the answer to `GET /status`."""

    phase: Literal["starting", "training", "evaluating", "saving", "checking", "complete"] = "starting"
    step: Count = 0
    """The last step trained. For `grpo eval`, it is the number of rows evaluated."""
    total: Count | None = None
    committed: Count = 0
    """The newest step that a checkpoint holds. The rollout API fills it in from its ledger."""
    reward: float | None = None
    tokens_per_second: float | None = None
    completion_length: float | None = None
    truncated_fraction: float | None = None
    logprob_diff: float | None = None
    seconds_left: float | None = None
    timeouts: Count = 0
    last_timeout: str | None = Field(None, max_length=500)
    """The rollout API fills in these two from the env workers' reports."""
    eval_before: float | None = None
    eval_after: float | None = None
    alarms: Many[Alarm] = Field([], max_length=8)
