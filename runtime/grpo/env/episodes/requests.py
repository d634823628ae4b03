"""Answers the requests of one episode of a program, and grows the episode's tree from them."""

import dataclasses
import hashlib
import threading
import time
from typing import Any, NamedTuple

import jsonschema
from referencing import Registry

from grpo.chat.chat import Chat
from grpo.chat.parser import Turn
from grpo.chat.template import call_id
from grpo.clients.messages import Placed
from grpo.clients.replica import Generation
from grpo.data.conversations import Messages
from grpo.env.endpoint.calls import Refusal, Reply, Request
from grpo.env.episodes.tree import Episode, Generate, Node, Tree
from grpo.spec import SpecError

TOO_LONG = "context_length_exceeded"


class _Answered(NamedTuple):
    setting: Any
    """The request's tools and variables, on which the beginning of its tokens depends."""
    history: Messages
    """The request's messages and the answer, as the program has them."""
    episode: Episode


class _Context(NamedTuple):
    prompt_ids: list[int]
    opening: str
    earlier: _Answered | None
    images: list[Placed]


class Requests:
    def __init__(
        self, usual: Generation, generate: Generate, chat: Chat, max_turns: int, max_model_len: int
    ) -> None:
        """`usual` has the run's settings. Its `max_tokens` is for all of the episode's turns together."""
        self._usual, self._chat, self._max_turns, self._max_model_len = usual, chat, max_turns, max_model_len
        self._tree, self._lock = Tree(generate), threading.Lock()
        self._answered: list[_Answered] = []
        self._turns = self._written = self._calls = self._waiting = 0
        self._truncated, self._last_answer = False, time.monotonic()
        self.failure: Exception | None = None
        """An error of the run's own, such as a lost replica. It voids the episode, whatever the program makes of it."""

    def idle_seconds(self) -> float:
        """Returns for how long the program has been by itself. Time in which it waits for the model is not its own."""
        return 0 if self._waiting else time.monotonic() - self._last_answer

    def episode(self) -> Episode | None:
        """Returns what has been played. A request that is still under way is left out."""
        with self._lock:
            if not self._answered:
                return None
            last = self._answered[-1].episode
        return dataclasses.replace(last, tree=self._tree.as_it_is(), truncated=self._truncated)

    def sample(self, request: Request) -> list[Reply]:
        try:
            request = dataclasses.replace(request, messages=self._chat.album.take_in(request.messages))
        except ValueError as error:
            raise Refusal(str(error), "messages") from None
        try:
            chat = self._chat.with_variables(request.variables)
            if request.tools:
                chat.require_calls("a request with tools")
            context = self._context(chat, request)
        except (SpecError, ValueError) as error:
            raise Refusal(str(error)) from None
        return [self._sample_one(chat, request, context) for _ in range(request.count)]

    def _context(self, chat: Chat, request: Request) -> _Context:
        messages = request.messages
        if earlier := self._continued(request):
            so_far, replies = (
                self._tree.tokens_through(earlier.episode.last),
                messages[len(earlier.history) :],
            )
            between = chat.bridge(messages, so_far, replies, request.tools, self._max_model_len - len(so_far))
            before = earlier.episode.last.completion.images
            if between and (images := chat.images_in(replies, between[0], so_far, before)) is not None:
                return _Context(so_far + between[0], between[1], earlier, images)
        elif found := chat.tokens_of(messages, request.tools, request.prefill, self._max_model_len):
            return _Context(*found, None, chat.images_in(messages, found[0]) or [])
        raise self._over(
            f"the messages leave nothing of {self._max_model_len} tokens (spec.inference.maxModelLen)"
        )

    def _continued(self, request: Request) -> _Answered | None:
        """Finds the turn whose conversation the request goes on with, by adding only replies to it."""
        messages, setting = request.messages, (request.tools, request.variables)
        size = max(
            (index + 1 for index, each in enumerate(messages) if each["role"] == "assistant"), default=0
        )
        if not messages[size:] or any(each["role"] == "system" for each in messages[size:]):
            return None
        with self._lock:
            alike = [each for each in self._answered if len(each.history) == size and each.setting == setting]
        fitting = [
            each for each in alike if all(map(_is_echo, reversed(messages[:size]), reversed(each.history)))
        ]
        # Two turns can have the same text. The ids of their calls may tell them apart, or else the newer is meant.
        calls = messages[size - 1].get("tool_calls")
        return max(
            reversed(fitting),
            key=lambda each: (each.history[-1].get("tool_calls") == calls, not each.episode.last.followed),
            default=None,
        )

    def _sample_one(self, chat: Chat, request: Request, context: _Context) -> Reply:
        usual, (prompt_ids, opening, earlier, images) = self._usual, context
        with self._lock:
            room = min(usual.max_tokens - self._written, self._max_model_len - len(prompt_ids))
            max_tokens = min(room, request.max_tokens or room)
            if self._turns == self._max_turns:
                raise self._over(
                    f"the episode has had its {self._max_turns} turns (the environment's maxTurns)"
                )
            if room < 1:
                raise self._over(
                    f"the episode has had its {usual.max_tokens} tokens (spec.sampling.maxTokens)"
                )
            if (request.reasoning_budget or max_tokens) < max_tokens:
                raise Refusal(
                    f"cannot be under the turn's own limit of {max_tokens}", "thinking.budget_tokens"
                )
            self._turns, self._waiting = self._turns + 1, self._waiting + 1
            digest = hashlib.sha256(f"{usual.seed} {self._turns} {request.seed}".encode()).digest()
        stop, seed = [*usual.stop, *request.stop], int.from_bytes(digest[:6])
        try:
            own = dataclasses.replace(
                usual, prompt_ids=prompt_ids, max_tokens=max_tokens, seed=seed, stop=stop, images=images
            )
            node = self._tree.sample(own, earlier.episode.last if earlier else None)
        except Exception as error:
            self.failure = error
            raise Refusal(
                "the model cannot be reached, and the episode will be played again", status=503
            ) from None
        finally:
            with self._lock:
                self._waiting, self._last_answer = self._waiting - 1, time.monotonic()

        turn, stopped_at = _read(chat, request, opening, node)
        written, cut = len(node.completion.token_ids), node.completion.finish_reason == "length"
        with self._lock:
            calls = [each | {"id": call_id(self._calls + index)} for index, each in enumerate(turn.calls)]
            self._calls, self._written = self._calls + len(calls), self._written + written
            self._truncated |= cut and max_tokens == room
            finish: Any = "length" if cut and not stopped_at else "tool_calls" if calls else "stop"
            reply = Reply(turn.reasoning, turn.answer, calls, finish, stopped_at, len(prompt_ids), written)
            episode = Episode(request.messages, self._tree, node, turn, [turn.message], opening)
            if earlier:
                before, replies = earlier.episode, request.messages[len(earlier.history) :]
                episode.prompt, episode.opening = before.prompt, before.opening
                episode.messages = [*before.messages, *replies, turn.message]
            setting, history = (request.tools, request.variables), [*request.messages, reply.message]
            self._answered.append(_Answered(setting, history, episode))
        return reply

    def _over(self, message: str) -> Refusal:
        self._truncated = True
        return Refusal(message, code=TOO_LONG)


