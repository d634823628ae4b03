"""Everything that a run reads before it needs weights, checked with the quickest checks first."""

import dataclasses
import json
import shutil
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpo.chat.chat import Chat
from grpo.clients.archives import Archives
from grpo.clients.messages import MAX_EVAL_ROWS, Inputs
from grpo.data.files import Files
from grpo.data.pass_rates import keep_within_range
from grpo.data.store import Progress
from grpo.data.table import Table, require_disjoint
from grpo.env.checks import policy
from grpo.env.checks.companions import CompanionChecks
from grpo.env.checks.survey import Survey, survey
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes.tools import Tools
from grpo.env.loading import Loader
from grpo.env.rewards.kinds import Function, LoadedReward, Model, Service
from grpo.env.user_code import packages
from grpo.env.user_code.lookup import find_script
from grpo.env.user_code.pool import ProcessPool
from grpo.images.album import Album
from grpo.models.experts import replayed
from grpo.models.families import (
    has_no_text_model,
    has_vision_tower,
)
from grpo.models.pretrained import locate_model, pinned, require_weights
from grpo.models.tokenizer import load_tokenizer, trainable_config
from grpo.models.vision.families import Sight, why_blind
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Environment, Reward
from grpo.spec.plan import UNISOLATED, Variable
from grpo.spec.run import POLICY
from grpo.spec.training import Images

if TYPE_CHECKING:
    from grpo.env.endpoint.server import Endpoint

UNSEEN_PROMPT_TOKENS = 1024
"""The room that an unset `maxModelLen` leaves for prompts that come from an agent or from Atropos."""
UNSEEN_PROGRAM_TOKENS = 8192
"""A program's prompts also hold its tools' replies."""


