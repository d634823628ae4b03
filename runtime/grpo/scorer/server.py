"""Serves the frozen models. Each computes one thing at a time, and all work side by side."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from fastapi import FastAPI, HTTPException

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Inputs
from grpo.clients.rollout import RolloutClient
from grpo.clients.scorer import REFERENCE, LogprobsRequest, RewardRequest
from grpo.clients.teacher import TeacherServer
from grpo.models.pretrained import as_in_run, locate_model, locate_policy, locate_teacher
from grpo.models.tokenizer import load_tokenizer
from grpo.plumbing.child_server import ChildServer
from grpo.plumbing.errors import FatalError, RunError
from grpo.plumbing.http.connection import Unreachable
from grpo.plumbing.http.serving import TokenGuard, new_app, serve_in_background
from grpo.plumbing.settings import Settings
from grpo.plumbing.telemetry import idleness
from grpo.plumbing.waiting import Deadline
from grpo.scorer import served
from grpo.scorer.models import Classifier, LanguageModel, classifiers_of
from grpo.spec.algorithm import Teacher
from grpo.spec.plan import Role

GROUPS_AT_ONCE = 64
"""A language model gets this many groups at once, so that it can batch them."""

log = logging.getLogger(__name__)


def create_app(
    models: Mapping[str, LanguageModel | TeacherServer], classifiers: dict[str, Classifier], token: str
) -> FastAPI:
    app = new_app("Scorer")
    app.add_middleware(TokenGuard, token=token)
    threads = {
        each: ThreadPoolExecutor(1 if isinstance(each, Classifier) else GROUPS_AT_ONCE)
        for each in (*models.values(), *classifiers.values())
    }

    @app.post("/reference")
    async def logprobs(request: LogprobsRequest) -> list[list[float]]:
        model = models[request.model]
        try:
            with idleness.working():
                return await asyncio.wrap_future(
                    threads[model].submit(
                        model.logprobs, request.prompt_ids, request.completions, request.pictures
                    )
                )
        except RunError as error:  # The caller tries again after a 503.
            raise HTTPException(503 if isinstance(error, Unreachable) else 422, str(error)) from None

    @app.post("/reward")
    async def reward(request: RewardRequest) -> list[float]:
        model = classifiers[request.model]
        with idleness.working():
            return await asyncio.wrap_future(threads[model].submit(model.score, request))

    return app


def main(settings: Settings, rollout: RolloutClient, heartbeat: Heartbeat) -> None:
    spec, layout, inputs = settings.spec, settings.plan, rollout.wait_for_inputs(settings.spec)
    device, dtype = torch.device("cuda" if layout.trainer_gpus else "cpu"), getattr(torch, layout.dtype)
    tokens = spec.training.tokens_at_once(on_gpu=layout.trainer_gpus > 0)
    models: dict[str, LanguageModel | TeacherServer] = {}
    if layout.reference == "scorer":
        models[REFERENCE] = LanguageModel(locate_policy(spec, settings.base, inputs), device, dtype, tokens)
    classifiers = classifiers_of(spec, settings.base, inputs.revisions, device, dtype)
    sources = {}
    for field, teacher in spec.teachers.items() if spec.trains else ():
        if teacher.url:
            models[teacher.key] = _checked_server(teacher, field, settings, inputs)
        else:
            source = locate_teacher(teacher, field, settings.base, inputs.revisions)
            sources[teacher.key] = as_in_run(source, spec, inputs)
    children: list[ChildServer] = []
    share = served.share_of_gpus(len(sources)) if sources and spec.scorer.gpus > 1 else None
    for key, source in sources.items():
        if share:
            child, models[key] = served.start(
                source, spec.scorer.gpus, layout.dtype, inputs.max_model_len, share, settings.token
            )
            children.append(child)
        else:
            models[key] = LanguageModel(source, device, dtype, tokens)
    listener = settings.listen(Role.SCORER)
    serve_in_background(create_app(models, classifiers, settings.token), listener)
    heartbeat.announce(url := settings.url(listener.getsockname()[1]))
    log.info("serving at %s", url)
    while not (gone := [each for each in children if each.poll() is not None]):
        time.sleep(1)
    raise served.ended(gone[0])


def _checked_server(teacher: Teacher, field: str, settings: Settings, inputs: Inputs) -> TeacherServer:
    tokenizer = load_tokenizer(locate_model(settings.spec, settings.base, inputs.revisions)).inner
    deadline = Deadline(f"the teacher at {teacher.url}")
    while True:
        try:
            (server := TeacherServer.of(teacher)).require_fit(tokenizer, inputs.max_model_len)
            return server
        except Unreachable as error:
            log.warning("%s; trying again", error)
        except RunError as error:
            raise FatalError(f"{field}: {error}") from None
        deadline.check(pause=5)
