"""Defines the sections of the spec for the advantages and the loss."""

from typing import Literal, Self

from pydantic import Field, model_validator

from grpo.spec.base import Section

CRITIC = "spec.algorithm.critic.model"

WITHOUT_GROUPS = ("critic", "reinforce_plus_plus")
"""These advantages do not compare the samples of a group, so one sample for a prompt is enough."""


class Teacher(Section):
    name: str = Field(min_length=1, max_length=200)
    """A name on the Hugging Face hub, or a folder. With `url`, it is the name that the server gives the model."""
    revision: str | None = Field(None, min_length=1, max_length=64)
    """A branch, tag or commit on the hub. A run stays on the commit that it started with."""
    weight: float = Field(1.0, gt=0, le=1e6)
    """Each token's advantage gains this many times the teacher's logprob less the student's."""
    url: str | None = Field(None, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$", max_length=2048)
    """The address of your own vLLM server that has the model. If unset, the scorer loads it."""
    token_variable: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=256)
    """The environment variable that holds the server's API key."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.url and self.revision:
            raise ValueError("revision has no effect with url")
        if self.token_variable and not self.url:
            raise ValueError("tokenVariable has no effect without url")
        return self

    @property
    def key(self) -> str:
        """Teachers with the same key are one model. Its commit is stored under this key."""
        return f"{self.name}@{self.url or self.revision or ''}"


class Critic(Section):
    model: str | None = Field(None, min_length=1, max_length=200)
    """The critic starts from this reward model or language model, by hub name or folder. If unset, it starts from
    the run's `model`."""
    revision: str | None = Field(None, min_length=1, max_length=64)
    """A branch, tag or commit of that model."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The critic's peak learning rate. If unset, it is ten times `training.learningRate`."""
    warmup_steps: int = Field(0, ge=0)
    """Only the critic learns in its first this many steps, while the policy stays as it is."""
    clip: float = Field(0.5, gt=0)
    """An update gains nothing from moving a value further than this from what it was before the step."""
    gamma: float = Field(1.0, gt=0, le=1)
    """A reward counts this many times less for each token that comes before it."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """GAE's lambda. With 1, a token's advantage is the reward less its value. Lower values trust the critic more."""

    @model_validator(mode="after")
    def _revision_of_a_model(self) -> Self:
        if self.revision and not self.model:
            raise ValueError("revision has no effect without model")
        return self

    @property
    def key(self) -> str:
        """Names the weights that the critic starts from. Their commit is stored under this key."""
        return f"{self.model or ''}@{self.revision or ''}"


class Algorithm(Section):
    loss: Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo", "gspo"] = "dapo"
    """`dapo`, `grpo`, `dr_grpo` and `bnpo` are PPO's clipped loss, averaged in different ways. `cispo` caps the
    ratio instead of dropping the token, and `gspo` has one ratio for a whole completion."""
    clip: float = Field(0.2, gt=0, lt=1)
    """The ratio of a token's new probability to its old one is clipped below at 1 minus this."""
    clip_high: float | None = Field(None, gt=0)
    """The probability ratio is clipped above at 1 plus this. If unset, it is `clip`, or 4 for `cispo`."""
    advantage: Literal["group", "rloo", "reinforce_plus_plus", "reinforce_plus_plus_baseline", "critic"] = (
        "group"
    )
    """`group` compares a reward with its group's mean, and `rloo` with the mean of the group's other rewards.
    `reinforce_plus_plus` whitens the rewards over the batch, and its `baseline` form subtracts the group's mean first.
    `critic` trains a value model, as PPO does."""
    scale_rewards: Literal["group", "batch", "none"] = "group"
    """Advantages are divided by the standard deviation of the rewards in the `group`, in the whole `batch`, or by
    nothing."""
    mask_truncated: bool = False
    """If true, completions that hit `maxTokens` are left out of the loss. Their rewards still count in the baseline."""
    refills: int = Field(0, ge=0, le=15)
    """A group whose rewards are all equal is replaced by one from another row, up to this many times."""
    importance_correction: Literal[
        "ratio", "none", "token_truncate", "token_mask", "sequence_truncate", "sequence_mask"
    ] = "ratio"
    """This chooses how the gap between sampler and trainer is corrected. With `ratio`, the old probability is the
    sampler's. Otherwise it is the trainer's, and unless this is `none`, the loss is weighted by the ratio of the
    two, for each token or for each sequence."""
    importance_cap: float = Field(3.0, ge=1)
    """An importance weight over this is cut down to it (`truncate`) or set to 0 (`mask`)."""
    mini_batches: int = Field(1, ge=1, le=4096)
    """A batch's groups are split into this many parts, with an optimizer update for each."""
    epochs: int = Field(1, ge=1, le=64)
    """The number of passes over a batch's mini-batches."""
    kl_coef: float = Field(0.0, ge=0)
    """The weight of a KL penalty against a frozen copy of `model`."""
    kl_correction: bool = True
    """If true, each token's KL estimate is weighted by its probability ratio, which makes the gradient unbiased."""
    replay_routing: bool = True
    """If true, the trainer sends each token of a mixture of experts through the experts that the sampler chose."""
    entropy_coef: float = Field(0.0, ge=0)
    """The weight of a bonus for the entropy of the policy's distribution at each token."""
    teacher: Teacher | None = None
    """A frozen model with the same vocabulary, which the policy learns from on its own samples. Rewards are then
    optional."""
    critic: Critic | None = None
    """The settings of the value model, with `advantage: critic`."""
