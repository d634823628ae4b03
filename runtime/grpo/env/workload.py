"""Everything that a run reads before it needs weights, checked with the quickest checks first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from grpo.env import agents, packages
from grpo.env.code import Code, find_code, require_columns
from grpo.env.datasets import Table, read_table
from grpo.env.files import Files
from grpo.env.formats import read_text
from grpo.env.prompts import Prompter, Tokenizer
from grpo.env.rewards import Function, Judge, Model, Service
from grpo.env.sandbox import Sandbox
from grpo.env.tools import Tools
from grpo.plan import plan
from grpo.pretrained import POLICY, locate_model, served_from_own_folder, slides_in_every_layer
from grpo.rollout.messages import MAX_EVAL_ROWS, Inputs
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Environment, Reward
from grpo.spec.vllm_flags import OWNED_WITH_FOLDER, OWNED_WITH_WINDOW, check_extra_args

UNSEEN_PROMPT_TOKENS = 1024
"""The room that an unset `maxModelLen` leaves for prompts that come from an agent or from Atropos."""


@dataclass
class LoadedEnvironment:
    spec: Environment
    field: str
    train: Table | None = None
    held_out: Table | None = None
    rewards: tuple[Judge, ...] = ()
    tools: Tools | None = None
    agent: Code | None = None
    script: Path | None = None
    template: str | None = None

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.train, self.held_out) if table]

    @property
    def eval_rows(self) -> int:
        return len(self.held_out.rows) if self.held_out else 0


class Workload:
    def __init__(self, spec: RunSpec, base: Path, scratch: Path, revisions: Mapping[str, str]) -> None:
        """Raises `SpecError`, naming the field, for whatever would stop the run later."""
        self._spec, self._base, self._revisions = spec, base, dict(revisions)
        self.model = locate_model(spec, base, revisions)
        self.files = Files(spec.files, base, scratch / "files")
        self.warnings: list[str] = []
        self.environments = [self._read_data(*each) for each in enumerate(spec.environments)]
        if (held_out := sum(each.eval_rows for each in self.environments)) > MAX_EVAL_ROWS:
            raise SpecError(
                f"spec.environments: {held_out:,} held-out rows is over the limit of {MAX_EVAL_ROWS:,}"
            )
        if spec.evaluation.keep_best and not held_out:
            raise SpecError("spec.evaluation.keepBest: needs an environment with an evalDataset")
        self.sandbox = Sandbox(spec.env.processes, packages.install(spec.env.packages, scratch / "packages"))
        try:
            for environment in self.environments:
                self._load_code(environment)
            self.tokenizer = Tokenizer(self.model)
            self.prompters = [
                Prompter(
                    self.tokenizer,
                    each.spec,
                    each.field,
                    each.template,
                    each.tools.schemas if each.tools else None,
                )
                for each in self.environments
            ]
            max_model_len = self._max_model_len()
            if plan(spec).engine == "vllm":
                self._check_extra_args(max_model_len)
        except BaseException:
            self.sandbox.close()
            raise
        self.inputs = Inputs(
            max_model_len=max_model_len,
            vocabulary=self.tokenizer.config.get_text_config().vocab_size,
            eval_rows=sum(each.eval_rows for each in self.environments),
            hashes=self.files.hashes,
            revisions=self._revisions
            | ({POLICY: self.tokenizer.revision} if self.tokenizer.revision else {}),
        )

    def _read_data(self, index: int, spec: Environment) -> LoadedEnvironment:
        field = f"spec.environments[{index}]"
        train, held_out = (
            read_table(dataset, f"{field}.{name}", spec.prompt_template, self.files, self._revisions)
            if dataset
            else None
            for name, dataset in (("dataset", spec.dataset), ("evalDataset", spec.eval_dataset))
        )
        loaded = LoadedEnvironment(spec, field, train, held_out)
        if spec.chat_template_file:
            at = f"{field}.chatTemplateFile"
            loaded.template = read_text(self.files.find(spec.chat_template_file, at), f"{at}: the file")
        if spec.atropos and spec.atropos.script:
            loaded.script = self.files.find(spec.atropos.script, f"{field}.atropos.script")
        return loaded

    def _load_code(self, loaded: LoadedEnvironment) -> None:
        spec, field, seconds = loaded.spec, loaded.field, self._spec.env.reward_timeout_seconds
        loaded.rewards = tuple(
            self._judge(reward, f"{field}.rewards[{index}]", loaded)
            for index, reward in enumerate(spec.rewards or ())
        )
        if spec.tools:
            loaded.tools = Tools(spec.tools, f"{field}.tools", self.files, self.sandbox, seconds)
        if spec.agent:
            loaded.agent = find_code(spec.agent, f"{field}.agent", self.files)
            required = loaded.agent.examine(self.sandbox, agents.required_columns)
            for table in loaded.tables:
                require_columns(loaded.agent, required, agents.ARGUMENTS, table.rows[0].columns, table.field)

    def _judge(self, reward: Reward, field: str, loaded: LoadedEnvironment) -> Judge:
        if reward.url:
            return Service(reward, field, self._spec)
        if reward.model:
            return Model(reward, field, self._base, self._revisions)
        return Function(reward, field, self._spec, self.files, self.sandbox, loaded.tables)

    def _max_model_len(self) -> int:
        spec, context = self._spec, self.tokenizer.context_length
        chosen, field = spec.inference.max_model_len, "spec.sampling.maxTokens"
        needed, budget = spec.sampling.max_tokens + 1, f"maxTokens is {spec.sampling.max_tokens}"
        for loaded, prompter in zip(self.environments, self.prompters, strict=True):
            for table in loaded.tables:
                own = table is loaded.held_out and spec.evaluation.max_tokens
                (longest, where), completion = (
                    self._measure(loaded, prompter, table),
                    own or spec.sampling.max_tokens,
                )
                if longest + completion > needed:
                    needed, field = (
                        longest + completion,
                        f"spec.{'evaluation' if own else 'sampling'}.maxTokens",
                    )
                    budget = (
                        f"{where} needs {needed} tokens: {longest} of prompt and {completion} of maxTokens"
                    )
        if chosen and needed > chosen:
            raise SpecError(f"spec.inference.maxModelLen: is {chosen}, but {budget}")
        if context and needed > context:
            raise SpecError(f"{field}: the model's context is {context} tokens, but {budget}")
        if chosen and context and chosen > context:
            raise SpecError(
                f"spec.inference.maxModelLen: is {chosen}, but the model's context is {context} tokens"
            )
        if any(each.agent or each.atropos for each in spec.environments):
            needed = min(max(needed, spec.longest_completion + UNSEEN_PROMPT_TOKENS), context or 2**31)
        return chosen or needed

    def _check_extra_args(self, max_model_len: int) -> None:
        """For flags that only some runs set. Of two values, vLLM would drop one and go on."""
        spec, config = self._spec, self.tokenizer.config
        owned: dict[str, str] = {}
        if slides_in_every_layer(config.get_text_config(), max_model_len):
            owned |= OWNED_WITH_WINDOW
        if served_from_own_folder(spec, config):
            owned |= OWNED_WITH_FOLDER
        try:
            check_extra_args(spec.inference.extra_args, owned_flags=owned)
        except ValueError as error:
            raise SpecError(f"spec.inference.extraArgs: {error}") from None

    def _measure(self, loaded: LoadedEnvironment, prompter: Prompter, table: Table) -> tuple[int, str]:
        """The longest prompt and its place, after leaving out those over `maxPromptTokens`."""
        lengths: list[int] = []
        for start in range(0, len(table.rows), 1000):
            texts = []
            for row in table.rows[start : start + 1000]:
                try:
                    texts.append(prompter.text(row.prompt))
                except ValueError as error:
                    raise SpecError(f"{table.field}: {table.where(row)} cannot be used: {error}") from None
            lengths += map(len, prompter.encode(texts))
        limit, measured = loaded.spec.max_prompt_tokens or 2**31, list(zip(lengths, table.rows, strict=True))
        if empty := [row for length, row in measured if not length]:
            raise SpecError(f"{table.field}: {table.where(empty[0])} has no token in it")
        if over := [row for length, row in measured if length > limit]:
            message = (
                f"{loaded.field}.maxPromptTokens: leaves out {len(over):,} of the {len(measured):,} rows of "
                f"{table.name}, starting with {over[0].place}"
            )
            if not (measured := [each for each in measured if each[0] <= limit]):
                raise SpecError(message)
            self.warnings.append(message)
            table.rows[:] = [row for _, row in measured]
        longest, row = max(measured, key=lambda each: each[0])
        return longest, table.where(row)
