"""The task: prompts, and how their completions are rewarded."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from grpo.spec.algorithm import Teacher
from grpo.spec.base import Section

CodeName = Annotated[str, Field(pattern=r"^.+:[A-Za-z_][A-Za-z0-9_]*$", max_length=1024)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=63)]
FilePath = Annotated[str, Field(min_length=1, max_length=1024)]
Requirement = Annotated[str, Field(pattern=r"^[A-Za-z0-9/]", max_length=1024)]

Format = Literal["json", "csv", "parquet", "arrow"]
_FORMATS: dict[str, Format] = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}

REWARD_SOURCES = ("builtin", "function", "url", "model")
NATIVE_FIELDS = (
    "dataset",
    "evalDataset",
    "rewards",
    "systemPrompt",
    "promptTemplate",
    "maxPromptTokens",
    "stop",
    "tools",
    "agent",
    "environmentFactory",
    "program",
    "verifiers",
    "virtualEnv",
    "chatTemplateFile",
    "responseTemplateFile",
)
"""The fields that cannot be set with `atropos`, since an Atropos environment supplies these itself."""
CHAT_FIELDS = (
    "systemPrompt",
    "chatTemplateArgs",
    "chatTemplateFile",
    "tools",
    "agent",
    "environmentFactory",
    "program",
    "verifiers",
)
PLAYERS = ("agent", "environmentFactory", "program", "verifiers")
"""The fields that say who plays an episode. Each can give a reward of its own."""
NOT_WITH_TOOLS = ("agent", "program", "verifiers")
NOT_WITH_VERIFIERS = ("dataset", "evalDataset")
FILE_FIELDS = ("format", "config", "split", "revision")

VERIFIERS = "grpo.env.episodes.verifiers"
"""The module that gets a `verifiers` environment's rows, and plays its episodes."""
BLANK_ROWS = "grpo.env.episodes.classes:blank_rows"


def is_url(path: str) -> bool:
    return "://" in path


def file_name(path: str) -> PurePosixPath:
    """Returns the path, without the query if it is an HTTP URL."""
    return PurePosixPath(urlsplit(path).path if path.startswith(("http://", "https://")) else path)


def compression_of(path: str) -> str | None:
    return _COMPRESSIONS.get(file_name(path).suffix.lower())


def format_of(path: str) -> Format | None:
    """Returns the format that the file's extension indicates, ignoring a compression suffix such as `.gz`."""
    name = file_name(path)
    return _FORMATS.get((name.with_suffix("") if compression_of(path) else name).suffix.lower())


