"""Images that tools, agents, environment classes and programs bring into an episode."""

import json

import pytest
import seeing_model
from harness import jsonl
from seeing_model import encoded, noise

from grpo.env.user_code.code import MAX_REPLY_CHARACTERS, as_reply
from grpo.images import marks
from grpo.images.pictures import opened

CODE = '''
import base64, io
from PIL import Image
from grpo.agent import Environment, Step

def shot():
    return Image.new("RGB", (32, 16), "red")

def as_base64():
    shot().save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()

def look():
    """Takes a screenshot."""
    return ["here:", shot()]

class Screen:
    def reset(self, **_):
        return None

    def look(self):
        """Takes a screenshot."""
        return [{"type": "text", "text": "here:"}, {"type": "image", "image": shot()}]

class Viewer(Environment):
    def step(self, action):
        return Step(["here:", shot()])

def reply(said, image):
    parts = [{"type": "text", "text": "here:"}, image]
    return [{"role": "assistant", "content": said}, {"role": "user", "content": parts}]

def chat(base_url, api_key, prompt, url=None):
    import openai

    client, messages = openai.OpenAI(base_url=base_url, api_key=api_key), [{"role": "user", "content": prompt}]
    said = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    image = {"type": "image_url", "image_url": {"url": url or "data:image/png;base64," + as_base64()}}
    messages += reply(said, image)
    client.chat.completions.create(model="m", messages=messages)

def reads_a_file(base_url, api_key, prompt):
    chat(base_url, api_key, prompt, "a.png")

def claude(base_url, api_key, image):
    import anthropic

    def part(data):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}

    client = anthropic.Anthropic(base_url=base_url.removesuffix("/v1"), api_key=api_key)
    messages = [{"role": "user", "content": [part(image.partition(",")[2]), {"type": "text", "text": "?"}]}]
    said = client.messages.create(model="m", max_tokens=50, messages=messages).content[0].text
    messages += reply(said, part(as_base64()))
    client.messages.create(model="m", max_tokens=50, messages=messages)

def f(completions):
    return [0] * len(completions)
'''
WITH_IMAGE = {"image": marks.data_url(encoded(noise()))}
CALL = f"<tool_call>\n{json.dumps({'name': 'look', 'arguments': {}})}\n</tool_call>"


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_model.save(tmp_path_factory.mktemp("seeing"), "qwen3_vl")


@pytest.fixture
def play(maker, seeing):
    def play(player, first, row=WITH_IMAGE, model=seeing, **changes):
        files = {"train.jsonl": jsonl([{"prompt": "?", **row}])}
        made = maker(CODE, {"evalDataset": None, "maxTurns": 2, **player}, model, files=files, **changes)
        return made, made.make(lambda prompt: "done" if "here:" in prompt else first).samples[0]

    return play


@pytest.mark.parametrize(
    ("player", "first"),
    [
        ({"tools": ["r.py:look"]}, CALL),
        ({"environmentFactory": "r.py:Screen"}, CALL),
        ({"agent": "r.py:Viewer"}, "hi"),
        ({"program": {"function": "r.py:chat"}}, "hi"),
        ({"program": {"function": "r.py:claude"}}, "hi"),
    ],
    ids=["tool", "class", "agent", "openai", "anthropic"],
)
def test_a_reply_can_have_an_image(play, player, first):
    made, sample = play(player, first)
    request, decode = made.requests[-1], made.workload.tokenizer.inner.decode
    assert sample.images == list(request.images) and not sample.branches
    own, shot = sample.images
    assert opened(request.pictures[own.name]).tobytes() == noise().tobytes()
    assert opened(request.pictures[shot.name]).getpixel((0, 0)) == (255, 0, 0)
    around = decode(request.prompt_ids[shot.start - 6 : shot.end + 1])
    assert (around, shot.columns) == (f"here:<|vision_start|>{'<|image_pad|>' * 8}<|vision_end|>", 4)
    assert sample.messages[1]["content"] == f"here:{marks.named(shot.name)}"


def test_an_episode_ends_where_an_image_would_follow_a_placeholder_that_the_model_wrote(play):
    _, sample = play({"agent": "r.py:Viewer"}, "<|image_pad|>")
    assert (sample.finish_reason, len(sample.images)) == ("length", 1)


def test_a_program_cannot_make_the_run_read_a_file(play, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(noise()))
    with pytest.raises(Exception, match="must be given as data"):
        play({"program": {"function": "r.py:reads_a_file"}}, "hi")


def test_a_run_whose_data_has_no_images_must_ask_for_them(play, tmp_path):
    gemma, agent = seeing_model.save(tmp_path / "gemma", "gemma3"), {"agent": "r.py:Viewer"}
    with pytest.raises(Exception, match=r"set spec\.images"):
        play(agent, "hi", {}, gemma)
    assert len(play(agent, "hi", {}, gemma, images={})[1].images) == 1


def test_the_limit_on_a_reply_is_for_all_its_text_together():
    first, _, second = marks.INLINE.split(as_reply(["a" * (MAX_REPLY_CHARACTERS - 1), noise(), "bc"]))
    assert (len(first), second) == (MAX_REPLY_CHARACTERS - 1, "b")
