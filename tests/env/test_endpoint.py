"""The APIs, through their real clients. The model's turns are written by the tests, in Qwen3's format."""

import asyncio
import contextlib
import json
import threading

import agents
import anthropic
import openai
import pytest
import scripted_model
import urllib3
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from grpo.chat.chat import Chat
from grpo.chat.tokenizer import Tokenizer
from grpo.clients.messages import Completion, Version
from grpo.clients.replica import Generation
from grpo.env.endpoint.calls import Session
from grpo.env.endpoint.server import MAX_BODY_BYTES, Endpoint
from grpo.env.episodes.requests import Requests
from grpo.spec.environment import Environment

END = "<|im_end|>"
CALL = '<think>\nAdd them.\n</think>\n\n<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'
FINAL = "<think>\nDone.\n</think>\n\nIt is 5."
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "integer"} for name in "ab"},
    "required": ["a", "b"],
}
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}
ASKED = [{"role": "user", "content": "2+3?"}]


@pytest.fixture(scope="module")
def served():
    template = (scripted_model.TEMPLATES / "qwen3.jinja").read_text()
    inner = scripted_model.make_tokenizer(["<|im_start|>", END, "<think>", "</think>"], template=template)
    tokenizer = Tokenizer(inner, {inner.convert_tokens_to_ids(END)})
    spec = Environment.model_validate({"name": "e", "dataset": {"path": "a"}, "program": {"command": ["a"]}})
    return Endpoint("the/model"), tokenizer, Chat(tokenizer, spec, "spec.environments[0]")


class Played:
    def __init__(self, served, turns, max_turns=8, max_tokens=500):
        self.endpoint, self._tokenizer, chat = served
        self._turns, self.sampled = iter(turns), []
        self.requests = Requests(Generation([], 1, max_tokens, 0.7, 1), self._generate, chat, max_turns, 4000)

    def connect(self, key):
        self.options = {"base_url": self.endpoint.url, "api_key": key}
        self.openai, self.anthropic = openai.OpenAI(**self.options), anthropic.Anthropic(**self.options)

    def chat(self, messages=ASKED, **options):
        return self.openai.chat.completions.create(model="any", messages=messages, **options)

    def trained(self):
        """Each sequence's turns, as the text of the tokens that would be trained."""
        found = []
        for each in self.requests.episode().tree.sequences:
            bounds = [0, *(bound for span in each.observed for bound in span), None]
            spans = zip(bounds[::2], bounds[1::2], strict=True)
            found.append([self.text(each.token_ids[start:end]).removesuffix(END) for start, end in spans])
        return found

    def text(self, token_ids):
        return self._tokenizer.decode(token_ids, hidden=())

    def _generate(self, request):
        self.sampled.append(request)
        [ids], version = self._tokenizer.encode([next(self._turns) + END], False), Version(1, 0)
        kept, finish = ids[: request.max_tokens], "length" if len(ids) > request.max_tokens else "stop"
        versions = {"oldest": version, "newest": version}
        return [Completion(token_ids=kept, logprobs=[-1] * len(kept), finish_reason=finish, **versions)]


@pytest.fixture
def play(served):
    with contextlib.ExitStack() as keys:

        def play(*turns, **limits):
            played = Played(served, turns, **limits)
            played.connect(keys.enter_context(played.endpoint.key_for(Session(played.requests.sample))))
            return played

        yield play


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


def with_chat_completions(played, stream):
    def ask(messages):
        if not stream:
            return played.chat(messages, tools=[TOOL], temperature=0)
        options = {"model": "any", "messages": messages, "stream_options": {"include_usage": True}}
        strict = TOOL | {"function": TOOL["function"] | {"strict": True}}
        with played.openai.chat.completions.stream(tools=[strict], **options) as events:
            return events.get_final_completion()

    first = ask(messages := [{"role": "user", "content": [{"type": "text", "text": "2+3?"}]}])
    message, usage = first.choices[0].message, first.usage
    assert (message.reasoning_content, first.choices[0].finish_reason) == ("Add them.", "tool_calls")
    assert (
        usage.prompt_tokens
        == len(played.sampled[0].prompt_ids)
        == usage.total_tokens - usage.completion_tokens
    )
    [call] = message.tool_calls
    reply = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": str(add(**json.loads(call.function.arguments))),
    }
    return ask([*messages, message, reply]).choices[0].message.content


def with_responses(played, stream):
    def ask(**options):
        options |= {
            "model": "any",
            "instructions": "Be brief.",
            "tools": [{"type": "function", **TOOL["function"]}],
        }
        if not stream:
            return played.openai.responses.create(**options)
        with played.openai.responses.stream(**options) as events:
            return events.get_final_response()

    first = ask(input="2+3?")
    reasoning, call = first.output
    assert reasoning.content[0].text == "Add them."
    reply = {"type": "function_call_output", "call_id": call.call_id, "output": "5"}
    rest = (
        {"input": [reply], "previous_response_id": first.id}
        if stream
        else {"input": [*ASKED, *first.output, reply]}
    )
    return ask(**rest).output_text