class PassRate(Section):
    file: FilePath
    """The `pass_rates.jsonl` that `grpo eval` wrote for these rows."""
    min: float = Field(0.0, ge=0, le=1)
    """The lowest pass rate that is kept."""
    max: float = Field(1.0, ge=0, le=1)
    """The highest pass rate that is kept."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("min must be at most max")
        return self


class Dataset(Section):
    path: FilePath | Annotated[list[FilePath], Field(min_length=1, max_length=4096)] | None = None
    """A JSONL, JSON, CSV, Parquet or Arrow file, a glob or a folder (in `files`, on disk or at a URL such as
    `s3://`), a list of those, or a name on the Hugging Face hub. Files may be compressed as `.gz`, `.zst` or
    `.bz2`. `grpo run` resolves a relative path against the spec's folder."""
    function: CodeName | None = None
    """A function that yields the rows as dicts, in place of a `path`. It must give the same rows each time."""
    args: dict[str, Any] | None = None
    """The arguments for that function."""
    format: Format | None = None
    """The files' format, if their names do not show it. `json` covers JSONL. In a folder, other formats are skipped."""
    config: str | None = Field(None, min_length=1, max_length=256)
    """The configuration of a hub dataset or a folder."""
    split: str | None = Field(None, min_length=1, max_length=256)
    """The split to read, such as `test` or `train[:90%]`. Unset, it is `train`, or `test` for held-out rows."""
    revision: str | None = Field(None, min_length=1, max_length=256)
    """A hub dataset's branch, tag or commit. A run stays on the commit that it started with."""
    limit: int | None = Field(None, ge=1)
    """Only this many rows are read, from the start."""
    prompt_field: str = Field("prompt", min_length=1, max_length=256)
    """The column that holds the prompt: a string, or chat messages. A dot selects a nested column. If there is
    no column named `prompt`, the default falls back to `messages` and then `conversations`."""
    answer_field: str | None = Field(None, min_length=1, max_length=256)
    """The column that rewards get as `solution`. Unset, it is `solution`, `answer` or
    `reward_model.ground_truth`, if there is one."""
    tools_field: str | None = Field(None, max_length=256)
    """The column that holds each row's tool schemas. Unset, it is `tools` if that column holds schemas. Set it
    to `""` to show the model no tools from the dataset."""
    image_field: str | None = Field(None, max_length=256)
    """The column that holds each row's image or images. Unset, it is `image` or `images` if the model has a vision
    tower and that column holds images. Set it to `""` to take no images from a column."""
    last_assistant: Literal["answer", "prefill"] | None = None
    """What an assistant message at the end of a prompt is: the row's `answer`, which the model never sees, or
    a `prefill` that the model continues. Unset, such a prompt is refused."""
    pass_rate: PassRate | None = None
    """Keeps only the rows whose pass rate is within a range. An evaluation of the training rows ignores it."""

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    @field_validator("path", mode="wrap")
    @classmethod
    def _one_error_for_both_forms(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError("must be a path of 1 to 1024 characters, or a list of 1 to 4096 paths") from None

    @model_validator(mode="after")
    def _a_file_has_no_splits(self) -> Self:
        if (self.path is None) == (self.function is None):
            raise ValueError("set exactly one of path, function")
        if self.function and (own := [name for name in FILE_FIELDS if getattr(self, name)]):
            raise ValueError(f"{own[0]} has no effect with function")
        if self.path and self.args is not None:
            raise ValueError("args has no effect without function")
        if all(map(format_of, self.paths)) and (self.config or self.split or self.revision):
            raise ValueError("config, split and revision have no effect on a single file")
        return self


class Reward(Section):
    builtin: Literal["math", "exact_match", "regex", "json_schema", "length", "code"] | None = None
    """A built-in reward, with its settings in `args`."""
    function: CodeName | None = None
    """Your own function, as `file.py:name` or `package.module:name`."""
    url: str | None = Field(None, pattern=r"^https?://\S+$", max_length=2048)
    """A service that is sent each group as JSON, and answers with a list of rewards."""
    model: FilePath | None = None
    """A sequence classifier, by hub name or folder. The scorer runs it."""
    args: dict[str, Any] | None = None
    """The reward's settings. A `function` is called once with them, and returns the reward function."""
    name: Name | None = None
    """Names the reward in the outputs. Unset, it follows from the source."""
    weight: float = 1.0
    """A completion's reward is the weighted sum over the environment's rewards."""
    input: Literal["auto", "text", "messages"] = "auto"
    """The form in which the reward gets prompts and completions. `auto` means `messages` for a prompt that is a
    list of messages, for several turns, for a `model` that has a chat template, and for TRL's own rewards."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in REWARD_SOURCES) != 1:
            raise ValueError(f"set exactly one of {', '.join(REWARD_SOURCES)}")
        return self

    @property
    def label(self) -> str:
        source = (
            self.builtin or (self.function or "").rpartition(":")[2] or PurePosixPath(self.model or "").name
        )
        return self.name or source or "service"


class Atropos(Section):
    script: FilePath | None = None
    """A Python file that calls a `BaseEnv`'s `cli()`. Every env worker runs it. Unset, you start it elsewhere."""
    config: dict[str, Any] = Field({})
    """More settings for the `env` section of its configuration."""


class Program(Section):
    function: CodeName | None = None
    """A function that is called once for each sample, and returns a reward or `None`. It gets those that it names
    of `base_url`, `api_key`, `prompt`, `seed` and the row's columns."""
    command: list[Annotated[str, Field(max_length=65536)]] | None = Field(None, min_length=1, max_length=128)
    """A command that is run once for each sample, with `OPENAI_BASE_URL` and `OPENAI_API_KEY` set and the row as JSON
    on its input. If the last line that it prints is a number, that is a reward."""
    concurrency: int | None = Field(None, ge=1, le=1024)
    """The most episodes that a worker plays at once. Unset, it is 512 for a function and 16 for a command."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.function is None) == (self.command is None):
            raise ValueError("set exactly one of function, command")
        return self


class Verifiers(Section):
    id: str = Field(pattern=r"^([A-Za-z0-9_.-]+/)?[A-Za-z0-9_-]+$", max_length=256)
    """The environment's id. It is a package in `virtualEnv`, or a module beside the run's file."""
    args: dict[str, Any] = Field({})
    """The arguments of its `load_environment`, or the settings of its taskset."""
    config: dict[str, Any] = Field({})
    """For a taskset, the rest of the library's `env` section, such as `agent: {runtime: {type: docker}}`."""
    limit: int | None = Field(None, ge=1)
    """Only this many of its tasks are trained on."""
    held_out: int = Field(0, ge=0, le=100_000)
    """This many of its first tasks are kept for evaluations."""
    concurrency: int = Field(64, ge=1, le=1024)
    """The most episodes that a worker plays at once."""

    @property
    def module(self) -> str:
        return self.id.rpartition("/")[2].replace("-", "_").lower()

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": self.id, "module": self.module, "args": self.args, "config": self.config}


class VirtualEnv(Section):
    packages: list[Requirement] | None = Field(None, min_length=1, max_length=64)
    """uv installs these pip requirements, and none of the run's own packages, into a new virtual environment."""
    python: str | None = Field(None, pattern="^/", max_length=1024)
    """The Python of a virtual environment that exists, such as one in your own image. It must be 3.11 or later."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.packages is None) == (self.python is None):
            raise ValueError("set exactly one of packages, python")
        return self


class Environment(Section):
    name: Name
    """Names the environment in the outputs."""
    weight: float = Field(1.0, gt=0, le=1e12)
    """Its share of the prompts, relative to the others."""
    dataset: Dataset | None = None
    """The rows to train on. Required, unless `environmentFactory`, `verifiers` or `atropos` is set."""
    eval_dataset: Dataset | None = None
    """Held-out rows, evaluated before, during and after training."""
    rewards: list[Reward] | None = Field(None, min_length=1, max_length=16)
    """What scores a completion. Required, unless there is a teacher or whatever plays the episodes gives a reward."""
    teacher: Teacher | None = None
    """A teacher for this environment, in place of `algorithm.teacher`."""
    system_prompt: str | None = Field(None, max_length=65536)
    """A system message for every prompt that does not bring its own."""
    prompt_template: str | None = Field(None, min_length=1, max_length=65536)
    """Makes each prompt from the row's columns, as in `Solve: {{ question }}`. It replaces `promptField`."""
    chat_template: bool = True
    """Whether a string prompt goes through the model's chat template, as one user message."""
    chat_template_args: dict[str, Any] | None = None
    """Variables for that template, such as `enable_thinking: false`."""
    chat_template_file: FilePath | None = None
    """A Jinja file to use in place of the model's template."""
    response_template_file: FilePath | None = None
    """A response template of transformers, as JSON, for a model whose reasoning or tool calls have a form that
    is not built in."""
    max_prompt_tokens: int | None = Field(None, ge=1)
    """Rows with longer prompts are left out, and counted in a warning."""
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] | None = Field(None, max_length=16)
    """A turn ends with the token that completes one of these."""
    tools: list[CodeName] | None = Field(None, min_length=1, max_length=64)
    """Python functions that the model may call, named like a reward's `function`."""
    agent: CodeName | None = None
    """A subclass of `grpo.agent.Environment`, which answers each of the model's turns."""
    environment_factory: CodeName | None = None
    """A class that was written for TRL's `environment_factory`. Its public methods are the model's tools."""
    program: Program | None = None
    """Your own agent, which calls the model through OpenAI's or Anthropic's API."""
    verifiers: Verifiers | None = None
    """An environment of the `verifiers` library, which brings its own tasks and rewards."""
    virtual_env: VirtualEnv | None = None
    """A Python of its own for this environment's code, whose packages may then conflict with the run's."""
    max_turns: int = Field(8, ge=1, le=256)
    """The most turns that the model gets in an episode. Each call of a program is one."""
    atropos: Atropos | None = None
    """The groups come from an Atropos environment."""

    @property
    def runs_a_program(self) -> bool:
        return bool(self.program or self.verifiers)

    @property
    def may_reward_itself(self) -> bool:
        return bool(self.runs_a_program or self.agent or self.environment_factory or self.atropos)

    @property
    def makes_prompts(self) -> bool:
        """Whether the model may get prompts that are in no dataset."""
        return self.may_reward_itself

    @property
    def datasets(self) -> dict[str, Dataset]:
        """The rows by their field's name. They may be those that stand in for a dataset that is not given."""
        found = {"dataset": self.dataset, "evalDataset": self.eval_dataset}
        if own := self.verifiers:
            rows = {"function": f"{VERIFIERS}:rows", "args": own.settings}
            found["evalDataset"] = (
                Dataset.model_validate(rows | {"limit": own.held_out}) if own.held_out else None
            )
            rest = {"args": own.settings | {"skip": own.held_out}, "limit": own.limit}
            found["dataset"] = Dataset.model_validate(rows | rest)
        elif self.environment_factory and not self.dataset:
            found["dataset"] = Dataset(function=BLANK_ROWS)
        return {name: each for name, each in found.items() if each}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        given = self.model_dump(exclude_none=True)
        if self.atropos and (own := [name for name in NATIVE_FIELDS if name in given]):
            raise ValueError(f"{own[0]} has no effect with atropos")
        players = [name for name in PLAYERS if name in given]
        if not (self.dataset or self.atropos or self.environment_factory or self.verifiers):
            raise ValueError("dataset is required")
        if players[1:]:
            raise ValueError(f"set at most one of {', '.join(PLAYERS)}")
        if self.tools and players and players[0] in NOT_WITH_TOOLS:
            raise ValueError(f"set at most one of tools and {players[0]}")
        if self.verifiers and (own := [name for name in NOT_WITH_VERIFIERS if name in given]):
            raise ValueError(f"{own[0]} has no effect with verifiers")
        if not self.chat_template and (chat := [name for name in CHAT_FIELDS if name in given]):
            raise ValueError(f"{chat[0]} has no effect with chatTemplate: false")
        return self
