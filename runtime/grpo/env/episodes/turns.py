"""Carries one sample through several turns. Its tokens only ever grow; none is decoded and encoded again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from grpo.agent import Prompt
from grpo.chat.chat import Chat
from grpo.chat.parser import Tools as Schemas
from grpo.chat.parser import Turn
from grpo.clients.messages import Completion
from grpo.clients.replica import Generation
from grpo.data.conversations import Messages
from grpo.env.episodes.agents import Agent
from grpo.env.episodes.tools import Tools
from grpo.env.user_code.sandbox import Fault

Generate = Callable[[Generation], list[Completion]]


@dataclass
class Episode:
    completion: Completion
    messages: Messages
    turn: Turn
    """The model's latest turn."""
    opening: str
    reward: float | None = None
    """The sum of the rewards that an agent gave, or None without an agent."""


class Responder(Protocol):
    def __call__(self, episode: Episode, may_go_on: bool) -> Messages:
        """Returns the replies to the model's latest turn. An empty list ends the episode."""


def tool_responder(tools: Tools) -> Responder:
    def reply(episode: Episode, may_go_on: bool) -> Messages:
        return tools.answer(episode.turn.calls) if may_go_on else []

    return reply


def agent_responder(agent: Agent) -> Responder:
    def reply(episode: Episode, may_go_on: bool) -> Messages:
        step = agent.step(episode.turn.text)
        episode.reward = (episode.reward or 0) + step.reward
        return [] if step.observation is None else [{"role": "user", "content": step.observation}]

    return reply


@dataclass(frozen=True)
class Conversation:
    request: Generation
    """The request that sampled the group's first turn."""
    generate: Generate
    chat: Chat
    prompt: Prompt
    opening: str
    """The tag with which the prompt has opened the first turn's reasoning, if it has."""
    tools: Schemas | None
    max_turns: int

    def begin(self, first: Completion) -> Episode:
        turn = self.chat.read(self.opening, first.token_ids, self.tools)
        return Episode(first, [turn.message], turn, self.opening)

    def play(self, index: int, first: Completion, responder: Responder) -> Episode:
        episode, request = self.begin(first), self.request
        for turn in range(1, self.max_turns + 1):
            so_far = episode.completion
            may_go_on = turn < self.max_turns and so_far.finish_reason == "stop"
            if not (replies := responder(episode, may_go_on)) or not may_go_on:
                break
            room = request.max_tokens - len(so_far.token_ids)
            try:
                between = self.chat.bridge(self.prompt, so_far.token_ids, replies, self.tools, room)
            except ValueError as error:
                raise Fault(f"gave a reply that cannot be used: {error}") from None
            if between is None:
                so_far.finish_reason = "length"
                break
            bridge, opening = between
            room -= len(bridge)
            prompt_ids, seed = (
                request.prompt_ids + so_far.token_ids + bridge,
                request.seed + turn * request.size + index,
            )
            # The earlier turns keep the routing with which they were sampled.
            routing_from = None if request.routing_from is None else len(prompt_ids) - len(bridge) - 1
            [more] = self.generate(
                Generation(prompt_ids, 1, room, request.temperature, seed, request.stop, routing_from)
            )
            episode.completion = _joined(so_far, bridge, more)
            episode.turn = self.chat.read(opening, more.token_ids, self.tools)
            episode.messages += [*replies, episode.turn.message]
        return episode


def _joined(so_far: Completion, bridge: list[int], more: Completion) -> Completion:
    start = len(so_far.token_ids)
    return Completion(
        token_ids=so_far.token_ids + bridge + more.token_ids,
        observed=[*so_far.observed, (start, start + len(bridge))],
        logprobs=[*(so_far.logprobs or ()), *(more.logprobs or ())],
        temperature=more.temperature,
        finish_reason=more.finish_reason,
        oldest=min(so_far.oldest, more.oldest),
        newest=max(so_far.newest, more.newest),
        routing=so_far.routing and so_far.routing + (more.prompt_routing or b"") + (more.routing or b""),
        prompt_routing=so_far.prompt_routing,
    )
