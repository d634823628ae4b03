"""Runs frozen models in this process: language models for their logprobs, and reward models."""

from collections.abc import Sequence
from pathlib import Path

import torch
from fastapi import HTTPException
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from grpo.algorithms.episodes import episode_of
from grpo.clients.messages import MIN_LOGPROB, Completion
from grpo.clients.scorer import RewardRequest
from grpo.models.forward.packing import Episode, micro_batches, pack
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained, locate
from grpo.models.ranks import Ranks
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.connection import Refused
from grpo.scorer.batcher import Batcher
from grpo.spec import RunSpec


class LanguageModel:
    def __init__(self, source: Pretrained, device: torch.device, dtype: torch.dtype, max_tokens: int) -> None:
        self._policy = Policy.frozen(source, Ranks(device), dtype)
        self._device, self._max_tokens = device, max_tokens
        # One group is too little work for a GPU. A CPU gains nothing from more, and its results stay repeatable.
        self._batcher = Batcher(self._logprobs, together=device.type == "cuda")

    def logprobs(
        self, prompt_ids: list[int], completions: Sequence[Completion], pictures: dict[str, bytes]
    ) -> list[list[float]]:
        """Many threads may call this at once."""
        return self._batcher(
            [(episode_of(prompt_ids, each, pictures=pictures), each.written) for each in completions]
        )

    def _logprobs(self, samples: list[tuple[Episode, int]]) -> list[list[float]]:
        """Each episode comes with the number of tokens that the model wrote in it."""
        episodes = [episode for episode, _ in samples]
        packs = (
            pack(members, self._device)
            for members in micro_batches(episodes, self._max_tokens, self._policy.packed)
        )
        values = (
            torch.cat([self._policy.frozen_logprobs(batch) for batch in packs]).clamp(min=MIN_LOGPROB).cpu()
        )
        return [own.tolist() for own in values.split([written for _, written in samples])]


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
