"""The packed and the plain way through a model, and the check that chooses between them."""

import harness
import plain
import pytest
import tiny_model
import torch
from benchmarks.architectures import save_tiny, verdict_on
from benchmarks.tiny_configs import tiny_config
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

import grpo
from grpo.models import policy
from grpo.models.forward.packing import FILLER, micro_batches_by_rank, pack
from grpo.models.pretrained import Pretrained, read_config
from grpo.models.sizing.shape import Shape
from grpo.plumbing.errors import FatalError
from grpo.spec import SpecError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def made(model_type, dtype=torch.float32):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(tiny_config(model_type), dtype=dtype)


@pytest.mark.parametrize(
    ("model_type", "way"),
    [
        *((each, "packed") for each in ("gemma2", "gemma4_text", "granitemoe", "qwen3_5_moe_text")),
        *((each, "plain") for each in ("lfm2", "mamba")),
    ],
)
def test_a_model_trains_samples_and_exports_as_its_own_forward_pass_says(model_type, way, tmp_path):
    verdict, detail = verdict_on(model_type, tmp_path)
    assert verdict == way, detail


@pytest.mark.parametrize("model_type", ["lfm2", "qwen3_5_text"])
def test_a_leak_is_found_in_bf16_however_small_it_is(model_type, monkeypatch, caplog):
    monkeypatch.setattr(policy, "PACKED_TYPES", {model_type})
    monkeypatch.setattr(policy.linear_attention, "MODULES", ())
    model = made(model_type, torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith(("conv.out_proj.weight", "linear_attn.out_proj.weight")):
            parameter.data *= 1e-6
    assert not plain.policy(model).packed and "its samples would see each other" in caplog.text


def test_a_head_that_the_config_does_not_describe_is_left_to_the_model():
    model, episodes = made("granite", torch.bfloat16), plain.ragged_episodes([3], [4])
    model.register_forward_hook(lambda _, __, output: output.__setitem__("logits", output.logits * 1.001))
    chosen = plain.policy(model)
    assert not chosen.packed
    torch.testing.assert_close(
        chosen.logprobs(pack(episodes, plain.CPU)), plain.logprobs(model, episodes), atol=0.02, rtol=0
    )


def test_a_model_that_sees_later_tokens_is_refused_by_the_trainer_too():
    config = tiny_config("bert")
    config.is_decoder = False
    with pytest.raises(FatalError, match="bert cannot be trained: a token's logprob depends on later tokens"):
        plain.policy(AutoModelForCausalLM.from_config(config))


def validated(model, rows=({"prompt": "a"},)):
    task = {"name": "e", "dataset": rows, "rewards": [{"builtin": "length"}]}
    return grpo.build(model=model, environments=[task], sampling={"maxTokens": 8}, quiet=True).validate()


@pytest.mark.parametrize(
    ("model_type", "words"), [("bert", "an encoder"), ("t5", "has an encoder"), ("vit", "no causal")]
)
def test_what_is_no_causal_model_is_refused_by_name(tmp_path, model_type, words):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(SpecError, match=rf"^spec\.model\.name: models of type {model_type} cannot .*{words}"):
        validated(tmp_path)


def test_a_wrapper_that_disagrees_with_its_text_model_is_refused(tmp_path):
    AutoConfig.for_model("gemma3", text_config={"final_logit_softcapping": 30.0}).save_pretrained(tmp_path)
    with pytest.raises(SpecError, match="its text model caps the logits and its wrapper does not"):
        validated(tmp_path)


def test_images_are_refused_where_the_model_could_see_them(tmp_path, model):
    wrapped = tiny_model.save_wrapped(tmp_path)
    for value in (["cat.PNG"], {"path": "https://example.org/1", "bytes": None}, "data:image/png;base64,AA"):
        rows = [{"prompt": "a", "images": None}, {"prompt": "b", "images": value}]
        with pytest.raises(SpecError, match=r"line 2 .*mistral3 cannot be trained on images"):
            validated(wrapped, rows)
    assert validated(model, rows) and validated(wrapped, [{"prompt": "a", "image": "python:3.12"}])


@pytest.mark.parametrize("model_type", ["qwen3_5_moe_text", "gemma4_text", "gpt2", "mamba"])
def test_the_size_is_that_of_the_real_tensors(tmp_path, model_type):
    model, source = save_tiny(model_type, tmp_path), Pretrained(str(tmp_path), None)
    assert Shape.read(source, read_config(source, "")).parameters == pytest.approx(
        model.num_parameters(), rel=1e-3
    )


def test_a_wrappers_other_towers_are_not_counted(tmp_path):
    source = Pretrained(str(tiny_model.save_wrapped(tmp_path, fp8=True)), None)
    text = tiny_model.make_model("ministral3", tie_word_embeddings=False)
    assert Shape.read(source, read_config(source, "")).parameters == text.num_parameters()


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.lists(st.integers(1, 9), min_size=1),
    st.integers(1, 3),
)
def test_rows_hold_each_sample_once_and_their_padding_counts_towards_the_limit(prompts, completions, ranks):
    episodes = plain.ragged_episodes(prompts, completions)
    shares = micro_batches_by_rank(episodes, 30, ranks, packed=False)
    batches = [batch for share in shares for batch in share if batch != [FILLER]]
    assert (
        sorted(each for batch in batches for each in batch) == sorted(episodes)
        and len(set(map(len, shares))) == 1
    )
    for batch in batches:
        rows, places = (packed := pack(batch, plain.CPU)).as_rows()
        assert rows.numel() <= 30
        read = [token for each in batch for token in (each.prompt_ids[-1], *each.token_ids[:-1])]
        assert packed.input_ids[rows].flatten()[places].tolist() == read


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "is_plain"), [("qwen3_5_moe_text", False), ("lfm2", True)])
def test_a_hybrid_learns_through_the_command(start, tmp_path, model_type, is_plain):
    save_tiny(model_type, folder := tmp_path / "model")
    tiny_model.make_tokenizer().save_pretrained(folder)
    run = start(harness.document(folder, training={"steps": 8})).succeeds()
    assert run.summary()["eval_after"] > run.summary()["eval_before"] + 0.1
    assert max(each["logprob_diff"] for each in run.rows("metrics")) < 1e-4
    assert ("slower plain path" in run.printed) == is_plain
