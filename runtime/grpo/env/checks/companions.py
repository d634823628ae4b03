"""Checks the teachers and the critic against the policy, without their weights, and pins them to their commits."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grpo.clients.teacher import TeacherServer
from grpo.models.pretrained import (
    Pretrained,
    is_classifier,
    locate_critic,
    locate_teacher,
    pinned,
    require_weights,
)
from grpo.models.tokenizer import load_tokenizer, trainable_config
from grpo.models.vision.families import Sight
from grpo.plumbing.errors import FatalError, RunError
from grpo.spec import RunSpec, SpecError

IMAGE_SIZES = ((8, 8), (640, 480), (700, 3000), (8000, 8000))


class CompanionChecks:
    def __init__(self, policy: Pretrained, tokenizer: Any, config: Any, max_model_len: int) -> None:
        """The arguments are the policy's."""
        self._policy = policy
        self._tokenizer, self._config, self._max_model_len = tokenizer, config, max_model_len

    def check(self, spec: RunSpec, base: Path, revisions: dict[str, str]) -> Iterator[str]:
        """Add their commits to `revisions` and yield warnings, or raise `SpecError`."""
        for field, teacher in spec.teachers.items():
            if self._policy.images and (teacher.url or spec.scorer.gpus > 1):
                raise SpecError(
                    f"{field}: must run in the scorer, on one GPU at most, since the run has images"
                )
            if not teacher.url:
                source, config = self._fitting(
                    locate_teacher(teacher, field, base, revisions), teacher.key, revisions
                )
                if is_classifier(config):
                    raise SpecError(f"{source.field}: {source.name} is a reward model, and no language model")
                continue
            try:
                TeacherServer.of(teacher).require_fit(self._tokenizer, self._max_model_len)
            except FatalError as error:
                raise SpecError(f"{field}: {error}") from None
            except RunError as error:  # The server or its key may exist only where the run will be.
                yield f"{field}: {error}; the scorer will check it when the run starts"
        if spec.critic and spec.critic.model and (critic := locate_critic(spec, base, revisions)):
            _, config = self._fitting(critic, spec.critic.key, revisions)
            if is_classifier(config) and config.num_labels != 1:
                raise SpecError(
                    f"{critic.field}: {critic.name} has {config.num_labels} outputs, and a value is one"
                )

    def _fitting(self, source: Pretrained, key: str, revisions: dict[str, str]) -> tuple[Pretrained, Any]:
        """The model will get the policy's token ids, so each of them must mean the same to it."""
        source, at = pinned(source, source.field), f"{source.field}: {source.name}"
        config = trainable_config(source)
        require_weights(source, source.field)
        if source.revision:
            revisions[key] = source.revision
        ours, theirs = self._tokenizer.get_vocab(), load_tokenizer(source).inner.get_vocab()
        if strange := ours.items() ^ theirs.items():
            token = min(strange, key=lambda pair: pair[::-1])[0]
            raise SpecError(
                f"{at} has another vocabulary than spec.model: the token {token!r} is "
                f"{theirs.get(token, 'missing')} in it, and {ours.get(token, 'missing')} in spec.model"
            )
        own, needed = config.get_text_config(), self._config.get_text_config().vocab_size
        if own.vocab_size < needed:
            raise SpecError(
                f"{at} has a vocabulary of {own.vocab_size} ids, and spec.model can sample {needed}"
            )
        if (context := getattr(own, "max_position_embeddings", None)) and context < self._max_model_len:
            raise SpecError(
                f"{at} has a context of {context} tokens, and a sample can have {self._max_model_len}"
            )
        if self._policy.images:
            sights = Sight(self._policy), Sight(dataclasses.replace(source, images=self._policy.images))
            if any(len({each.expansion(*size) for each in sights}) > 1 for size in IMAGE_SIZES):
                raise SpecError(f"{at} gives an image other tokens than spec.model does")
        return source, config