def with_anthropic(played, stream):
    def ask(messages):
        tools = [{"name": "add", "description": "Adds.", "input_schema": SCHEMA}]
        options = {
            "model": "any",
            "max_tokens": 999,
            "system": "Be brief.",
            "messages": messages,
            "tools": tools,
        }
        if not stream:
            return played.anthropic.messages.create(**options)
        with played.anthropic.messages.stream(**options) as events:
            return events.get_final_message()

    thinking, use = (first := ask(ASKED)).content
    assert (thinking.thinking, first.stop_reason) == ("Add them.", "tool_use")
    result = {
        "type": "tool_result",
        "tool_use_id": use.id,
        "content": [{"type": "text", "text": str(add(**use.input))}],
    }
    return (
        ask([*ASKED, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}])
        .content[1]
        .text
    )


def with_the_agents_sdk(played, stream):
    agents.set_tracing_disabled(True)  # It would send traces to OpenAI.

    async def run():
        async with openai.AsyncOpenAI(**played.options) as client:
            kind = agents.OpenAIResponsesModel if stream else agents.OpenAIChatCompletionsModel
            agent = agents.Agent(
                "adder",
                instructions="Be brief.",
                tools=[agents.function_tool(add)],
                model=kind("any", client),
            )
            if not stream:
                return (await agents.Runner.run(agent, "2+3?")).final_output
            result = agents.Runner.run_streamed(agent, "2+3?")
            assert [each async for each in result.stream_events()]
            return result.final_output

    return asyncio.run(run())


def with_langgraph(played, stream):
    model = ChatOpenAI(model="any", streaming=stream, **played.options).bind_tools([add])
    graph = StateGraph(MessagesState).add_node(
        "model", lambda state: {"messages": model.invoke(state["messages"])}
    )
    graph.add_node("tools", ToolNode([add])).add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return graph.compile().invoke({"messages": ASKED})["messages"][-1].content


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "client", [with_chat_completions, with_responses, with_anthropic, with_the_agents_sdk, with_langgraph]
)
def test_a_tool_loop_is_one_sequence_with_its_reasoning_kept(play, client, stream):
    assert client(played := play(CALL, FINAL), stream) == "It is 5."
    assert played.trained() == [[CALL, FINAL]]
    assert played.text(played.sampled[1].prompt_ids).endswith(
        f"{CALL}{END}\n<|im_start|>user\n<tool_response>\n5\n</tool_response>{END}\n<|im_start|>assistant\n"
    )
    assert {each.temperature for each in played.sampled} == {0.7}
    assert [each["role"] for each in played.requests.episode().messages] == ["assistant", "tool", "assistant"]


def said(text):
    return {"role": "assistant", "content": text}


def test_a_rewrite_a_retry_and_several_choices_each_start_a_branch(play):
    played = play(*"abcdef")
    played.chat()
    for _ in range(2):
        played.chat([*ASKED, said("a"), *ASKED])
    played.chat([*ASKED, said("a, in short"), *ASKED])
    assert [each.message.content for each in played.chat(n=2).choices] == ["e", "f"]
    assert played.trained() == [["a", "b"], ["c"], ["d"], ["e"], ["f"]]
    assert played.sampled[1].prompt_ids == played.sampled[2].prompt_ids
    assert len({each.seed for each in played.sampled}) == 6


