"""Everything that a run reads before it needs weights, checked with the quickest checks first."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grpo.chat.chat import Chat
from grpo.clients.archives import Archives
from grpo.clients.messages import MAX_EVAL_ROWS, Inputs
from grpo.data.files import Files
from grpo.data.pass_rates import keep_within_range
from grpo.data.store import Progress
from grpo.data.table import Table, require_disjoint
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes import agents
from grpo.env.episodes.tools import Tools
from grpo.env.rewards.kinds import Function, LoadedReward, Model, Service
from grpo.env.survey import Survey, survey
from grpo.env.user_code import packages
from grpo.env.user_code.code import Code
from grpo.env.user_code.lookup import examine, find_code, find_script, require_columns
from grpo.env.user_code.sandbox import Sandbox
from grpo.models.experts import Experts, replayed
from grpo.models.families import PACKED_TYPES, has_vision_tower, served_from_own_folder, slides_in_every_layer
from grpo.models.pretrained import locate_model, pinned, require_weights
from grpo.models.tokenizer import load_tokenizer, trainable_config
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Environment, Reward
from grpo.spec.plan import plan
from grpo.spec.run import POLICY
from grpo.spec.vllm_flags import OWNED_WITH_FOLDER, OWNED_WITH_WINDOW, check_extra_args

UNSEEN_PROMPT_TOKENS = 1024
"""The room that an unset `maxModelLen` leaves for prompts that come from an agent or from Atropos."""


Tables = tuple[Table | None, Table | None]
"""The rows to train on, and the held-out ones."""


class Workload:
    def __init__(
        self,
        spec: RunSpec,
        base: Path,
        scratch: Path,
        revisions: Mapping[str, str],
        progress: Progress = lambda *_: None,
        for_training: bool = True,
        archives: Archives | None = None,
    ) -> None:
        """Raises `SpecError`, naming the field, for whatever would stop the run later."""
        self.spec, self._base, self._scratch, self._progress = spec, base, scratch, progress
        self.revisions = dict(revisions)
        model = locate_model(spec, base, revisions)
        self.files = Files(spec.files, base, scratch / "files", spec.include)
        self.warnings: list[str] = []
        self.notes: list[str] = []
        # An earlier start may have left its copies of the rows there.
        shutil.rmtree(scratch / "rows", ignore_errors=True)
        fields = {f"spec.environments[{index}]": each for index, each in enumerate(spec.environments)}
        tables = {field: self._read_data(each, field) for field, each in fields.items()}
        held_out = sum(len(own) for _, own in tables.values() if own)
        takes_training_rows = bool(spec.evaluate_only and spec.evaluate_only.rows == "dataset")
        _require_rows_to_evaluate(spec, held_out)
        installed = packages.installed(spec.env.packages, archives)
        self.sandbox = Sandbox(
            spec.env.processes, installed, self.files.folders[-1] if spec.include else None
        )
        try:
            code = {field: self._load_code(each, field, tables[field]) for field, each in fields.items()}
            self.model = pinned(model, POLICY)
            self.config = trainable_config(self.model)
            self.tokenizer = load_tokenizer(self.model)
            self.environments: list[LoadedEnvironment] = []
            for field, each in fields.items():
                (train, held), chat = tables[field], self._chat(each, field)
                evaluated = train if takes_training_rows else held
                self.environments.append(
                    LoadedEnvironment(each, field, chat, train, held, *code[field], evaluated)
                )
            for environment in self.environments:
                _require_format(environment)
            if for_training:
                self._measure()
        except BaseException:
            self.sandbox.close()
            raise

    def _measure(self) -> None:
        """Makes the checks that only training needs, which go through every row, and sets `inputs`."""
        require_weights(self.model, POLICY)
        if (
            kind := self.config.get_text_config().model_type
        ) not in PACKED_TYPES and not self.spec.evaluate_only:
            self.notes.append(
                f"Models of type {kind} train by the slower plain path, on which no prompt is shared"
            )
        self._check_experts()
        max_model_len = self._max_model_len()
        if plan(self.spec).engine == "vllm":
            self._check_extra_args(max_model_len)
        self.warnings += [warning for each in self.environments for warning in each.chat.warnings]
        self.warnings = list(dict.fromkeys(self.warnings))
        self.inputs = Inputs(
            max_model_len=max_model_len,
            vocabulary=self.config.get_text_config().vocab_size,
            eval_rows=sum(each.eval_rows for each in self.environments),
            hashes=self.files.hashes,
            revisions=self.revisions | ({POLICY: self.model.revision} if self.model.revision else {}),
            chat_templates={
                each.spec.name: each.chat.source for each in self.environments if each.chat.source
            },
            routing_bytes=experts.bytes_per_token if (experts := replayed(self.spec, self.config)) else 0,
        )

    def _check_experts(self) -> None:
        spec, lora, kind = self.spec, self.spec.training.lora, self.config.get_text_config().model_type
        if not Experts.of(self.config):
            if lora and lora.experts:
                raise SpecError(f"spec.training.lora.experts: {spec.model.name} is no mixture of experts")
        elif not spec.evaluate_only:
            if lora and not lora.experts:
                self.notes.append("The experts stay as they are, unless spec.training.lora.experts is true")
            if spec.algorithm.replay_routing and not replayed(spec, self.config):
                self.warnings.append(
                    f"the sampler's routing cannot be replayed in models of type {kind}, so the trainer chooses the "
                    "experts anew; spec.algorithm.replayRouting: false says that you accept this"
                )

    def _read_data(self, spec: Environment, field: str) -> Tables:
        common = (spec.prompt_template, self.files, self.revisions, self._scratch / "rows", self._progress)
        train, held_out = (
            Table(dataset, f"{field}.{name}", *common) if dataset else None
            for name, dataset in (("dataset", spec.dataset), ("evalDataset", spec.eval_dataset))
        )
        if train and held_out:
            require_disjoint(train, held_out)
        self.warnings += [warning for table in (train, held_out) if table for warning in table.warnings]
        return train, held_out

    def _load_code(
        self, spec: Environment, field: str, both: Tables
    ) -> tuple[tuple[LoadedReward, ...], Tools | None, Code | None, Path | None]:
        """Loads and returns the environment's rewards, tools, agent and Atropos script."""
        tables, tools, agent, script = list(filter(None, both)), None, None, None
        rewards = tuple(
            self._load_reward(reward, f"{field}.rewards[{index}]", tables)
            for index, reward in enumerate(spec.rewards or ())
        )
        if spec.tools:
            tools = Tools(
                spec.tools, f"{field}.tools", self.files, self.sandbox, self.spec.env.reward_timeout_seconds
            )
        if spec.agent:
            agent = find_code(spec.agent, f"{field}.agent", self.files, self.sandbox)
            required = examine(agent, self.sandbox, agents.required_columns)
            for table in tables:
                require_columns(agent, required, agents.ARGUMENTS, table.columns, table.field)
        if spec.atropos and spec.atropos.script:
            script = find_script(spec.atropos.script, f"{field}.atropos.script", self.files)
        return rewards, tools, agent, script

    def _load_reward(self, reward: Reward, field: str, tables: list[Table]) -> LoadedReward:
        if reward.url:
            return Service(reward, field, self.spec)
        if reward.model:
            return Model(reward, field, self._base, self.revisions)
        return Function(reward, field, self.spec, self.files, self.sandbox, tables)

    def _chat(self, spec: Environment, field: str) -> Chat:
        source: str | None = None
        response_template: Any = None
        if spec.chat_template_file:
            source = self.files.read_text(spec.chat_template_file, f"{field}.chatTemplateFile")
        if spec.response_template_file:
            at = f"{field}.responseTemplateFile"
            try:
                response_template = json.loads(self.files.read_text(spec.response_template_file, at))
            except ValueError as error:
                raise SpecError(f"{at}: not JSON: {error}") from None
        return Chat(self.tokenizer, spec, field, source, response_template)

    def _survey(self, environment: LoadedEnvironment, table: Table) -> Survey:
        found = survey(environment, table, self._progress)
        self.warnings += found.warnings
        # With `grpo eval`, the training rows are either not used, or about to get their pass rates.
        if table.dataset.pass_rate and not (self.spec.evaluate_only and table is environment.train):
            self.notes.append(keep_within_range(table, environment.spec.name, self.files))
        if found.images_at and has_vision_tower(self.config):
            raise SpecError(
                f"{table.field}: {found.images_at}, and images cannot be trained on yet; "
                "to train on the text alone, remove or rename that column"
            )
        if found.tools_at:
            environment.chat.require_calls(f"{found.tools_at} has tools, and so the run")
        if found.mapping:
            environment.refuse_mapping(table, found.mapping)
        return found

    def _max_model_len(self) -> int:
        spec, context = self.spec, getattr(self.config.get_text_config(), "max_position_embeddings", None)
        chosen, field = spec.inference.max_model_len, "spec.sampling.maxTokens"
        needed, budget = spec.sampling.max_tokens + 1, f"maxTokens is {spec.sampling.max_tokens}"
        for loaded in self.environments:
            for table in loaded.tables:
                own = table is loaded.evaluated and spec.evaluation.max_tokens
                found, completion = self._survey(loaded, table), own or spec.sampling.max_tokens
                longest, where = found.longest, found.longest_at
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
        """Refuses `extraArgs` that this run sets itself, since vLLM would silently drop one of the two values."""
        spec, config = self.spec, self.config
        owned: dict[str, str] = {}
        if slides_in_every_layer(config.get_text_config(), max_model_len):
            owned |= OWNED_WITH_WINDOW
        if served_from_own_folder(spec, config):
            owned |= OWNED_WITH_FOLDER
        try:
            check_extra_args(spec.inference.extra_args, owned_flags=owned)
        except ValueError as error:
            raise SpecError(f"spec.inference.extraArgs: {error}") from None


def _require_rows_to_evaluate(spec: RunSpec, held_out: int) -> None:
    if not spec.evaluate_only:
        if held_out > MAX_EVAL_ROWS:
            raise SpecError(
                f"spec.environments: {held_out:,} held-out rows is over the limit of {MAX_EVAL_ROWS:,}"
            )
        if spec.evaluation.keep_best and not held_out:
            raise SpecError("spec.evaluation.keepBest: needs an environment with an evalDataset")
    elif not any(each.dataset for each in spec.environments):
        raise SpecError("spec.environments: none has rows to evaluate, since Atropos makes its own")
    elif spec.evaluate_only.rows == "evalDataset" and not held_out:
        raise SpecError(
            "spec.environments: none has an evalDataset; add one, or evaluate with --training-rows"
        )


def _require_format(environment: LoadedEnvironment) -> None:
    """Raises `SpecError` if the environment needs a part of the chat format that could not be parsed."""
    for reward in environment.rewards:
        if reward.reads_answers:
            environment.chat.require_reasoning(f"the reward {reward.name}")
    if environment.several_turns:
        environment.chat.require_turns(environment.tools.schemas if environment.tools else None)
