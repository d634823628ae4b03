"""The client for a stock `vllm serve` that has a teacher, which scores a sample by taking it as a prompt."""

import json
import os
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from grpo.clients.messages import MAX_LOGPROB, Completion
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.http.connection import Connection, Refused, Unreachable
from grpo.plumbing.waiting import PATIENCE_SECONDS
from grpo.spec.algorithm import Teacher

CHECK_SECONDS = 20
_NOT_VLLMS = (AttributeError, LookupError, TypeError, ValueError)


class TeacherServer:
    """A call raises `Unreachable` if another try may help, and another `RunError` if not."""

    def __init__(self, url: str, model: str, token: str) -> None:
        self._connection, self._model = Connection(f"the teacher at {url}", url, token), model
        self._root = urlsplit(url).path.rstrip("/").removesuffix("/v1")

    @classmethod
    def of(cls, teacher: Teacher) -> Self:
        assert teacher.url
        token = os.environ.get(teacher.token_variable, "").strip() if teacher.token_variable else "none"
        if not (token and token.isprintable() and token.isascii()):
            raise RunError(f"the teacher needs a token of one line in the variable {teacher.token_variable}")
        return cls(teacher.url, teacher.name, token)

    def require_fit(self, tokenizer: Any, max_model_len: int) -> None:
        """Raise an error unless the server has the model, with the student's vocabulary and room for its samples."""
        ids = sorted(tokenizer.get_vocab().values())
        try:
            models = {each["id"]: each for each in self._call("GET", "/v1/models")["data"]}
            if self._model not in models:
                raise FatalError(f"{self._connection.name} has {', '.join(models)}, and not {self._model}")
            # An adapter's entry has no limit of its own.
            context = (models.get(models[self._model].get("parent")) or models[self._model])["max_model_len"]
            if context <= max_model_len:  # vLLM adds a token to every prompt.
                raise FatalError(
                    f"{self._connection.name} takes {context} tokens; start it with a --max-model-len of "
                    f"at least {max_model_len + 1}"
                )
            text = self._call("POST", "/detokenize", {"model": self._model, "tokens": ids})["prompt"]
        except _NOT_VLLMS as error:
            raise self._not_vllm(error) from None
        if text != tokenizer.decode(ids):
            raise FatalError(f"{self._connection.name} has another vocabulary than the student")

    def logprobs(
        self, prompt_ids: list[int], completions: Sequence[Completion], pictures: object = None
    ) -> list[list[float]]:
        if any(each.temperature != 1 for each in completions):
            raise FatalError(f"{self._connection.name} can score only samples that had a temperature of 1")
        prompts = [(each.prompt_ids or prompt_ids) + each.token_ids for each in completions]
        body = {"model": self._model, "prompt": prompts, "max_tokens": 1, "prompt_logprobs": 0}
        try:
            choices = self._call("POST", "/v1/completions", body, PATIENCE_SECONDS)["choices"]
            by_index = {each["index"]: each["prompt_logprobs"] for each in choices}
            return [
                _of_written(by_index[index], len(prompts[index]), each)
                for index, each in enumerate(completions)
            ]
        except _NOT_VLLMS as error:
            raise self._not_vllm(error) from None

    def _call(self, method: str, path: str, body: Any = None, seconds: float = CHECK_SECONDS) -> Any:
        try:
            return json.loads(self._connection.call(method, self._root + path, body, timeout=seconds))
        except Refused as error:
            if error.status == 429 or error.status >= 500:
                raise Unreachable(str(error)) from None
            raise FatalError(str(error)) from None

    def _not_vllm(self, error: Exception) -> FatalError:
        return FatalError(f"{self._connection.name} does not answer as vLLM does: {error!r}")


def _of_written(places: list[Any], length: int, completion: Completion) -> list[float]:
    if len(places) != length:
        raise ValueError(f"{len(places)} logprobs for {length} tokens")
    pairs = zip(places[-len(completion.token_ids) :], completion.token_ids, strict=True)
    values = [float(place[str(token)]["logprob"]) for place, token in pairs]
    if not all(value <= MAX_LOGPROB for value in values):
        raise ValueError(f"{max(values):g} is no logprob")
    for start, end in reversed(completion.observed):
        del values[start:end]
    return values
