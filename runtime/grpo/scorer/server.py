"""Serves the frozen models. Each model takes one request at a time, and different models work side by side."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from fastapi import FastAPI, HTTPException
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from grpo.algorithms.episodes import episode_of
from grpo.clients.heartbeat import Heartbeat
from grpo.clients.rollout import RolloutClient
from grpo.clients.scorer import ReferenceRequest, RewardRequest
from grpo.models.packing import micro_batches, pack
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained, locate, locate_model
from grpo.models.ranks import Ranks
from grpo.plumbing.connection import Refused
from grpo.plumbing.errors import FatalError
from grpo.plumbing.serving import TokenGuard, new_app, serve_in_background
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import idleness
from grpo.spec import RunSpec
from grpo.spec.plan import Role

log = logging.getLogger(__name__)


class Reference:
    def __init__(self, source: Pretrained, device: torch.device, dtype: torch.dtype, max_tokens: int) -> None:
        self._policy = Policy.frozen(source, Ranks(device), dtype)
        self._device, self._max_tokens = device, max_tokens

    def logprobs(self, request: ReferenceRequest) -> list[list[float]]:
        episodes = [episode_of(request.prompt_ids, completion) for completion in request.completions]
        packs = (
            pack(members, self._device)
            for members in micro_batches(episodes, self._max_tokens, self._policy.packed)
        )
        values = torch.cat([self._policy.frozen_logprobs(batch) for batch in packs]).cpu()
        return [
            own.tolist() for own in values.split([completion.written for completion in request.completions])
        ]


class Classifier:
    def __init__(self, source: Pretrained, device: torch.device, dtype: torch.dtype) -> None:
        self._model, loading = AutoModelForSequenceClassification.from_pretrained(
            source.name, revision=source.revision, dtype=dtype, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise FatalError(
                f"the reward model {source.name} is no classifier: it lacks {min(loading['missing_keys'])}"
            )
        self._model.to(device)
        self._tokenizer = AutoTokenizer.from_pretrained(
            source.name, revision=source.revision, padding_side="right"
        )

    @torch.inference_mode()
    def score(self, request: RewardRequest) -> list[float]:
        config, tokenizer = self._model.config, self._tokenizer
        templated = bool(request.conversations and tokenizer.chat_template)
        texts = (
            tokenizer.apply_chat_template(request.conversations, tokenize=False)
            if templated
            else request.texts
        )
        rows = tokenizer(texts, add_special_tokens=not templated, verbose=False)["input_ids"]
        limit = min(getattr(config, "max_position_embeddings", 2**31), tokenizer.model_max_length)
        if (longest := max(map(len, rows))) > limit:
            raise HTTPException(422, f"a sample has {longest} tokens, and {request.model} takes {limit}")
        # A classifier finds each row's last token by the padding, so rows are batched only if the model and the
        # tokenizer agree on the padding token.
        pads = config.pad_token_id is not None and config.pad_token_id == tokenizer.pad_token_id
        batches = [tokenizer.pad({"input_ids": rows})] if pads else [{"input_ids": [row]} for row in rows]
        logits = [
            self._model(
                **{name: torch.tensor(each, device=self._model.device) for name, each in batch.items()}
            ).logits
            for batch in batches
        ]
        return torch.cat(logits)[:, config.label2id[request.label] if request.label else 0].tolist()


class LocalScorer:
    """Runs the reward models in this process, on the CPU, for `grpo score`."""

    def __init__(self, spec: RunSpec, base: Path, revisions: dict[str, str]) -> None:
        self._classifiers = classifiers_of(spec, base, revisions, torch.device("cpu"), torch.float32)

    def reward(self, request: RewardRequest) -> list[float]:
        try:
            return self._classifiers[request.model].score(request)
        except HTTPException as error:
            raise Refused(error.detail, error.status_code) from None


def classifiers_of(
    spec: RunSpec, base: Path, revisions: dict[str, str], device: torch.device, dtype: torch.dtype
) -> dict[str, Classifier]:
    return {
        name: Classifier(locate(name, "a reward's model", base, revisions.get(name)), device, dtype)
        for name in spec.reward_models
    }


def create_app(reference: Reference | None, classifiers: dict[str, Classifier], token: str) -> FastAPI:
    app = new_app("Scorer")
    app.add_middleware(TokenGuard, token=token)
    threads = {name: ThreadPoolExecutor(1) for name in (None, *classifiers)}

    @app.post("/reference")
    async def logprobs(request: ReferenceRequest) -> list[list[float]]:
        assert reference
        with idleness.working():
            return await asyncio.wrap_future(threads[None].submit(reference.logprobs, request))

    @app.post("/reward")
    async def reward(request: RewardRequest) -> list[float]:
        with idleness.working():
            return await asyncio.wrap_future(
                threads[request.model].submit(classifiers[request.model].score, request)
            )

    return app


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    spec, layout, revisions = settings.spec, settings.plan, rollout.wait_for_inputs(settings.spec).revisions
    device, dtype = torch.device("cuda" if layout.trainer_gpus else "cpu"), getattr(torch, layout.dtype)
    reference = None
    if layout.reference == "scorer":
        tokens = spec.training.tokens_at_once(on_gpu=layout.trainer_gpus > 0)
        reference = Reference(locate_model(spec, settings.base, revisions), device, dtype, tokens)
    classifiers = classifiers_of(spec, settings.base, revisions, device, dtype)
    listener = settings.listen(Role.SCORER)
    serve_in_background(create_app(reference, classifiers, settings.token), listener)
    heartbeat.announce(url := settings.url(listener.getsockname()[1]))
    log.info("serving at %s", url)
    threading.Event().wait()
