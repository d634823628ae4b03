"""Plays an episode in which the run takes the turns, and tools or an agent answer them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from grpo.agent import Prompt
from grpo.chat.chat import Chat
from grpo.chat.parser import Tools as Schemas
from grpo.clients.messages import Completion
from grpo.clients.replica import Generation
from grpo.data.conversations import Messages
from grpo.env.episodes.agents import Agent
from grpo.env.episodes.tree import Episode, Generate, Tree
from grpo.env.user_code.pool import Fault


class Responder(Protocol):
    def __call__(self, episode: Episode, may_go_on: bool) -> Messages:
        """Returns the replies to the model's latest turn. An empty list ends the episode."""


def tool_responder(use: Callable[[str, dict[str, Any]], str]) -> Responder:
    def reply(episode: Episode, may_go_on: bool) -> Messages:
        calls = episode.turn.calls if may_go_on else []
        return [
            {"role": "tool", "name": each["name"], "content": use(each["name"], each["arguments"])}
            for each in calls
        ]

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
    """The request that sampled the first turn."""
    generate: Generate
    chat: Chat
    prompt: Prompt
    opening: str
    tools: Schemas | None
    max_turns: int
    group_size: int

    def begin(self, first: Completion) -> Episode:
        tree, turn = Tree(self.generate), self.chat.read(self.opening, first.token_ids, self.tools)
        node, cut = tree.start(self.request.prompt_ids, first), first.finish_reason == "length"
        return Episode(self.prompt, tree, node, turn, [turn.message], self.opening, cut)

    def play(self, index: int, first: Completion, responder: Responder) -> Episode:
        episode, request = self.begin(first), self.request
        for turn in range(1, self.max_turns + 1):
            may_go_on = turn < self.max_turns and not episode.truncated
            if not (replies := responder(episode, may_go_on)) or not may_go_on:
                break
            so_far, room = episode.tree.tokens_through(episode.last), request.max_tokens - episode.last.end
            try:
                replies = self.chat.album.take_in(replies)
                between = self.chat.bridge(self.prompt, so_far, replies, self.tools, room)
                earlier = episode.last.completion.images
                images = self.chat.images_in(replies, between[0], so_far, earlier) if between else None
            except ValueError as error:
                raise Fault(f"gave a reply that cannot be used: {error}") from None
            if between is None or images is None:
                episode.truncated = True
                break
            (bridge, opening), seed = between, request.seed + turn * self.group_size + index
            more = dataclasses.replace(
                request,
                prompt_ids=so_far + bridge,
                size=1,
                max_tokens=room - len(bridge),
                seed=seed,
                images=images,
            )
            episode.last = episode.tree.sample(more, episode.last)
            episode.truncated = episode.last.completion.finish_reason == "length"
            episode.turn = self.chat.read(opening, episode.last.completion.token_ids, self.tools)
            episode.messages += [*replies, episode.turn.message]
        return episode
