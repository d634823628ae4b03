"""Plays the episodes of one group, in the way that its environment asks for."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from grpo.agent import Prompt
from grpo.clients.replica import Generation
from grpo.data.rows import Row
from grpo.data.table import Table
from grpo.env.endpoint.calls import Session
from grpo.env.environment import LoadedEnvironment
from grpo.env.episodes.agents import Agent
from grpo.env.episodes.classes import Instance
from grpo.env.episodes.programs import Clock, Command, call_function
from grpo.env.episodes.requests import Requests
from grpo.env.episodes.tree import Episode, Generate
from grpo.env.episodes.turns import Conversation, Responder, agent_responder, tool_responder
from grpo.env.user_code.code import Code
from grpo.env.user_code.pool import Fault, Process, ProcessLost
from grpo.env.workload import Workload
from grpo.plumbing.waiting import in_thread

T = TypeVar("T")


@dataclasses.dataclass
class Player:
    workload: Workload
    environment: LoadedEnvironment
    table: Table
    row: Row
    generate: Generate
    usual: Generation
    """The group's size, seed and settings, without a prompt."""

    def with_tools(self) -> list[Episode]:
        """This also plays an environment that has none, whose episodes are single turns."""
        tools, size = self.environment.tools, self.usual.size
        return self._play([self.row.prompt] * size, [tool_responder(tools.use)] * size if tools else [])

    def with_agents(self, code: Code, process: Process) -> list[Episode]:
        agents = [Agent(code, process, self._seconds) for _ in range(self.usual.size)]
        arguments = self.row.columns | {"prompt": self.row.prompt, "seed": self.usual.seed}
        try:
            first, *others = in_parallel(functools.partial(agent.reset, arguments) for agent in agents)
            if any(other != first for other in others):
                raise Fault(
                    "gave a group's episodes different prompts; draw them from the `seed` that reset gets"
                )
            return self._play([first or self.row.prompt] * len(agents), list(map(agent_responder, agents)))
        finally:
            # A failure to close does not spoil the episodes, and the log has its traceback.
            with contextlib.suppress(Fault):
                in_parallel(agent.close for agent in agents)

    @contextlib.contextmanager
    def with_instances(self, process: Process) -> Iterator[tuple[list[Episode], list[str]]]:
        """Yields the episodes and the keys of their instances, which stay as they are until the block ends."""
        factory, row, ended_well = self.environment.factory, self.row, False
        assert factory
        instances = [Instance(factory.code, process, self._seconds) for _ in range(self.usual.size)]
        try:
            resets = (
                functools.partial(each.reset, row.prompt, row.columns, self.usual.seed) for each in instances
            )
            responders = [tool_responder(functools.partial(self._use, each)) for each in instances]
            episodes = self._play(in_parallel(resets), responders)
            rewards = in_parallel(each.reward for each in instances if factory.described.has_reward)
            for episode, reward in zip(episodes, rewards, strict=False):
                episode.reward = reward
            yield episodes, [each.key for each in instances]
            ended_well = True
        finally:
            for each in instances:
                each.release(reusable=ended_well)

    def program_tries(self, index: int) -> Callable[[], Episode]:
        """Returns a function that runs the program for one sample. Each call of it samples with another seed."""
        program, seeds = self.environment.program, itertools.count(self.usual.seed + index, self.usual.size)
        assert program
        start = program.start

        def in_process(process: Process) -> Episode:
            assert isinstance(start, Code)
            process.prepare(start.warm)

            def launch(row: dict[str, Any], base_url: str, api_key: str, clock: Clock) -> Any:
                arguments = row | {"base_url": base_url, "api_key": api_key}
                return process.call(clock.seconds, call_function, start, arguments, idle=clock.idle)

            return self._run_program(launch, next(seeds))

        def once() -> Episode:
            with program.slots:
                if isinstance(start, Command):
                    return self._run_program(start.run, next(seeds))
                episode: Episode = self.environment.pool.run(in_process, shared=True)
                return episode

        return once

    @property
    def _seconds(self) -> float:
        return self.workload.spec.env.reward_timeout_seconds

    def _run_program(
        self, launch: Callable[[dict[str, Any], str, str, Clock], float | None], seed: int
    ) -> Episode:
        environment, endpoint = self.environment, self.workload.endpoint
        usual, longest = (
            dataclasses.replace(self.usual, size=1, seed=seed),
            self.workload.inputs.max_model_len,
        )
        requests = Requests(usual, self.generate, environment.chat, environment.spec.max_turns, longest)
        row = {"seed": self.usual.seed} | self.row.columns | {"prompt": self.row.prompt}
        try:
            with endpoint.key_for(Session(requests.sample)) as key:
                reward = launch(row, endpoint.url, key, Clock(self._seconds, requests.idle_seconds))
        finally:
            if requests.failure:
                raise requests.failure from None
        if not (episode := requests.episode()):
            raise Fault(
                "never had an answer from the model; it must use the address and the key that it is given"
            )
        return dataclasses.replace(episode, reward=reward)

    def _use(self, instance: Instance, name: str, arguments: dict[str, Any]) -> str:
        factory, tools = self.environment.factory, self.environment.tools
        if factory and any(each["function"]["name"] == name for each in factory.described.schemas):
            return instance.use(name, arguments)
        return tools.use(name, arguments) if tools else f"error: there is no tool {name}"

    def _play(self, prompts: list[Prompt], responders: list[Responder]) -> list[Episode]:
        if all(each == prompts[0] for each in prompts):
            shared = self._conversation(prompts[0], self.usual)
            begun = [(shared, first) for first in self.generate(shared.request)]
        else:
            own = [
                self._conversation(
                    each, dataclasses.replace(self.usual, size=1, seed=self.usual.seed + index)
                )
                for index, each in enumerate(prompts)
            ]
            firsts = in_parallel(functools.partial(self.generate, each.request) for each in own)
            begun = [(each, first) for each, [first] in zip(own, firsts, strict=True)]
        if not responders:
            return [conversation.begin(first) for conversation, first in begun]
        return in_parallel(
            functools.partial(conversation.play, index, first, responders[index])
            for index, (conversation, first) in enumerate(begun)
        )

    def _conversation(self, prompt: Prompt, usual: Generation) -> Conversation:
        environment, chat = self.environment, self.environment.chat
        try:
            prompt = chat.album.take_in(prompt)
            [prompt_ids] = chat.encode([rendered := environment.render(self.table, self.row, prompt)])
            usual = dataclasses.replace(usual, images=chat.images_in(prompt, prompt_ids) or ())
        except ValueError as error:
            raise Fault(f"gave a prompt that cannot be used: {error}") from None
        if len(prompt_ids) + usual.max_tokens > self.workload.inputs.max_model_len:
            raise Fault(f"gave a prompt of {len(prompt_ids)} tokens; raise spec.inference.maxModelLen")
        request, tools = dataclasses.replace(usual, prompt_ids=prompt_ids), environment.schemas(self.row)
        opening, max_turns = chat.opening(rendered), environment.spec.max_turns
        return Conversation(request, self.generate, chat, prompt, opening, tools, max_turns, self.usual.size)


def in_parallel(calls: Iterable[Callable[[], T]]) -> list[T]:
    """Runs the calls in threads. If several fail, `ProcessLost` is raised last, since another may have caused it."""
    futures = [in_thread(call) for call in calls]
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, ProcessLost))
    return [future.result() for future in futures]
