"""The client through which env workers and the trainer call the scorer."""

import functools
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Completion
from grpo.clients.packed import Bytes
from grpo.plumbing.http.connection import Connection, Unreachable
from grpo.plumbing.waiting import PATIENCE_SECONDS, Deadline, in_thread
from grpo.spec import RunSpec
from grpo.spec.plan import plan

log = logging.getLogger(__name__)


REFERENCE = "reference"

Wanted = dict[str, str]
"""For each field of a completion that the scorer fills in, this has the model that does it."""


def wanted_for(spec: RunSpec, environment: str) -> Wanted:
    wanted = {"reference_logprobs": REFERENCE} if plan(spec).reference == "scorer" else {}
    return wanted | ({"teacher_logprobs": teacher.key} if (teacher := spec.teacher_of(environment)) else {})


class LogprobsRequest(BaseModel):
    model: str = REFERENCE
    """A teacher is named by its key."""
    prompt_ids: list[int]
    completions: list[Completion]
    pictures: dict[str, Bytes] = {}


class RewardRequest(BaseModel):
    model: str
    label: str | None
    texts: list[str]
    conversations: list[list[dict[str, Any]]] | None
    """The same samples as messages. They replace `texts` if they are given and the model has a chat template."""


class ScorerClient:
    """Every call waits while the scorer starts or restarts."""

    def __init__(self, token: str, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._connect = functools.lru_cache(1)(lambda url: Connection("the scorer", url, token))

    def add_logprobs(
        self,
        prompt_ids: list[int],
        completions: Sequence[Completion],
        wanted: Wanted,
        pictures: Mapping[str, bytes] = {},
    ) -> None:
        """Fills in the frozen models' logprobs that the completions lack. The models work side by side."""

        def add(field: str, model: str) -> None:
            if lacking := [each for each in completions if getattr(each, field) is None]:
                # A frozen model is another model than the sampler's, and chooses its own experts.
                bare = [each.model_copy(update={"routing": None, "prompt_routing": None}) for each in lacking]
                request = LogprobsRequest(
                    model=model, prompt_ids=prompt_ids, completions=bare, pictures=dict(pictures)
                )
                for each, logprobs in zip(lacking, self._call("/reference", request), strict=True):
                    setattr(each, field, logprobs)

        for started in [in_thread(functools.partial(add, *each)) for each in wanted.items()]:
            started.result()

    def reward(self, request: RewardRequest) -> list[float]:
        return self._call("/reward", request)

    def _call(self, path: str, body: BaseModel) -> list[Any]:
        # urllib3's `Retry` does not fit: a restarted scorer can have a new address, so each try reads the roster.
        deadline = Deadline("the scorer")
        while True:
            if url := self._heartbeat.roster.scorer:
                call = functools.partial(
                    self._connect(url).call, "POST", path, body, timeout=PATIENCE_SECONDS
                )
                try:
                    return list(json.loads(self._heartbeat.call_while_alive(url, call)))
                except Unreachable as error:
                    log.warning("%s; trying again", error)
            deadline.check(pause=1)
