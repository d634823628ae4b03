"""Serves the inference routes that Atropos scripts use, and passes their requests on to the run's replicas."""

import asyncio
import functools
import logging
import secrets
import time
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request
from pydantic import AliasChoices, ConfigDict, Field

from grpo.atropos.origins import Origins
from grpo.atropos.routes import Answer
from grpo.atropos.wire import Wire
from grpo.chat.chat import Chat
from grpo.clients.messages import Completion, Count, Many
from grpo.clients.replica import Generation
from grpo.clients.replica_pool import ReplicaPool
from grpo.models.pretrained import locate_model
from grpo.models.tokenizer import load_tokenizer
from grpo.plumbing.http.connection import Refused, Unreachable
from grpo.plumbing.settings import Settings
from grpo.plumbing.waiting import in_thread, patience
from grpo.rollout.coordinator import Coordinator

NEUTRAL = {
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
}
"""These options keep their neutral values whatever a script asks for. The trainer could not reproduce other values,
so its probability ratios would be wrong."""

MAX_REQUESTS = 4096

Stop = Annotated[str, Field(min_length=1, max_length=256)]

log = logging.getLogger(__name__)


class Options(Wire):
    model_config = ConfigDict(extra="allow")

    n: int = Field(1, ge=1, le=256)
    max_tokens: int | None = Field(
        None, ge=1, validation_alias=AliasChoices("max_tokens", "max_completion_tokens")
    )
    temperature: float = Field(1.0, ge=0, le=10)
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []


class TokenPrompt(Wire):
    prompt_token_ids: Many[Count]


class GenerateRequest(Options):
    prompt: TokenPrompt | str


class CompletionRequest(Options):
    prompt: Many[Count] | str


class ChatRequest(Options):
    messages: Many[dict[str, Any]] = Field(min_length=1)


class Sampler:
    def __init__(self, settings: Settings, index: int, coordinator: Coordinator) -> None:
        self._settings, self._index, self._coordinator = settings, index, coordinator
        self._pool = ReplicaPool(
            settings.token,
            patience(settings.spec),
            lambda _, call: call(),
            settings.spec.inference.data_parallel,
        )
        self._in_progress, self._warned = 0, set[str]()
        self.origins = Origins()
        self.tokenizer = load_tokenizer(
            locate_model(settings.spec, settings.base, coordinator.ledger.state.revisions)
        )
        self.stop_ids: set[int] = set(self.tokenizer.inner.all_special_ids)

    def decode(self, token_ids: list[int]) -> str:
        return self.tokenizer.decode(token_ids)

    def encode(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, list):
            return prompt
        return self.tokenizer.encode([prompt.encode(errors="replace").decode()], add_special_tokens=True)[0]

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(self.tokenizer, self._settings.spec.environments[self._index], "")

    def render(self, messages: list[dict[str, Any]]) -> list[int]:
        try:
            prompt = self._chat.render(messages)
            return self._chat.encode([prompt._replace(text=prompt.text.encode(errors="replace").decode())])[0]
        except (KeyError, TypeError, ValueError) as error:
            raise HTTPException(422, f"messages: {error}") from None

    async def sample(self, prompt_ids: list[int], options: Options, http: Request) -> list[Completion]:
        """Sample once a step has room for another group, so that nothing is generated only to become too stale."""
        if self._in_progress >= MAX_REQUESTS:
            raise HTTPException(503, f"there are {MAX_REQUESTS} requests in hand already")
        self._in_progress += 1
        try:
            while not await http.is_disconnected():
                if await self._coordinator.until(self._is_open) and (
                    done := await self._try(prompt_ids, options)
                ):
                    for completion in done:
                        self.origins.remember(prompt_ids, completion, self.decode(completion.token_ids))
                    return done
            raise HTTPException(408, "the client has left")
        finally:
            self._in_progress -= 1

    def _is_open(self) -> bool:
        coordinator = self._coordinator
        return bool(
            coordinator.known_inputs
            and coordinator.servable().version
            and coordinator.ledger.vacancies(self._index)
        )

    async def _try(self, prompt_ids: list[int], options: Options) -> list[Completion] | None:
        request, leases = self._request(prompt_ids, options), self._coordinator.servable()
        self._pool.use(leases.replicas, leases.version if self._settings.plan.sync.sends_adapter else None)
        answer = asyncio.wrap_future(in_thread(lambda: self._pool.for_group()(request)))
        while not (await asyncio.wait([answer], timeout=1))[0]:
            if not set(leases.replicas) <= set(self._coordinator.servable().replicas):
                answer.add_done_callback(asyncio.Future.exception)
                # The request may be stuck at a replica that has gone silent, so it is tried again.
                return None
        try:
            return answer.result()
        except (Refused, Unreachable) as error:
            if isinstance(error, Refused) and error.status in (400, 422):
                raise HTTPException(422, str(error)) from None
            await asyncio.sleep(1)
            return None

    def _request(self, prompt_ids: list[int], options: Options) -> Generation:
        inputs, extra = self._coordinator.known_inputs, options.model_extra or {}
        assert inputs
        if extra.get("stream") or extra.get("prompt_logprobs") or extra.get("tools"):
            raise HTTPException(422, "stream, prompt_logprobs and tools are not served")
        if not prompt_ids or max(prompt_ids) >= inputs.vocabulary:
            raise HTTPException(422, f"prompt: must be tokens of the model, which has {inputs.vocabulary}")
        if (room := inputs.max_model_len - len(prompt_ids)) < 1:
            raise HTTPException(
                422, f"prompt: has {len(prompt_ids)} tokens; raise spec.inference.maxModelLen"
            )
        for name in {
            name for name, neutral in NEUTRAL.items() if extra.get(name) not in (None, neutral)
        } - self._warned:
            self._warned.add(name)
            log.warning("an Atropos script asks for %s, which is ignored: it would bias the loss", name)
        max_tokens = min(options.max_tokens or self._settings.spec.sampling.max_tokens, room)
        return Generation(
            prompt_ids, options.n, max_tokens, options.temperature, secrets.randbits(48), options.stops
        )


