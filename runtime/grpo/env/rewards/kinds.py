"""The three kinds of reward: a function, a service and a model. Each raises `Fault` when it misbehaves."""

import json
import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import urllib3
from pydantic_core import to_json

from grpo.clients.scorer import RewardRequest
from grpo.data.files import Files
from grpo.data.rows import key_named
from grpo.data.table import Table
from grpo.env.rewards.scores import ARGUMENTS, PARTS, Call, Scores, numbers, score
from grpo.env.user_code.code import Code, Signature
from grpo.env.user_code.lookup import examine, find_code, require_columns
from grpo.env.user_code.pool import Fault, Process, ProcessPool, TimedOut
from grpo.models.pretrained import is_classifier, locate, pinned, read_config, require_weights
from grpo.plumbing.http.connection import Refused
from grpo.plumbing.waiting import in_thread
from grpo.spec import RunSpec, SpecError
from grpo.spec.environment import Reward

MAX_ANSWER_BYTES = 2**20


class Classifiers(Protocol):
    def reward(self, request: RewardRequest) -> list[float]: ...


class LoadedReward(ABC):
    reads_answers = False
    """Whether the reward needs the reasoning and the answer as separate arguments."""
    takes_instances = False
    """Whether the reward gets the instances of an environment class, and so runs in their process."""

    def __init__(self, reward: Reward, field: str) -> None:
        self.field, self.name, self.weight = field, reward.label, reward.weight
        self.builtin, self._input = reward.builtin, reward.input

    @abstractmethod
    def score(self, call: Call, scorer: Classifiers | None) -> Scores: ...

    def _wants_messages(self, call: Call) -> bool:
        if self._input == "auto":
            return call.several_turns or not isinstance(call.prompts[0], str)
        return self._input == "messages"


class Function(LoadedReward):
    def __init__(
        self,
        reward: Reward,
        field: str,
        spec: RunSpec,
        files: Files,
        pool: ProcessPool,
        tables: Sequence[Table],
        has_instances: bool = False,
    ) -> None:
        super().__init__(reward, f"{field}.{'builtin' if reward.builtin else 'function'}")
        if reward.builtin:
            defaults = {"maxTokens": spec.sampling.max_tokens} if reward.builtin == "length" else {}
            args = json.dumps(defaults | (reward.args or {}), default=str)
            self._code, self._input = (
                Code(f"{field}.args", reward.builtin, "grpo.env.rewards.builtin", (), args),
                "text",
            )
        else:
            self._code = find_code(reward.function or "", self.field, files, pool, reward.args)
            if self._input == "auto" and str(self._code.module).partition(".")[0] == "trl":
                self._input = "messages"
        self._pool, self._seconds = pool, spec.env.reward_timeout_seconds
        self._signature: Signature = examine(self._code, pool)
        self.reads_answers = not set(PARTS).isdisjoint(self._signature.names)
        wants_them = "environments" in self._signature.names or self._signature.takes_any
        self.takes_instances = has_instances and wants_them and not reward.builtin
        given = (*ARGUMENTS, "environments") if has_instances else ARGUMENTS
        self.tests_field = _tests_field(reward) if reward.builtin == "code" else None
        for table in tables:
            require_columns(self._code, self._signature.required, given, table.columns, table.field)
            if self.tests_field and not key_named(self.tests_field, table.columns):
                raise SpecError(
                    f"{field}.args.testsField: {table.name} has no column {self.tests_field!r}; "
                    f"it has {', '.join(table.columns):.400}"
                )

    def score(self, call: Call, scorer: Classifiers | None) -> Scores:
        return self._score(self._code, call, self._seconds)

    def score_in(self, process: Process, call: Call, more: Callable[[], dict[str, Any]]) -> Scores:
        """`more` is called in that process, and gives further arguments."""
        process.prepare(self._code.warm)
        scores: Scores = process.call(
            self._seconds, score, self._code, call, self._wants_messages(call), more
        )
        return scores

    def try_out(self, call: Call, seconds: float) -> None:
        """Scores a group that is only made up, so a failure raises `Fault` without printing a traceback."""
        self._score(self._code.quietly(), call, min(seconds, self._seconds))

    def _score(self, code: Code, call: Call, seconds: float) -> Scores:
        scores: Scores = code.run(
            self._pool, self._signature.is_async, seconds, score, call, self._wants_messages(call)
        )
        return scores


