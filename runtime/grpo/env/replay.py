"""Scores completions that are given as text, as a run would score them if the model had written them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, StrictInt, ValidationError

from grpo.chat.parser import Turn
from grpo.data.conversations import Messages, as_prompt, roles_and_texts
from grpo.data.formats.json_files import json_rows
from grpo.data.sources import reading
from grpo.data.table import Table
from grpo.env.environment import LoadedEnvironment
from grpo.env.rewards.kinds import Classifiers
from grpo.env.rewards.scores import Call, Part, Scores, TrainerState, combined
from grpo.env.user_code.pool import Fault
from grpo.env.workload import Workload
from grpo.images import marks
from grpo.spec import SpecError

MAX_GROUP = 1024


class CompletionLine(BaseModel):
    """A line of `samples.jsonl` or `failed_groups.jsonl`, or one that has only `row` and `completion`."""

    row: StrictInt = Field(ge=0)
    completion: str
    environment: str | None = None
    held_out: bool = False
    step: int = 0
    group: int | None = None
    prompt: str | Messages | None = None
    messages: Messages | None = Field(None, min_length=1)
    """The turns and the replies of an episode that has several."""
    completion_ids: list[int] | None = None
    finish_reason: Literal["stop", "length"] = "stop"
    rewards: dict[str, float | None] = {}


class Scored(NamedTuple):
    place: str
    written: CompletionLine
    reward: float | None
    rewards: dict[str, float | None]
    answer: str | None
    errors: list[str]


def read_written(file: Path) -> Iterator[tuple[str, CompletionLine]]:
    with reading(str(file)), file.open(encoding="utf-8-sig") as lines:
        for place, values, _ in json_rows(lines, str(file)):
            yield parse_written(f"{file} {place}", values)


def parse_written(place: str, values: object) -> tuple[str, CompletionLine]:
    try:
        return place, CompletionLine.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise SpecError(": ".join([place, *map(str, first["loc"][:1]), first["msg"]])) from None


def replay(
    workload: Workload, lines: Iterable[tuple[str, CompletionLine]], scorer: Classifiers | None
) -> Iterator[Scored]:
    """Scores the lines. Consecutive lines of the same step, group and row are scored in one call, as a group."""

    def key(line: tuple[str, CompletionLine]) -> Any:
        return line[1].model_dump(include={"environment", "held_out", "step", "group", "row"})

    for _, members in itertools.groupby(lines, key):
        while group := list(itertools.islice(members, MAX_GROUP)):
            yield from _score(workload, [place for place, _ in group], [each for _, each in group], scorer)


def call_of(
    workload: Workload, environment: LoadedEnvironment, table: Table, group: list[CompletionLine]
) -> Call:
    first, chat, tokenizer = group[0], environment.chat, workload.tokenizer
    row = table.opened(table.row(first.row), workload.new_album())
    own = environment.spec.makes_prompts and not (environment.program and row.prompt)
    prompts = [as_prompt(each.prompt) if own and each.prompt else row.prompt for each in group]
    # The images that an agent or a program gave are not at hand, and they do not change how a turn opens.
    text = marks.changed(prompts[0] or "?", lambda each: marks.NAMED.sub("?", each))
    opening, tools = chat.opening(environment.render(table, row, text)), environment.schemas(row)

    def last_turn(written: CompletionLine) -> Turn:
        if written.messages:
            return chat.parser.parse(
                [each["content"] for each in written.messages if each["role"] == "assistant"][-1], tools
            )
        has_opening = written.completion.startswith(opening.strip())
        return chat.parser.parse(written.completion if has_opening else opening + written.completion, tools)

    def token_ids(written: CompletionLine) -> list[int]:
        [own] = tokenizer.encode([written.completion.removeprefix(opening)], add_special_tokens=False)
        return own + sorted(tokenizer.end_ids)[: written.finish_reason == "stop"]

    turns = list(map(last_turn, group))
    return Call(
        prompts,
        row.columns,
        [each.messages or [turn.message] for each, turn in zip(group, turns, strict=True)],
        [each.completion_ids or token_ids(each) for each in group],
        TrainerState(first.step if first.held_out else max(first.step - 1, 0), workload.spec.training.steps),
        environment.several_turns,
        [(turn.reasoning, turn.answer) for turn in turns] if chat.reads_reasoning else None,
    )


def _score(
    workload: Workload, places: list[str], group: list[CompletionLine], scorer: Classifiers | None
) -> Iterator[Scored]:
    environment, table = _source(workload, places[0], group[0])
    try:
        call = call_of(workload, environment, table, group)
    except (LookupError, TypeError, ValueError) as error:
        raise SpecError(f"{places[0]}: its prompt or its messages cannot be used: {error}") from None
    parts, errors = [], []
    # An episode cannot be played again, so the rewards that need it are taken from the line.
    if name := environment.own_reward:
        parts.append(Part(name, 1, Scores([each.rewards.get(name) for each in group])))
    for each in environment.rewards:
        if each.takes_instances:
            parts.append(
                Part(each.name, each.weight, Scores([line.rewards.get(each.name) for line in group]))
            )
            continue
        try:
            scores = each.score(call, scorer)
        except Fault as fault:
            scores = Scores([None] * len(group))
            errors.append(f"{each.field}: on {table.row(group[0].row).where}, the reward {each.name} {fault}")
        parts.append(Part(each.name, each.weight, scores))
    for index, (place, written) in enumerate(zip(places, group, strict=True)):
        reward, rewards, _ = combined(parts, index)
        yield Scored(
            place,
            written,
            None if errors else reward,
            rewards,
            call.parts[index][1] if call.parts else None,
            errors,
        )


def _source(workload: Workload, place: str, line: CompletionLine) -> tuple[LoadedEnvironment, Table]:
    known = {each.spec.name: each for each in workload.environments if each.train}
    name = line.environment or (next(iter(known)) if len(known) == 1 else None)
    if name not in known:
        raise SpecError(
            f"{place}: environment: must be one with a dataset: {', '.join(known) or 'there is none'}"
        )
    environment = known[name]
    if not (table := environment.held_out if line.held_out else environment.train):
        raise SpecError(f"{place}: is of a held-out row, and {environment.field} has no evalDataset")
    if line.row >= table.count:
        raise SpecError(
            f"{place}: row: is {line.row}, and the rows of {table.name} go from 0 to {table.count - 1}"
        )
    row = table.opened(table.row(line.row), workload.new_album())
    if row.mapping:
        environment.refuse_mapping(table, row.mapping)
    if row.tools:
        environment.chat.require_calls(f"{row.where} has tools, and so the run")
    if (
        line.prompt
        and not environment.spec.makes_prompts
        and roles_and_texts(line.prompt) != roles_and_texts(row.prompt)
    ):
        advice = "" if line.held_out else "; for an evaluation's samples, pass --held-out"
        raise SpecError(f"{place}: prompt: is not that of {row.where}{advice}")
    return environment, table