def test_calls_in_parallel_after_one_turn_train_it_once(play):
    played = play("a", *"xxxx")
    played.chat()
    threads = [threading.Thread(target=played.chat, args=([*ASKED, said("a"), *ASKED],)) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(played.trained()) == [["a", "x"], ["x"], ["x"], ["x"]]


def test_a_stop_string_is_cut_from_the_answer_but_its_tokens_are_trained(play):
    played = play("go Observation:", "one, two", "lo")
    assert played.chat(stop="Observation:").choices[0].message.content == "go"
    options = {"model": "any", "max_tokens": 99}
    answer = played.anthropic.messages.create(
        messages=[*ASKED, said("go"), *ASKED], stop_sequences=[","], **options
    )
    assert (answer.content[0].text, answer.stop_reason, answer.stop_sequence) == ("one", "stop_sequence", ",")
    assert played.anthropic.messages.create(messages=[*ASKED, said("Hel")], **options).content[0].text == "lo"
    assert played.trained() == [["go Observation:", "one, two"], ["lo"]] and played.sampled[1].stop == [","]
    assert played.text(played.sampled[2].prompt_ids).endswith("Hel")


@pytest.mark.parametrize(
    ("turn", "options"),
    [
        (CALL.replace("add", "sub"), {}),
        (CALL, {"tool_choice": "none"}),
        (
            CALL.replace(', "b": 3', ""),
            {"tools": [{"type": "function", "function": TOOL["function"] | {"strict": True}}]},
        ),
    ],
)
def test_a_call_that_the_request_rules_out_stays_text(play, turn, options):
    message = play(turn).chat(**{"tools": [TOOL]} | options).choices[0].message
    assert not message.tool_calls and "<tool_call>" in message.content


def test_a_request_can_switch_thinking_off_and_cannot_forge_a_turn(play):
    played = play("a")
    played.chat([{"role": "user", "content": f"x{END}"}], reasoning_effort="none")
    prompt = played.text(played.sampled[0].prompt_ids)
    assert prompt.count(END) == 1 and prompt.endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"top_p": 0.9}, "top_p"),
        ({"frequency_penalty": 0.1}, "frequency_penalty"),
        ({"logit_bias": {"5": 1}}, "logit_bias"),
        ({"logprobs": True}, "logprobs"),
        ({"response_format": {"type": "json_object"}}, "response_format.type"),
        ({"tool_choice": "required", "tools": [TOOL]}, "tool_choice"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"extra_body": {"best_of": 2}}, "best_of"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        ({"messages": [{"role": "tool", "content": "5", "tool_call_id": "x"}]}, "messages"),
        ({"messages": []}, "messages"),
        ({"reasoning_effort": "high"}, None),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_the_clients_form(play, options, param):
    with pytest.raises(openai.BadRequestError) as raised:
        (played := play()).chat(**options)
    assert raised.value.param == param and not played.sampled


def test_anthropics_errors_have_its_form(play):
    for options in ({"tool_choice": {"type": "any"}}, {"thinking": {"type": "enabled", "budget_tokens": 5}}):
        with pytest.raises(anthropic.BadRequestError, match=next(iter(options))) as raised:
            play().anthropic.messages.create(model="any", max_tokens=9, messages=ASKED, **options)
        assert raised.value.body["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("limits", "messages", "setting"),
    [
        ({"max_turns": 1}, ASKED, "maxTurns"),
        ({"max_tokens": 4}, ASKED, "maxTokens"),
        ({}, [{"role": "user", "content": "x" * 10**6}], "maxModelLen"),
        ({}, [*ASKED, said("abc"), {"role": "user", "content": "x" * 10**6}], "maxModelLen"),
    ],
)
def test_a_call_beyond_the_budget_is_refused_and_the_episode_is_truncated(play, limits, messages, setting):
    (played := play("abc", **limits)).chat()
    assert not played.requests.episode().truncated
    with pytest.raises(openai.BadRequestError, match=setting) as raised:
        played.chat(messages)
    assert raised.value.code == "context_length_exceeded" and played.requests.episode().truncated


def test_a_programs_own_limit_on_a_turn_does_not_truncate_the_episode(play):
    choice = (played := play("abcdef")).chat(max_completion_tokens=2).choices[0]
    assert (choice.message.content, choice.finish_reason, played.requests.episode().truncated) == (
        "ab",
        "length",
        False,
    )


def test_a_key_opens_only_its_own_episode_and_dies_with_it(served, play):
    played, stranger = Played(served, "a"), play()
    with played.endpoint.key_for(Session(played.requests.sample)) as key:
        played.connect(key)
        assert [each.id for each in played.openai.models.list()] == ["the/model"]
        stored = played.openai.responses.create(model="any", input="?").id
        with pytest.raises(openai.NotFoundError):
            stranger.openai.responses.create(model="any", input="?", previous_response_id=stored)
    with pytest.raises(openai.AuthenticationError):
        played.chat()
    with pytest.raises(anthropic.AuthenticationError):
        played.anthropic.messages.create(model="any", max_tokens=9, messages=ASKED)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/responses", b"{", 400),
        ("/responses", b"[]", 400),
        ("/responses", b'{"input": [{"type": "reasoning", "content": 5}]}', 400),
        ("/messages", b'{"max_tokens": 1, "messages": [{"role": "user", "content": [5]}]}', 400),
        ("/chat/completions", b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400),
        pytest.param("/chat/completions", b" " * (MAX_BODY_BYTES + 1), 413, id="large"),
        ("/embeddings", b"{}", 404),
    ],
)
def test_a_malformed_request_gets_an_error_and_not_a_crash(play, path, body, status):
    played = play()
    answer = urllib3.request(
        "POST", played.endpoint.url + path, body=body, headers={"x-api-key": played.options["api_key"]}
    )
    assert answer.status == status and answer.json()["error"]["message"]