class Service(LoadedReward):
    def __init__(self, reward: Reward, field: str, spec: RunSpec) -> None:
        super().__init__(reward, f"{field}.url")
        self._url, self._seconds = reward.url or "", spec.env.reward_timeout_seconds
        self._token_variable = _only_argument(reward, field, "tokenVariable")
        self._pool = urllib3.PoolManager(maxsize=256, retries=False, timeout=self._seconds)

    def score(self, call: Call, scorer: Classifiers | None) -> Scores:
        body = call.arguments(self._wants_messages(call)) | {"trainer_state": call.state}
        try:
            # The pool's timeout applies to each read, so a slow trickle of bytes could otherwise go on forever.
            answer = in_thread(lambda: self._post(to_json(body, fallback=str, inf_nan_mode="null"))).result(
                self._seconds
            )
        except (TimeoutError, urllib3.exceptions.ReadTimeoutError):
            raise TimedOut(self._seconds) from None
        except urllib3.exceptions.HTTPError as error:
            raise Fault(f"did not answer: {error}") from None
        return Scores(
            numbers(answer.get("rewards", answer) if isinstance(answer, dict) else answer, len(call.replies))
        )

    def _post(self, body: bytes) -> Any:
        headers = {"Content-Type": "application/json"}
        if self._token_variable:
            if not (token := os.environ.get(self._token_variable, "").strip()).isprintable() or not token:
                raise Fault(f"needs a token of one line in the variable {self._token_variable}")
            headers["Authorization"] = f"Bearer {token}"
        response = self._pool.request("POST", self._url, body=body, headers=headers, preload_content=False)
        if len(data := response.read(MAX_ANSWER_BYTES + 1)) > MAX_ANSWER_BYTES:
            response.close()
            raise Fault(f"answered with more than {MAX_ANSWER_BYTES:,} bytes")
        try:
            if response.status == 200:
                return json.loads(data)
        except (RecursionError, ValueError):
            raise Fault(f"answered with {data[:200]!r}, which is not JSON") from None
        raise Fault(f"answered with {response.status}: {data[:200].decode(errors='replace')}")


class Model(LoadedReward):
    def __init__(self, reward: Reward, field: str, base: Path, revisions: dict[str, str]) -> None:
        super().__init__(reward, f"{field}.model")
        self.model, self._label = reward.model or "", _only_argument(reward, field, "label")
        source = pinned(locate(self.model, self.field, base, revisions.get(self.model)), self.field)
        config = read_config(source, self.field)
        require_weights(source, self.field)
        if source.revision:
            revisions[self.model] = source.revision
        if not is_classifier(config):
            raise SpecError(f"{self.field}: {self.model} is not a sequence classifier")
        if (self._label or config.num_labels > 1) and self._label not in config.label2id:
            raise SpecError(f"{field}.args.label: must be one of {', '.join(config.label2id)}")

    def score(self, call: Call, scorer: Classifiers | None) -> Scores:
        assert scorer
        texts, chats = call.arguments(as_messages=False), call.arguments(as_messages=True)
        request = RewardRequest(
            model=self.model,
            label=self._label,
            texts=list(map(operator.add, texts["prompts"], texts["completions"])),
            conversations=None
            if self._input == "text"
            else list(map(operator.add, chats["prompts"], call.replies)),
        )
        try:
            return Scores(numbers(scorer.reward(request), len(call.replies)))
        except Refused as error:
            raise Fault(f"failed: {error}") from None


def _tests_field(reward: Reward) -> str:
    return str((reward.args or {}).get("testsField", "tests"))


def _only_argument(reward: Reward, field: str, name: str) -> str | None:
    if unknown := set(reward.args or ()) - {name}:
        raise SpecError(f"{field}.args.{min(unknown)}: unknown; this reward takes only {name}")
    return str(reward.args[name]) if reward.args else None