def add_routes(app: FastAPI, sampler: Sampler, model: str) -> None:
    async def answer(kind: str, prompt_ids: list[int], options: Options, http: Request) -> Answer:
        completions = await sampler.sample(prompt_ids, options, http)
        choices = []
        for index, completion in enumerate(completions):
            text = _before_stop(sampler.decode(completion.token_ids), options)
            content = (
                {"text": text}
                if kind == "text_completion"
                else {"message": {"role": "assistant", "content": text}}
            )
            choices.append({"index": index, "finish_reason": completion.finish_reason, **content})
        read, written = len(prompt_ids), sum(each.written for each in completions)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        head = {"id": secrets.token_hex(12), "object": kind, "created": int(time.time()), "model": model}
        return head | {"choices": choices, "usage": usage}

    @app.post("/generate")
    async def generate(request: GenerateRequest, http: Request) -> Answer:
        prompt_ids = sampler.encode(
            request.prompt if isinstance(request.prompt, str) else request.prompt.prompt_token_ids
        )
        completions = await sampler.sample(prompt_ids, request, http)
        return {
            "logprobs": [
                [
                    [{str(token): value}]
                    for token, value in zip(each.token_ids, each.logprobs or (), strict=True)
                ]
                for each in completions
            ],
            "finish_reasons": [each.finish_reason for each in completions],
            "text": [sampler.decode(each.token_ids) for each in completions],
            "token_ids": [each.token_ids for each in completions],
            "prompt_token_ids": prompt_ids,
        }

    @app.post("/v1/completions")
    async def completions(request: CompletionRequest, http: Request) -> Answer:
        return await answer("text_completion", sampler.encode(request.prompt), request, http)

    @app.post("/v1/chat/completions")
    async def chat_completions(request: ChatRequest, http: Request) -> Answer:
        return await answer("chat.completion", sampler.render(request.messages), request, http)


def _before_stop(text: str, options: Options) -> str:
    for stop in options.stops:
        text = text.partition(stop)[0]
    return text
