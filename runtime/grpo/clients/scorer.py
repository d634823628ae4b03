"""The client through which env workers and the trainer call the scorer."""

import functools
import json
import logging
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Completion, Group
from grpo.plumbing.connection import Connection, Unreachable
from grpo.plumbing.waiting import PATIENCE_SECONDS, Deadline

log = logging.getLogger(__name__)


class ReferenceRequest(BaseModel):
    prompt_ids: list[int]
    completions: list[Completion]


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

    def reference(self, prompt_ids: list[int], completions: Sequence[Completion]) -> list[list[float]]:
        # The reference is another model than the sampler's, and chooses its own experts.
        bare = [each.model_copy(update={"routing": None, "prompt_routing": None}) for each in completions]
        return self._call("/reference", ReferenceRequest(prompt_ids=prompt_ids, completions=bare))

    def add_missing_references(self, groups: Sequence[Group]) -> None:
        """Fills in the reference logprobs of groups from Atropos, which have not been through an env worker."""
        for group in groups:
            if lacking := [sample for sample in group.samples if sample.reference_logprobs is None]:
                for sample, logprobs in zip(lacking, self.reference(group.prompt_ids, lacking), strict=True):
                    sample.reference_logprobs = logprobs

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