def _is_echo(given: dict[str, Any], known: dict[str, Any]) -> bool:
    """Whether a message is one that was seen before. Clients drop the reasoning, and some give calls new ids."""

    def essence(message: dict[str, Any]) -> Any:
        text = message["content"].strip() if message["role"] == "assistant" else message["content"]
        return message["role"], text, [each["function"] for each in message.get("tool_calls", ())]

    reasoning = given.get("reasoning_content", "").strip()
    return essence(given) == essence(known) and reasoning in ("", known.get("reasoning_content", "").strip())


def _read(chat: Chat, request: Request, opening: str, node: Node) -> tuple[Turn, str | None]:
    """Returns the turn up to any stop string, and that string. Calls that an API would never give stay text."""
    text = chat.decode(node.completion.token_ids)
    stopped_at = min((each for each in request.stop if each in text), key=text.find, default=None)
    text = opening + (text.partition(stopped_at)[0] if stopped_at else text)
    tools = {each["function"]["name"]: each["function"] for each in request.tools or ()}
    turn = chat.parser.parse(text, None if request.max_calls == 0 else request.tools)
    if not all(
        each["name"] in tools and _fits(each["arguments"], tools[each["name"]]) for each in turn.calls
    ):
        turn = chat.parser.parse(text)
    return dataclasses.replace(turn, calls=turn.calls[: request.max_calls]), stopped_at


def _fits(arguments: dict[str, Any], tool: dict[str, Any]) -> bool:
    if not tool.get("strict"):
        return True
    # The empty registry keeps it from fetching any remote `$ref`.
    return bool(
        jsonschema.Draft202012Validator(tool.get("parameters") or {}, registry=Registry()).is_valid(arguments)
    )
