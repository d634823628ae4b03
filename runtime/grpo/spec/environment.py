"""The task: prompts, and how their completions are rewarded."""

from typing import Literal, Self

from pydantic import Field, model_validator

from grpo.spec.base import Section


class Dataset(Section):
    path: str = Field(min_length=1, max_length=1024)
    """A JSONL file: a key of `files`, or a path, which `grpo run` resolves against the spec's folder."""
    prompt_field: str = Field("prompt", min_length=1, max_length=256)
    """The column that holds the prompt: a string, or a list of chat messages."""
    answer_field: str | None = Field(None, min_length=1, max_length=256)
    """The column that rewards get as `solution`. Unset, it is `solution` or `answer` if there is one."""


class Reward(Section):
    builtin: Literal["math"] | None = None
    """A built-in reward. `math` is 1 if the completion's final answer equals the row's, and 0 if not."""
    function: str | None = Field(None, pattern=r"^.+:[A-Za-z_][A-Za-z0-9_]*$", max_length=1024)
    """Your own function, as `file.py:name` or `package.module:name`."""
    weight: float = 1.0
    """A completion's reward is the weighted sum over the environment's rewards."""
    input: Literal["auto", "text", "messages"] = "auto"
    """The form in which the function gets prompts and completions. `auto` follows the row's prompt."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.builtin is None) == (self.function is None):
            raise ValueError("set exactly one of builtin and function")
        return self

    @property
    def name(self) -> str:
        return self.builtin or (self.function or "").rpartition(":")[2]


class Environment(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)
    """Names the environment in the outputs."""
    dataset: Dataset
    """The rows to train on."""
    eval_dataset: Dataset | None = None
    """Held-out rows, evaluated before, during and after training."""
    rewards: list[Reward] = Field(min_length=1, max_length=16)
    """What scores a completion."""
    system_prompt: str | None = Field(None, max_length=65536)
    """A system message for every prompt that does not bring its own."""
    chat_template: bool = True
    """Whether a string prompt goes through the model's chat template, as one user message."""

    @model_validator(mode="after")
    def _system_prompt_needs_template(self) -> Self:
        if self.system_prompt is not None and not self.chat_template:
            raise ValueError("systemPrompt has no effect with chatTemplate: false")
        return self
