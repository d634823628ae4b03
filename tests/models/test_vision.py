"""The sampler and the trainer, against each family's own forward pass and processor."""

import functools
import inspect
import json
from dataclasses import replace

import harness
import plain
import pytest
import seeing_model
import torch
import transformers
from safetensors.torch import load_file
from seeing_model import FAMILIES, encoded, noise

from grpo.algorithms.episodes import episode_of
from grpo.chat.chat import Chat
from grpo.clients.messages import Completion, Version
from grpo.clients.replica import Generation
from grpo.images import marks
from grpo.images.album import Album
from grpo.images.pictures import opened
from grpo.inference.sampler import sample
from grpo.models import text_model
from grpo.models.forward.packing import pack
from grpo.models.loading import Loader
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.vllm_names import _in_transformers
from grpo.models.tokenizer import load_tokenizer
from grpo.models.trained.wrapper import Wrapper
from grpo.models.vision.families import VISION_FAMILIES, Sight
from grpo.models.vision.tower import AHEAD, Tower
from grpo.spec import SpecError
from grpo.spec.training import Images

A, B, C = (marks.inline(marks.data_url(encoded(each))) for each in (noise(0), noise(1), noise(2, 16, 40)))
PROMPTS = [f"{A}what is it?", f"{B}what is it?", f"is\n{C} like {A}\n?", "no image"]
"""The first two have the same tokens."""


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    @functools.cache
    def source_of(model_type):
        folder = seeing_model.save(tmp_path_factory.mktemp(model_type), model_type)
        return Pretrained(str(folder), None, images=Images(trainTower=True))

    return source_of


def requests_for(source):
    tokenizer = load_tokenizer(source)
    album = Album(Sight(source), tokenizer, True)
    chat, requests = Chat(tokenizer, harness.spec().environments[0], "e").seeing(album), []
    for seed, prompt in enumerate(map(album.take_in, PROMPTS)):
        [ids] = chat.encode([chat.render(prompt)])
        pictures = {name: each.content for name, each in album.pictures.items()}
        requests.append(
            Generation(ids, 2, 5, 1, 10 * seed, images=chat.images_in(prompt, ids), pictures=pictures)
        )
    return album, requests


def own_logprobs(model, processor, episode):
    ids, inputs = torch.tensor([episode.prompt_ids + episode.token_ids]), {}
    if episode.images:
        taken = inspect.signature(model.forward).parameters
        inputs = dict(
            processor(images=[[opened(each.content) for each in episode.images]], return_tensors="pt")
        )
        inputs |= dict.fromkeys(
            ("mm_token_type_ids", "token_type_ids"), (ids == model.config.image_token_id).long()
        )
        inputs = {name: each for name, each in inputs.items() if name in taken}
    logits = model(input_ids=ids, use_cache=False, **inputs).logits[0, len(episode.prompt_ids) - 1 : -1]
    return logits.log_softmax(-1).gather(1, ids[0, len(episode.prompt_ids) :, None])[:, 0]


def test_expected_images_are_processed_ahead_and_once_and_keep_their_own_pixels(source_of, monkeypatch):
    source, contents, processed = source_of("idefics3"), [encoded(noise(n)) for n in range(3 * AHEAD)], []
    model = text_model.load(source, torch.float32)
    tower, unexpecting = Tower(model, source), Tower(model, source)
    process = tower._process
    monkeypatch.setattr(tower, "_process", lambda content: processed.append(content) or process(content))
    tower.expect(contents * 2)
    tower.pixels(contents[0])
    harness.until(lambda: len(processed) == AHEAD, "the images ahead")
    for each in contents:
        torch.testing.assert_close(tower.pixels(each), unexpecting.pixels(each), rtol=0, atol=0)
    assert sorted(processed) == sorted(contents)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_saved_model_has_the_originals_tensor_names(source_of, tmp_path, model_type):
    model = text_model.load(source := source_of(model_type), torch.float32)
    Wrapper(source, torch.float32).save(tmp_path, model, dict(model.named_parameters()))
    saved, original = (load_file(f"{each}/model.safetensors") for each in (tmp_path, source.name))
    assert saved.keys() == original.keys()


@pytest.mark.parametrize(
    ("model_type", "rope", "needed"),
    [
        ("qwen2_5_vl", {"type": "mrope", "mrope_section": [16, 24, 24]}, None),
        ("qwen2_5_vl", {"mrope_section": [16, 24, 24], "mrope_interleaved": True}, "false"),
        ("qwen3_vl", {"mrope_section": [24, 20, 20], "mrope_interleaved": True}, None),
        ("qwen3_vl", {"mrope_section": [24, 20, 20]}, "true"),
        ("qwen3_5", {"mrope_interleaved": True}, "true"),
    ],
)
def test_a_config_from_which_vllm_would_take_other_positions_is_refused(tmp_path, model_type, rope, needed):
    """The published files call these settings `rope_scaling`, and Qwen2.5-VL has them at the top."""
    text = {"rope_scaling": {"rope_type": "default"} | rope}
    settings = text if model_type == "qwen2_5_vl" else {"text_config": text}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **settings}))
    source = Pretrained(str(tmp_path), None, images=Images())
    if not needed:
        assert Sight(source).placeholder == "<|image_pad|>"
        return
    with pytest.raises(SpecError, match=f"other positions than the trainer.*mrope_interleaved of {needed}"):
        Sight(source)


