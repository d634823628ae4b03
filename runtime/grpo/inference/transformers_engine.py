"""Implements the routes of vLLM that a run uses with transformers, for machines without a GPU."""

import asyncio
import io
import itertools
import os
import queue
import socket
import sys
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Annotated, Any, NamedTuple, NoReturn

import numpy as np
import torch
from fastapi import Body, FastAPI, HTTPException
from pydantic import BaseModel
from transformers import AutoTokenizer

from grpo.clients.messages import Inputs, Placed
from grpo.clients.replica import ALIVE, GENERATE, Choice, Choices, Generation, Logprob, Logprobs, Span
from grpo.images.pictures import embedded
from grpo.inference.extension import WorkerExtension
from grpo.inference.gate import Gate
from grpo.inference.sampler import SampledSequence, can_use_cache, sample
from grpo.inference.server import Server
from grpo.models import text_model
from grpo.models.experts import replayed
from grpo.models.forward.routing import Routers
from grpo.models.pretrained import Pretrained
from grpo.models.vision.tower import Tower
from grpo.plumbing.http.serving import new_app, serve_in_background
from grpo.plumbing.settings import BACKLOG, Settings, bind, read_settings
from grpo.plumbing.telemetry import identify
from grpo.spec import RunSpec
from grpo.spec.plan import Role
from grpo.spec.training import Images
from grpo.sync import lora, proof
from grpo.sync.gloo import GlooReceiver

MAX_BATCH_TOKENS = 2**16
"""The most prompt and completion tokens in one batch, which bounds the key-value cache."""

GATHER_SECONDS = 0.03
"""The requests of a step arrive one by one, and a batch waits this long for the next."""


NO_ADAPTER: dict[str, torch.Tensor] = {}


class SamplingParams(BaseModel):
    n: int
    max_tokens: int
    temperature: float
    seed: int
    stop: list[str] = []
    routed_experts_prompt_start: int = 0


class ImagePart(BaseModel):
    url: str
    placed: Placed


class Job(NamedTuple):
    request: Generation
    adapter: dict[str, torch.Tensor]
    result: Future[Choices]