Tables = dict[str, Table]
"""An environment's rows, as `dataset` and `evalDataset`."""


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
        self.spec, self.base, self._scratch, self._progress = spec, base, scratch, progress
        self.revisions = dict(revisions)
        self._endpoint: Endpoint | None = None
        self._starting = threading.Lock()
        model = locate_model(spec, base, revisions)
        has_commands = any(each.program and each.program.command for each in spec.environments)
        self.files = Files(spec.files, base, scratch / "files", spec.include, together=has_commands)
        self.warnings: list[str] = []
        self.notes: list[str] = []
        # An earlier start may have left its copies of the rows there.
        shutil.rmtree(scratch / "rows", ignore_errors=True)
        fields = {f"spec.environments[{index}]": each for index, each in enumerate(spec.environments)}
        # Files are read first, since that finds mistakes sooner than installing packages does.
        from_files = {field: self._read_data(each, field) for field, each in fields.items()}
        if all(each.path for own in spec.environments for each in own.datasets.values()):
            _require_rows_to_evaluate(spec, from_files.values())
        installed = packages.installed(spec.env.packages, archives)
        self.pool = ProcessPool(
            spec.env.processes, installed, self.files.folders[-1] if spec.include else None
        )
        try:
            self._require_sandbox()
            loaders = {
                field: Loader(each, field, self.files, self.pool, scratch, not spec.teacher_of(each.name))
                for field, each in fields.items()
            }
            tables = {
                field: from_files[field] | self._read_data(each, field, loaders[field])
                for field, each in fields.items()
            }
            _require_rows_to_evaluate(spec, tables.values())
            code = {
                field: self._load_code(each, field, tables[field], loaders[field])
                for field, each in fields.items()
            }
            self.model = pinned(model, POLICY)
            self.config = trainable_config(self.model)
            self.tokenizer = load_tokenizer(self.model)
            self._has_images = bool(spec.images) or has_no_text_model(self.config)
            self._seeing = dataclasses.replace(self.model, images=spec.images or Images())
            self._sight = why_blind(self.config) or Sight(self._seeing)
            if spec.images and isinstance(self._sight, str):
                raise SpecError(f"spec.images: {self._sight}")
            evaluated = spec.evaluate_only.rows if spec.evaluate_only else "evalDataset"
            self.environments = [
                LoadedEnvironment(
                    each,
                    field,
                    self._chat(each, field),
                    tables[field].get("dataset"),
                    tables[field].get("evalDataset"),
                    evaluated=tables[field].get(evaluated),
                    **code[field],
                )
                for field, each in fields.items()
            ]
            for environment in self.environments:
                _require_format(environment)
            if for_training:
                self._measure()
        except BaseException:
            self.pool.close()
            raise

    @property
    def endpoint(self) -> "Endpoint":
        """The server through which programs call the model. It starts when it is first needed."""
        from grpo.env.endpoint.server import Endpoint

        with self._starting:
            self._endpoint = self._endpoint or Endpoint(self.spec.model.name)
        return self._endpoint

    def new_album(self) -> Album:
        return Album(self._sight, self.tokenizer, has_vision_tower(self.config))

    def _require_sandbox(self) -> None:
        if not (sandbox := self.spec.sandbox_in_use):
            return
        if sandbox.isolation == "none":
            self.pool.variables[Variable.SANDBOX] = UNISOLATED
            self.warnings.append(
                "spec.sandbox.isolation: is none, so code that the model wrote can do all that you can"
            )
        else:
            from grpo.sandbox.backends import SandboxError, backend

            try:
                backend()
            except SandboxError as error:
                raise SpecError(f"spec.sandbox: {error}") from None

    def _measure(self) -> None:
        """Makes the checks that only training needs, which go through every row, and sets `inputs`."""
        require_weights(self.model, POLICY)
        max_model_len, longest_prompt, mean_prompt = self._lengths()
        if self._has_images:
            self.model = self._seeing
        elif not isinstance(self._sight, str):
            self._sight = (
                "the run left out the vision tower, since its data has no images; set spec.images to {}"
            )
        policy.require_fit(self.spec, self.config, max_model_len)
        if not self.spec.evaluate_only:
            self.notes += policy.notes_on_training(self.spec, self.config, self._has_images)
            self.warnings += policy.warnings_on_training(self.spec, self.config)
        if self.spec.trains:
            companions = CompanionChecks(self.model, self.tokenizer.inner, self.config, max_model_len)
            self.warnings += companions.check(self.spec, self.base, self.revisions)
        self.warnings += [warning for each in self.environments for warning in each.chat.warnings]
        self.warnings = list(dict.fromkeys(self.warnings))
        self.inputs = Inputs(
            max_model_len=max_model_len,
            longest_prompt=longest_prompt,
            mean_prompt=mean_prompt,
            vocabulary=self.config.get_text_config().vocab_size,
            eval_rows=sum(each.eval_rows for each in self.environments),
            images=self._has_images,
            hashes=self.files.hashes,
            revisions=self.revisions | ({POLICY: self.model.revision} if self.model.revision else {}),
            chat_templates={
                each.spec.name: each.chat.source for each in self.environments if each.chat.source
            },
            routing_bytes=experts.bytes_per_token if (experts := replayed(self.spec, self.config)) else 0,
        )

    def _read_data(self, spec: Environment, field: str, loader: Loader | None = None) -> Tables:
        """Reads the datasets that are files or, with a `loader`, those that are functions."""
        common = (spec.prompt_template, self.files, self.revisions, self._scratch / "rows", self._progress)
        needs_prompts, tables = not (spec.runs_a_program or spec.environment_factory), {}
        for name, dataset in spec.datasets.items():
            if bool(dataset.function) == bool(loader):
                at, seed = f"{field}.{name}", self.spec.seed + (name == "evalDataset" and not spec.verifiers)
                written = loader.rows(dataset, at, seed) if loader else None
                tables[name] = Table(dataset, at, *common, written, needs_prompts)
        if len(tables) == 2:
            require_disjoint(*tables.values())
        self.warnings += [warning for table in tables.values() for warning in table.warnings]
        return tables

    def _load_code(self, spec: Environment, field: str, both: Tables, loader: Loader) -> dict[str, Any]:
        """Returns the fields of `LoadedEnvironment` that are code."""
        tables, seconds = list(both.values()), self.spec.env.reward_timeout_seconds

        def load(reward: Reward, at: str) -> LoadedReward:
            if reward.url:
                return Service(reward, at, self.spec)
            if reward.model:
                return Model(reward, at, self.base, self.revisions)
            pool = self.pool if reward.builtin else loader.pool
            return Function(reward, at, self.spec, self.files, pool, tables, bool(spec.environment_factory))

        script = spec.atropos and spec.atropos.script
        return {
            "pool": loader.pool,
            "rewards": tuple(
                load(each, f"{field}.rewards[{index}]") for index, each in enumerate(spec.rewards or ())
            ),
            "tools": Tools(spec.tools, f"{field}.tools", self.files, loader.pool, seconds)
            if spec.tools
            else None,
            "agent": loader.agent(tables),
            "factory": loader.factory(tables),
            "program": loader.program(tables),
            "script": find_script(script, f"{field}.atropos.script", self.files) if script else None,
        }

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
        vision = (
            f"{self.model} {self.spec.images} {self.config.to_dict()}"
            if has_vision_tower(self.config)
            else ""
        )
        found = survey(environment, table, self.new_album, vision, self._progress)
        self.warnings += found.warnings
        # With `grpo eval`, the training rows are either not used, or about to get their pass rates.
        if table.dataset.pass_rate and not (self.spec.evaluate_only and table is environment.train):
            self.notes.append(keep_within_range(table, environment.spec.name, self.files))
        if found.images_at:
            self._has_images = True
            self.files.hashes[f"{table.field} (its images)"] = found.images_digest
        if found.tools_at:
            environment.chat.require_calls(f"{found.tools_at} has tools, and so the run")
        if found.mapping:
            environment.refuse_mapping(table, found.mapping)
        return found

    def _lengths(self) -> tuple[int, int, int]:
        """Returns `maxModelLen`, and the `longest_prompt` and `mean_prompt` of the inputs."""
        spec, context = self.spec, getattr(self.config.get_text_config(), "max_position_embeddings", None)
        chosen, field = spec.inference.max_model_len, "spec.sampling.maxTokens"
        needed, budget = spec.sampling.max_tokens + 1, f"maxTokens is {spec.sampling.max_tokens}"
        longest_prompt, means = 0, []
        for loaded in self.environments:
            for table in loaded.tables:
                own = table is loaded.evaluated and spec.evaluation.max_tokens
                found, completion = self._survey(loaded, table), own or spec.sampling.max_tokens
                longest, where = found.longest, found.longest_at
                longest_prompt = max(longest_prompt, longest)
                if table is loaded.train:
                    means.append(found.mean)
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
        for each in spec.environments:
            if each.makes_prompts:
                unseen = UNSEEN_PROGRAM_TOKENS if each.runs_a_program else UNSEEN_PROMPT_TOKENS
                needed = min(max(needed, spec.longest_completion + unseen), context or 2**31)
        return chosen or needed, longest_prompt, min(means, default=0)


def _require_rows_to_evaluate(spec: RunSpec, tables: Iterable[Tables]) -> None:
    held_out = sum(len(each.get("evalDataset", ())) for each in tables)
    if not spec.evaluate_only:
        if held_out > MAX_EVAL_ROWS:
            raise SpecError(
                f"spec.environments: {held_out:,} held-out rows is over the limit of {MAX_EVAL_ROWS:,}"
            )
        if spec.evaluation.keep_best and not held_out:
            raise SpecError("spec.evaluation.keepBest: needs an environment with an evalDataset")
    elif not any(each.datasets for each in spec.environments):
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
        environment.chat.require_turns(environment.shared_schemas or None)