def test_every_family_has_a_tiny_model():
    assert set(FAMILIES) == set(VISION_FAMILIES)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_sampler_and_the_trainer_give_the_models_own_logprobs_and_gradient(source_of, model_type):
    source, episodes = source_of(model_type), []
    (album, requests), sampler = requests_for(source), text_model.load(source, torch.float32)
    for request, group in zip(
        requests, sample(sampler, requests, (), tower=Tower(sampler, source)), strict=True
    ):
        for each in group:
            if (
                sampler.config.image_token_id not in each.token_ids
            ):  # The model's own forward pass would fail.
                facts = {"finish_reason": "stop", "oldest": Version(0, 0), "newest": Version(0, 0)}
                own = Completion(
                    token_ids=each.token_ids, logprobs=each.logprobs, images=request.images, **facts
                )
                episodes.append(episode_of(request.prompt_ids, own, pictures=request.pictures))
    assert requests[0].prompt_ids == requests[1].prompt_ids and len(episodes) > 5

    loader = Loader(source, torch.float32, Ranks(plain.CPU))
    policy = Policy(loader.model, Ranks(plain.CPU), torch.float32, loader.read, loader.tower)
    assert policy.packed == (model_type != "gemma3")
    encodings, pixels = [], loader.tower.pixels
    loader.tower.pixels = lambda content: encodings.append(content) or pixels(content)
    ours = policy.logprobs(batch := pack(episodes, plain.CPU))
    assert len(encodings) == len({image.content for each in episodes for image in each.images}) > 1

    reference = transformers.AutoModelForImageTextToText.from_pretrained(source.name)
    processor = album.sight.pixel_processor()
    expected = torch.cat([own_logprobs(reference, processor, each) for each in episodes])
    torch.testing.assert_close(ours, expected, rtol=0, atol=2e-5)
    torch.testing.assert_close(batch.sampler_logprobs, expected.detach(), rtol=0, atol=2e-5)
    assert (
        plain.relative_error(plain.gradient(policy.model, ours), plain.gradient(reference, expected)) < 1e-4
    )
    swapped = own_logprobs(reference, processor, episodes[0]._replace(images=episodes[2].images))
    assert (swapped - expected[:5]).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("model_type", "name"), [("idefics3", "Idefics3Processor"), ("gemma3", "Gemma3Processor")]
)
def test_a_prompt_has_the_tokens_that_the_familys_processor_gives_it(source_of, model_type, name):
    """Qwen's processors cannot be made without torchvision. Its models count the tokens themselves."""
    (album, requests), tokenizer = (
        requests_for(source_of(model_type)),
        load_tokenizer(source_of(model_type)).inner,
    )
    if model_type == "gemma3":
        names = {
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
            "image_token": "<image_soft_token>",
        }
        tokenizer._set_model_specific_special_tokens(names)
    length = {"image_seq_length" if model_type == "gemma3" else "image_seq_len": 4}
    processor = getattr(transformers, name)(album.sight.processor, tokenizer, **length)
    for prompt, request in zip(map(album.take_in, PROMPTS[:3]), requests, strict=False):
        messages = [{"role": "user", "content": marks.as_parts(prompt)}]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        images = [opened(request.pictures[each.name]) for each in request.images]
        assert (
            processor(text=text, images=[images], add_special_tokens=False)["input_ids"][0]
            == request.prompt_ids
        )


@pytest.mark.parametrize("model_type", ["qwen3_vl", "gemma3", "idefics3"])
def test_vllm_gets_the_tokens_of_the_template_with_one_placeholder_for_each_image(source_of, model_type):
    (album, requests), tokenizer = (
        requests_for(source_of(model_type)),
        load_tokenizer(source_of(model_type)).inner,
    )
    for prompt, request in zip(map(album.take_in, PROMPTS), requests, strict=True):
        content = marks.as_parts(prompt)
        expected = tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        assert album.collapsed(request.prompt_ids, request.images) == expected["input_ids"]
        stray = tokenizer.encode(album.sight.placeholder)
        assert album.has_stray_placeholder(request.prompt_ids + stray, request.images)
        assert not album.has_stray_placeholder(request.prompt_ids, request.images)


@pytest.mark.parametrize(("model_type", "own", "bounded"), [("qwen3_vl", 121, 64), ("idefics3", 33, 33)])
def test_max_pixels_also_bounds_what_the_processor_makes(source_of, tmp_path, model_type, own, bounded):
    source = source_of(model_type)

    def tokens(source):
        return len(load_tokenizer(source).inner.encode(Sight(source).expansion(200, 200).tokens))

    text_model.save_all_but_weights(small := replace(source, images=Images(maxPixels=4096)), tmp_path)
    assert (tokens(source), tokens(small)) == (own, bounded)
    assert tokens(Pretrained(str(tmp_path), None, images=Images())) == bounded


@pytest.mark.parametrize(
    ("model_type", "names"),
    [
        (
            "qwen3_vl",
            [
                "visual.blocks.0.attn.qkv.weight",
                "language_model.model.norm.weight",
                "language_model.lm_head.weight",
            ],
        ),
        (
            "gemma3",
            [
                "vision_tower.vision_model.post_layernorm.bias",
                "multi_modal_projector.mm_input_projection_weight",
            ],
        ),
        (
            "idefics3",
            ["model.vision_model.post_layernorm.bias", "model.text_model.norm.weight", "lm_head.weight"],
        ),
    ],
)
def test_vllms_names_lead_to_tensors_of_the_whole_model(source_of, model_type, names):
    model = text_model.load(source_of(model_type), torch.float32)
    assert {_in_transformers(name, model.config) for name in names} <= model.state_dict().keys()