class Engine(WorkerExtension, GlooReceiver):
    def __init__(self, source: Pretrained, dtype: str, on_gpu: bool, spec: RunSpec | None = None) -> None:
        # cuDNN's attention is off, because it builds a plan for each new shape, and the shape changes with every
        # token.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._model = text_model.load(source, dtype)
        self._model.to("cuda" if on_gpu else "cpu").requires_grad_(False)
        self._tower = Tower(self._model, source) if source.images else None
        self._cached = bool(self._tower) or can_use_cache(self._model)
        experts = spec and replayed(spec, self._model.config)
        self._routers = Routers(self._model, experts) if experts else None
        self._tokenizer = tokenizer = AutoTokenizer.from_pretrained(source.name, revision=source.revision)
        configured = self._model.generation_config.eos_token_id
        self._stop_ids = {
            tokenizer.eos_token_id,
            *(configured if isinstance(configured, list) else [configured]),
        }
        self._waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        # This lock is held for a whole batch, so that a sync never happens in the middle of one.
        self._batch_lock = threading.Condition()
        self._paused = False
        self.version = "initial"
        self.adapters: dict[str, dict[str, torch.Tensor]] = {}

    def get_model(self) -> torch.nn.Module:
        model: torch.nn.Module = self._model
        return model

    def reload_weights(self, weights_iterator: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, tensor in weights_iterator:
            self._model.get_parameter(name).copy_(tensor)

    def grpo_adapter_fingerprints(self, wholes: dict[str, proof.Shape]) -> proof.Fingerprints:
        return proof.fingerprints(next(reversed(self.adapters.values())))

    def pause(self) -> None:
        self._paused = True
        with self._batch_lock:
            pass

    def resume(self) -> None:
        with self._batch_lock:
            self._paused = False
            self._batch_lock.notify()

    def submit(self, request: Generation, adapter: str | None) -> Future[Choices]:
        future: Future[Choices] = Future()
        future.set_running_or_notify_cancel()
        self._waiting.put(Job(request, self.adapters[adapter] if adapter else NO_ADAPTER, future))
        return future

    def run(self) -> NoReturn:
        while True:
            batch = self._next_batch()
            with self._batch_lock:
                self._batch_lock.wait_for(lambda: not self._paused)
                for _, jobs in itertools.groupby(batch, lambda job: id(job.adapter)):
                    self._answer(list(jobs))

    def _answer(self, jobs: list[Job]) -> None:
        with lora.applied(self._model, jobs[0].adapter):
            groups = sample(
                self._model,
                [job.request for job in jobs],
                self._stop_ids,
                self._tokenizer.decode,
                self._cached,
                self._routers,
                self._tower,
            )
        for job, sequences in zip(jobs, groups, strict=True):
            job.result.set_result(Choices(choices=[self._choice(*each) for each in enumerate(sequences)]))

    def _next_batch(self) -> list[Job]:
        batch = [self._waiting.get()]
        while (
            sum(each.size * (len(each.prompt_ids) + each.max_tokens) for each, _, _ in batch)
            < MAX_BATCH_TOKENS
        ):
            try:
                batch.append(self._waiting.get(timeout=GATHER_SECONDS))
            except queue.Empty:
                break
        return batch

    def _choice(self, index: int, sequence: SampledSequence) -> Choice:
        file = io.BytesIO()
        if self._routers:
            routing = torch.cat(sequence.routing)[sequence.request.routing_from :]
            np.save(file, routing.numpy().astype(self._routers.experts.dtype))
        return Choice(
            index=index,
            token_ids=sequence.token_ids,
            logprobs=Logprobs(content=[Logprob(logprob=each) for each in sequence.logprobs]),
            finish_reason="stop" if sequence.stopped else "length",
            weight_versions=[Span(version=self.version)],
            routed_experts=file.getvalue() or None,
        )


def create_app(engine: Engine) -> FastAPI:
    app = new_app("Transformers engine")
    app.add_middleware(Gate)
    app.get(ALIVE)(lambda: None)
    app.post("/pause")(engine.pause)
    app.post("/resume")(engine.resume)

    @app.post(GENERATE)
    async def generate(
        token_ids: list[int],
        sampling_params: SamplingParams,
        model: Annotated[str | None, Body()] = None,
        content_parts: Annotated[Sequence[ImagePart], Body()] = (),
    ) -> Choices:
        if model and model not in engine.adapters:
            raise HTTPException(404, f"there is no adapter {model}")
        given = sampling_params
        request = Generation(
            token_ids,
            given.n,
            given.max_tokens,
            given.temperature,
            given.seed,
            given.stop,
            given.routed_experts_prompt_start,
            [each.placed for each in content_parts],
            {each.placed.name: embedded(each.url) or b"" for each in content_parts},
        )
        return await asyncio.wrap_future(engine.submit(request, model))

    @app.post("/v1/load_lora_adapter")
    def load_adapter(lora_name: Annotated[str, Body()], lora_path: Annotated[str, Body()]) -> None:
        engine.adapters[lora_name] = lora.read(lora_path, next(engine.get_model().parameters()).device)

    @app.post("/v1/unload_lora_adapter")
    async def unload_adapter(lora_name: Annotated[str, Body(embed=True)]) -> None:
        del engine.adapters[lora_name]

    @app.post("/update_weight_version")
    async def update_weight_version(new_version: Annotated[str, Body(embed=True)]) -> None:
        engine.version = new_version

    @app.post("/collective_rpc")
    def collective_rpc(method: Annotated[str, Body()], kwargs: dict[str, Any]) -> dict[str, list[Any]]:
        if not method.startswith("grpo_") or not hasattr(engine, method):
            raise HTTPException(404, f"there is no method {method}")
        try:
            return {"results": [getattr(engine, method)(**kwargs)]}
        except Exception as error:
            raise HTTPException(500, f"{type(error).__name__}: {error}") from error

    return app


def start(
    settings: Settings, model: Pretrained, inputs: Inputs, address: socket.socket, version: str | None
) -> Server:
    """Start the engine as a process of its own, which `weightSync.restart` needs."""
    host, port = address.getsockname()[:2]
    arguments = [
        model.name,
        model.revision or "",
        host,
        str(port),
        version or "",
        "images" * bool(model.images),
    ]
    return Server([sys.executable, "-P", "-m", __name__, *arguments], dict(os.environ))


def _serve(name: str, revision: str, host: str, port: str, version: str, images: str) -> NoReturn:
    settings = read_settings()
    identify(settings.run.metadata.name, Role.INFERENCE)
    source = Pretrained(name, revision or None, images=settings.spec.images or Images() if images else None)
    engine = Engine(source, settings.plan.dtype, settings.plan.trainer_gpus > 0, settings.spec)
    if version:
        engine.grpo_reload(version)
    listener = bind(host, int(port))
    listener.listen(BACKLOG)
    serve_in_background(create_app(engine), listener)
    engine.run()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
