"""Makes the group for one task: picks its row, samples it, and scores the samples."""

import dataclasses
import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from grpo.agent import Prompt
from grpo.clients.messages import MAX_REWARD, Completion, Group, Sample, Task
from grpo.clients.replica import Generation
from grpo.clients.scorer import ScorerClient, wanted_for
from grpo.data.conversations import roles_and_texts
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes.classes import instances
from grpo.env.episodes.tree import Episode, Generate
from grpo.env.order import pick_evaluation, pick_training
from grpo.env.playing import Player, in_parallel
from grpo.env.rewards.kinds import Function, LoadedReward
from grpo.env.rewards.scores import Call, Part, Scores, TrainerState, combined
from grpo.env.solved import IsSolved
from grpo.env.user_code.pool import Fault, Process, TimedOut
from grpo.env.workload import Workload
from grpo.plumbing.errors import FatalError
from grpo.plumbing.waiting import in_thread
from grpo.spec import RunSpec
from grpo.spec.mix import BEGINNING, Start
from grpo.spec.plan import plan

RETRY_SECONDS = 0.5
"""The pause before the first retry. It doubles with each further retry."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class PersistentFault(FatalError):
    """A user's reward or agent failed on every try."""


class GroupBuilder:
    """Samples and scores the group for one task."""

    def __init__(
        self,
        spec: RunSpec,
        workload: Workload,
        task: Task,
        generate: Generate,
        start: Start = BEGINNING,
        is_solved: IsSolved | None = None,
        on_timeout: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._on_timeout = on_timeout
        self._spec, self._task = spec, task
        environments, self._training = workload.environments, task.kind == "train"
        if self._training:
            sizes = [len(each.train) if each.train else 0 for each in environments]
            weights = tuple(each.weight for each in spec.environments)
            solved = functools.partial(_is_solved_at, environments, is_solved) if is_solved else None
            pick = pick_training(
                task, spec.seed, spec.training.prompts_per_step, sizes, weights, start, solved
            )
        else:
            pick = pick_evaluation(task, spec.seed, [each.eval_rows for each in environments])
        self.album = workload.new_album()
        self._environment = environments[pick.environment].seeing(self.album)
        table = self._environment.train if self._training else self._environment.evaluated
        assert table
        self._table, self._row = table, table.opened(table[pick.row], self.album)
        self.where = self._row.where
        self.failed: list[dict[str, Any]] = []
        """If a reward failed on the group, this holds a line for each sample, which `grpo score` can replay."""
        sampling, stop = spec.sampling, self._environment.spec.stop or ()
        usual = Generation(
            [], sampling.group_size, sampling.max_tokens, sampling.temperature, pick.seed, stop
        )
        if not self._training:
            own = spec.evaluation
            temperature = usual.temperature if own.temperature is None else own.temperature
            usual = Generation(
                [], own.samples, own.max_tokens or usual.max_tokens, temperature, pick.seed, stop
            )
        elif workload.inputs.routing_bytes:
            usual = dataclasses.replace(usual, routing_from=0)
        self._size = usual.size
        self._generate = generate
        self._player = Player(workload, self._environment, table, self._row, self._with_pictures, usual)

    def pictures_of(self, names: Iterable[str]) -> dict[str, bytes]:
        return {name: self.album.pictures[name].content for name in names}

    def _with_pictures(self, request: Generation) -> list[Completion]:
        if images := request.images:
            for_vllm = plan(self._spec).engine == "vllm"
            request = dataclasses.replace(
                request,
                pictures=self.pictures_of(each.name for each in images),
                collapsed_ids=self.album.collapsed(request.prompt_ids, images) if for_vllm else None,
            )
        return self._generate(request)

    def make_group(self, scorer: ScorerClient) -> Group:
        environment = self._environment
        episodes, scored = self._play()
        call, sequences = self._call(episodes), [each for episode in episodes for each in episode.sequences]
        prompt_ids = sequences[0].prompt_ids or []
        for each in sequences:
            each.prompt_ids = None if each.prompt_ids == prompt_ids else each.prompt_ids
        wanted = wanted_for(self._spec, environment.spec.name) if self._training else {}
        pictures = self.pictures_of(each.name for sequence in sequences for each in sequence.images)
        frozen = (
            in_thread(lambda: scorer.add_logprobs(prompt_ids, sequences, wanted, pictures))
            if wanted
            else None
        )
        others = [each for each in environment.rewards if each not in scored]
        scores = in_parallel(functools.partial(self._score, each, call, episodes, scorer) for each in others)
        scored |= zip(others, scores, strict=True)
        if frozen:
            frozen.result()

        parts = [Part(each.name, each.weight, scored[each]) for each in environment.rewards]
        if name := environment.own_reward:
            parts.insert(0, Part(name, 1, Scores([episode.reward for episode in episodes])))
        whole, prompt = all(own.values for _, _, own in parts), roles_and_texts(call.prompts[0])
        return Group(
            environment=environment.spec.name,
            row=self._row.index,
            prompt=prompt,
            prompt_ids=prompt_ids,
            position=self._task.draw.position if self._task.draw else None,
            samples=[
                self._sample(index, each, prompt, parts if whole else [])
                for index, each in enumerate(episodes)
            ],
            metrics={name: value for _, _, own in parts for name, value in own.metrics.items()},
        )

    def _play(self) -> tuple[list[Episode], dict[LoadedReward, Scores]]:
        """Returns the episodes, and the scores of the rewards that had to be called while they were under way."""
        environment, player = self._environment, self._player
        if program := environment.program:
            retried = functools.partial(
                self._with_retries, program.field, f"the program {program.name}".removesuffix(" program")
            )
            return in_parallel(
                functools.partial(retried, player.program_tries(n)) for n in range(self._size)
            ), {}
        if agent := environment.agent:
            play = functools.partial(environment.pool.run, functools.partial(player.with_agents, agent), True)
            return self._with_retries(agent.field, f"the agent {agent.name}", play), {}
        if factory := environment.factory:
            play = functools.partial(environment.pool.run, self._play_instances, True)
            return self._with_retries(factory.code.field, f"the environment {factory.code.name}", play)
        return player.with_tools(), {}

    def _play_instances(self, process: Process) -> tuple[list[Episode], dict[LoadedReward, Scores]]:
        scored: dict[LoadedReward, Scores] = {}
        with self._player.with_instances(process) as (episodes, keys):
            for each in self._environment.rewards:
                if isinstance(each, Function) and each.takes_instances:
                    try:
                        scored[each] = each.score_in(
                            process, self._call(episodes), functools.partial(instances, keys)
                        )
                    except Fault as fault:
                        fault.args = (f"had the reward {each.name}, which {fault}",)
                        raise
        return episodes, scored

    def _call(self, episodes: list[Episode]) -> Call:
        environment, step = self._environment, self._task.step
        return Call(
            [(environment.program and self._row.prompt) or each.prompt for each in episodes],
            self._row.columns,
            [each.messages for each in episodes],
            [each.token_ids for each in episodes],
            TrainerState(step - 1 if self._training else step, self._spec.training.steps),
            environment.several_turns,
            [(each.turn.reasoning, each.turn.answer) for each in episodes]
            if environment.chat.reads_reasoning
            else None,
        )

    def _score(
        self, reward: LoadedReward, call: Call, episodes: list[Episode], scorer: ScorerClient
    ) -> Scores:
        try:
            return self._with_retries(
                reward.field, f"the reward {reward.name}", lambda: reward.score(call, scorer)
            )
        except PersistentFault as fault:
            self.failed = [self._line(episode, str(fault)) for episode in episodes]
            if self._training or self._spec.env.on_fault == "fail":
                raise
            log.warning("%s; the evaluation goes without that row", fault)
            return Scores()

    def _with_retries(self, field: str, who: str, work: Callable[[], T]) -> T:
        # The only retry helper among our dependencies is urllib3's, which repeats HTTP requests and not functions.
        for retries in itertools.count():
            try:
                return work()
            except Fault as fault:
                message = f"{field}: on {self.where}, {who} {fault}"
                if isinstance(fault, TimedOut):
                    self._on_timeout(message)
            if retries == self._spec.env.reward_retries:
                break
            log.warning("%s; trying again", message)
            time.sleep(RETRY_SECONDS * 2**retries)
        raise PersistentFault(message)

    def _sample(self, index: int, episode: Episode, usual_prompt: Prompt, parts: list[Part]) -> Sample:
        reward, rewards, extra = combined(parts, index)
        if abs(reward or 0) > MAX_REWARD:
            raise PersistentFault(
                f"{self._environment.field}.rewards: on {self.where}, the weighted sum is beyond {MAX_REWARD:g}"
            )
        main, *branches = episode.sequences
        prompt = roles_and_texts(episode.prompt)
        return Sample(
            **dict(main) | {"finish_reason": "length" if episode.truncated else "stop"},
            prompt=None if prompt == usual_prompt else prompt,
            branches=branches,
            text=self._text(episode),
            messages=episode.messages if episode.messages[1:] else None,
            reward=reward,
            rewards=rewards,
            extra=extra,
        )

    def _text(self, episode: Episode) -> str:
        """Returns the sample's text. For an episode of several turns, it includes the replies."""
        if not episode.messages[1:]:
            return episode.turn.text
        return episode.opening + self._environment.chat.decode(episode.sequences[0].token_ids)

    def _line(self, episode: Episode, error: str) -> dict[str, Any]:
        own = self._environment.own_reward
        return {
            "step": self._task.step,
            "group": self._task.slot,
            "environment": self._environment.spec.name,
            "held_out": self._table is self._environment.held_out,
            "row": self._row.index,
            "prompt": roles_and_texts(episode.prompt),
            "completion": self._text(episode),
            **({"messages": episode.messages} if episode.messages[1:] else {}),
            "completion_ids": episode.token_ids,
            "finish_reason": "length" if episode.truncated else "stop",
            "rewards": {own: episode.reward} if own else {},
            "error": error,
        }


def _is_solved_at(
    environments: list[LoadedEnvironment], is_solved: IsSolved, index: int, position: int
) -> bool:
    own = environments[index]
    assert own.train
    return is_solved(own.spec.name, own.train.index_at(position))
