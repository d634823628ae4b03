"""Makes the group for one task: picks its row, samples it, and scores the samples."""

import contextlib
import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from grpo.agent import Prompt
from grpo.clients.messages import MAX_REWARD, Group, Sample, Task
from grpo.clients.replica import Generation
from grpo.clients.scorer import ScorerClient
from grpo.data.conversations import roles_and_texts
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes.agents import Agent
from grpo.env.episodes.turns import (
    Conversation,
    Episode,
    Generate,
    Responder,
    agent_responder,
    tool_responder,
)
from grpo.env.order import pick_evaluation, pick_training
from grpo.env.rewards.kinds import LoadedReward
from grpo.env.rewards.scores import Call, Part, Scores, TrainerState, combined
from grpo.env.solved import IsSolved
from grpo.env.user_code.code import Code
from grpo.env.user_code.sandbox import Fault, Process, ProcessLost, TimedOut
from grpo.env.workload import Workload
from grpo.plumbing.errors import FatalError
from grpo.plumbing.waiting import in_thread
from grpo.spec import RunSpec
from grpo.spec.mix import BEGINNING, Start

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
        self._spec, self._workload, self._task, self._generate = spec, workload, task, generate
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
        self._environment = environments[pick.environment]
        table = self._environment.train if self._training else self._environment.evaluated
        assert table
        self._table, self._row = table, table[pick.row]
        self._seed, self.where = pick.seed, self._row.where
        self.failed: list[dict[str, Any]] = []
        """If a reward failed on the group, this holds a line for each sample, which `grpo score` can replay."""
        self._size = spec.sampling.group_size if self._training else spec.evaluation.samples

    def make_group(self, scorer: ScorerClient, with_reference: bool) -> Group:
        environment, task = self._environment, self._task
        if agent := environment.agent:
            play = functools.partial(
                self._workload.sandbox.run, functools.partial(self._with_agents, agent), True
            )
            prompt, prompt_ids, episodes = self._with_retries(agent.field, f"the agent {agent.name}", play)
        else:
            tools = [tool_responder(environment.tools)] * self._size if environment.tools else []
            prompt, (prompt_ids, episodes) = self._row.prompt, self._play(self._row.prompt, tools)

        completions = [episode.completion for episode in episodes]
        call = Call(
            prompt,
            self._row.columns,
            [episode.messages for episode in episodes],
            [completion.token_ids for completion in completions],
            TrainerState(task.step - 1 if self._training else task.step, self._spec.training.steps),
            environment.several_turns,
            [(each.turn.reasoning, each.turn.answer) for each in episodes]
            if environment.chat.reads_reasoning
            else None,
        )
        reference = (
            in_thread(lambda: scorer.reference(prompt_ids, completions))
            if with_reference and self._training
            else None
        )
        scores = _in_parallel(
            functools.partial(self._score, reward, call, episodes, scorer) for reward in environment.rewards
        )
        for completion, logprobs in zip(completions, reference.result() if reference else (), strict=False):
            completion.reference_logprobs = logprobs

        parts = [
            Part(reward.name, reward.weight, own)
            for reward, own in zip(environment.rewards, scores, strict=True)
        ]
        if agent:
            parts.insert(0, Part(agent.name, 1, Scores([episode.reward for episode in episodes])))
        whole = all(own.values for _, _, own in parts)
        return Group(
            environment=environment.spec.name,
            row=self._row.index,
            prompt=roles_and_texts(prompt),
            prompt_ids=prompt_ids,
            samples=[
                self._sample(index, episode, parts if whole else []) for index, episode in enumerate(episodes)
            ],
            metrics={name: value for own in scores for name, value in own.metrics.items()},
        )

    def _play(self, prompt: Prompt, responders: list[Responder]) -> tuple[list[int], list[Episode]]:
        spec, workload, environment = self._spec, self._workload, self._environment
        own, chat = environment.spec, environment.chat
        max_tokens, temperature = spec.sampling.max_tokens, spec.sampling.temperature
        if not self._training:
            max_tokens = spec.evaluation.max_tokens or max_tokens
            temperature = temperature if spec.evaluation.temperature is None else spec.evaluation.temperature
        try:
            [prompt_ids] = chat.encode([rendered := environment.render(self._table, self._row, prompt)])
        except ValueError as error:
            raise Fault(f"gave a prompt that cannot be used: {error}") from None
        if len(prompt_ids) + max_tokens > workload.inputs.max_model_len:
            raise Fault(f"gave a prompt of {len(prompt_ids)} tokens; raise spec.inference.maxModelLen")
        routing_from = 0 if self._training and workload.inputs.routing_bytes else None
        request = Generation(
            prompt_ids, self._size, max_tokens, temperature, self._seed, own.stop or (), routing_from
        )
        conversation = Conversation(
            request,
            self._generate,
            chat,
            prompt,
            chat.opening(rendered),
            environment.schemas(self._row),
            own.max_turns,
        )
        firsts = self._generate(request)
        if not responders:
            return prompt_ids, list(map(conversation.begin, firsts))
        plays = (
            functools.partial(conversation.play, index, first, responders[index])
            for index, first in enumerate(firsts)
        )
        return prompt_ids, _in_parallel(plays)

    def _with_agents(self, code: Code, process: Process) -> tuple[Prompt, list[int], list[Episode]]:
        agents = [Agent(code, process, self._spec.env.reward_timeout_seconds) for _ in range(self._size)]
        arguments = self._row.columns | {"prompt": self._row.prompt, "seed": self._seed}
        try:
            first, *others = _in_parallel(functools.partial(agent.reset, arguments) for agent in agents)
            if any(other != first for other in others):
                raise Fault(
                    "gave a group's episodes different prompts; draw them from the `seed` that reset gets"
                )
            prompt = first or self._row.prompt
            return prompt, *self._play(prompt, list(map(agent_responder, agents)))
        finally:
            # A failure to close does not spoil the episodes, and the log has its traceback.
            with contextlib.suppress(Fault):
                _in_parallel(agent.close for agent in agents)

    def _score(
        self, reward: LoadedReward, call: Call, episodes: list[Episode], scorer: ScorerClient
    ) -> Scores:
        try:
            return self._with_retries(
                reward.field, f"the reward {reward.name}", lambda: reward.score(call, scorer)
            )
        except PersistentFault as fault:
            self.failed = [self._line(call, episode, str(fault)) for episode in episodes]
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

    def _sample(self, index: int, episode: Episode, parts: list[Part]) -> Sample:
        reward, rewards, extra = combined(parts, index)
        if abs(reward or 0) > MAX_REWARD:
            raise PersistentFault(
                f"{self._environment.field}.rewards: on {self.where}, the weighted sum is beyond {MAX_REWARD:g}"
            )
        fields: dict[str, Any] = dict(episode.completion)
        messages = episode.messages if episode.messages[1:] else None
        return Sample(
            **fields, text=self._text(episode), messages=messages, reward=reward, rewards=rewards, extra=extra
        )

    def _text(self, episode: Episode) -> str:
        """Returns the sample's text. For an episode of several turns, it includes the replies."""
        if not episode.messages[1:]:
            return episode.turn.text
        return episode.opening + self._environment.chat.decode(episode.completion.token_ids)

    def _line(self, call: Call, episode: Episode, error: str) -> dict[str, Any]:
        agent = self._environment.agent
        return {
            "step": self._task.step,
            "group": self._task.slot,
            "environment": self._environment.spec.name,
            "held_out": self._table is self._environment.held_out,
            "row": self._row.index,
            "prompt": roles_and_texts(call.prompt),
            "completion": self._text(episode),
            **({"messages": episode.messages} if episode.messages[1:] else {}),
            "completion_ids": list(episode.completion.token_ids),
            "finish_reason": episode.completion.finish_reason,
            "rewards": {agent.name: episode.reward} if agent else {},
            "error": error,
        }


def _is_solved_at(
    environments: list[LoadedEnvironment], is_solved: IsSolved, index: int, position: int
) -> bool:
    own = environments[index]
    assert own.train
    return is_solved(own.spec.name, own.train.index_at(position))


def _in_parallel(calls: Iterable[Callable[[], T]]) -> list[T]:
    """Runs the calls in threads. If several fail, `ProcessLost` is raised last, since another may have caused it."""
    futures = [in_thread(call) for call in calls]
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, ProcessLost))
    return [future.result() for future in futures]
