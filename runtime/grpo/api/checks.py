"""Tries a run's data and rewards without its weights."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from grpo.api.answers import Score, Validation
from grpo.api.display import row_progress, tell
from grpo.env.environment import LoadedEnvironment
from grpo.env.replay import CompletionLine, parse_written, read_written, replay
from grpo.env.rewards.kinds import Classifiers
from grpo.env.trial import agents_prompt, check_answers, check_tests, try_rewards
from grpo.env.workload import Workload
from grpo.models.trained.fitting import check_fit
from grpo.models.trained.kinds import START_FROM, find_trained
from grpo.spec import GRPORun, RunSpec, SpecError
from grpo.spec.plan import plan

_REPEATED = re.compile(r"(<[^<>]+>)\1+")


def validate(resource: GRPORun, base: Path, show: int, gpu_memory: float | None) -> Validation:
    from grpo.api.sizing import show_memory  # It imports the operator's manifests, which a run does not need.

    with checked(resource.spec, base, {}) as workload:
        with row_progress() as progress:
            wrong_answers = list(check_answers(workload, progress))
        _warn(workload, wrong_answers)
        for environment in workload.environments:
            _describe(workload, environment, show)
    show_memory(resource.spec, workload, gpu_memory)
    tell(f"{resource.metadata.name} is valid; maxModelLen is {workload.inputs.max_model_len}")
    return Validation(
        {each.spec.name: len(each.train) for each in workload.environments if each.train},
        {each.spec.name: len(each.held_out) for each in workload.environments if each.held_out},
        workload.inputs.max_model_len,
        workload.warnings,
    )


def score(
    spec: RunSpec,
    base: Path,
    completions: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    held_out: bool,
    on_score: Callable[[Score], None],
) -> list[Score]:
    # Every line is read once before any reward is called, so that a bad one is found at once.
    lines: Iterable[tuple[str, CompletionLine]]
    if isinstance(completions, str | os.PathLike):
        if not sum(1 for _ in read_written(Path(completions))):
            raise SpecError(f"{completions}: has no lines")
        lines = read_written(Path(completions))
    else:
        lines = [parse_written(f"completions[{index}]", each) for index, each in enumerate(completions)]
    if held_out:
        lines = ((place, each.model_copy(update={"held_out": True})) for place, each in lines)
    scores = []
    with _loaded(spec, base, {}, for_training=False) as workload:
        for each in replay(workload, lines, _classifiers(workload, base)):
            scores.append(
                Score(each.place, each.written.row, each.reward, each.rewards, each.answer, each.errors)
            )
            on_score(scores[-1])
    return scores


@contextlib.contextmanager
def checked(spec: RunSpec, base: Path, revisions: dict[str, str], starts: bool = True) -> Iterator[Workload]:
    """Makes the checks that come before any run, and prints their warnings. A resumed run needs no `startFrom`."""
    plan(spec)
    name = spec.training.start_from if starts else None
    trained = find_trained(name, START_FROM, base) if name else None
    with _loaded(spec, base, revisions) as workload:
        for line in (*workload.notes, *(f"warning: {each}" for each in workload.warnings)):
            tell(line)
        if trained:
            lora = None if spec.evaluate_only else spec.training.lora
            _warn(workload, check_fit(trained, workload.model, workload.config, lora))
        with row_progress() as progress:
            check_tests(workload, progress)
        _warn(workload, try_rewards(workload))
        yield workload


@contextlib.contextmanager
def _loaded(
    spec: RunSpec, base: Path, revisions: dict[str, str], for_training: bool = True
) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as scratch:
        with row_progress() as progress:
            workload = Workload(spec, base, Path(scratch), revisions, progress, for_training)
        with contextlib.closing(workload.pool):
            yield workload


def _warn(workload: Workload, warnings: Iterable[str]) -> None:
    for warning in warnings:
        workload.warnings.append(warning)
        tell(f"warning: {warning}")


def _describe(workload: Workload, environment: LoadedEnvironment, show: int) -> None:
    if not (table := environment.train):
        return tell(f"{environment.spec.name}: its groups come from Atropos")
    rewards = ", ".join(filter(None, [environment.own_reward, *(each.name for each in environment.rewards)]))
    taught = f"; teacher: {own.name}" if (own := workload.spec.teacher_of(environment.spec.name)) else ""
    rows = f"{len(table)} rows, {environment.eval_rows} held out"
    tell(f"{environment.spec.name}: {rows}; rewards: {rewards or 'none'}{taught}")
    # A prompt from an agent is in no file, so one is shown even without `--show`.
    resets = environment.agent or environment.factory
    for position in range(min(max(show, bool(resets)), len(table))):
        row = table.opened(table[position], album := workload.new_album())
        instead, warning = agents_prompt(workload, environment, row) if resets else (None, None)
        _warn(workload, filter(None, [warning]))
        if not (instead or (show and row.prompt)):
            continue
        try:
            prompt = environment.seeing(album).render(table, row, instead and album.take_in(instead))
        except ValueError as error:
            at = f"{environment.field}.{'agent' if environment.agent else 'environmentFactory'}"
            raise SpecError(f"{at}: its prompt for {row.where} cannot be used: {error}") from None
        origin = f"{row.where}, from the agent's reset" if instead else row.where
        answer = f"\n--- solution: {row.columns['solution']!r}" if "solution" in row.columns else ""
        text = _REPEATED.sub(_counted, prompt.text) if album.pictures else prompt.text
        tell(f"--- {origin}, {len(environment.chat.encode([prompt])[0])} tokens\n{text}{answer}")
        for each in album.pictures.values():
            [ids] = workload.tokenizer.encode([album.sight.expansion(each.width, each.height).tokens], False)
            tell(f"--- image: {each.width} by {each.height} pixels, {len(ids)} tokens")


def _counted(found: re.Match[str]) -> str:
    return f"[{len(found[0]) // len(found[1])} x {found[1]}]"


def _classifiers(workload: Workload, base: Path) -> Classifiers | None:
    if not workload.spec.reward_models:
        return None
    try:
        from grpo.scorer.models import LocalScorer
    except ImportError as error:
        raise SpecError(f"a reward's model needs the `trainer` extra: {error}") from None
    return LocalScorer(workload.spec, base, workload.revisions)
