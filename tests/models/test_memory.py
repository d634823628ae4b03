import harness
import pytest
import tiny_model
from transformers import AutoConfig, Qwen2Config

from grpo.models.sizing.companions import Companions
from grpo.models.sizing.footprint import Footprint
from grpo.models.sizing.memory import GIB, TRANSFER_BYTES, Estimator, cache_bytes, trainer_parts
from grpo.models.sizing.shape import Shape

QWEN_1_5B = Shape.of(
    Qwen2Config(
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
)
TOKEN_BYTES = 28_672


def w1(**changes):
    usual = {"sampling": {"maxTokens": 512}, "training": {"gpus": 1, "promptsPerStep": 32}}
    return harness.spec(**harness.merged(usual, changes))


@pytest.mark.parametrize(("model_type", "tied"), [("llama", True), ("qwen3", False)])
def test_parameters_are_counted_but_for_norms_and_biases(model_type, tied):
    model = tiny_model.make_model(model_type, tie_word_embeddings=tied)
    assert Shape.of(model.config).parameters == sum(
        each.numel() for each in model.parameters() if each.dim() == 2
    )


@pytest.mark.parametrize("model_type", ["qwen3_moe", "mixtral"])
def test_every_expert_is_counted(model_type):
    model = tiny_model.make_model(
        model_type, num_local_experts=8, num_experts_per_tok=2, moe_intermediate_size=128
    )
    shape = Shape.of(model.config)
    assert shape.parameters == pytest.approx(model.num_parameters(), rel=0.01)
    assert shape.largest_tensor == max(each.numel() for each in model.parameters())


def test_the_cache_fits_the_batch_but_leaves_the_trainer_room():
    assert cache_bytes(QWEN_1_5B, w1(), 612, 80e9) == (32 * 100 + 256 * (512 + 64)) * TOKEN_BYTES
    tools = w1(environment={"tools": ["tools.py:add"]})
    assert cache_bytes(QWEN_1_5B, tools, 960, 80e9) == 256 * 1024 * TOKEN_BYTES
    assert cache_bytes(QWEN_1_5B, w1(training={"maxStaleness": 1}), 512, 80e9) == 384 * 576 * TOKEN_BYTES
    assert cache_bytes(QWEN_1_5B, w1(), 32_768, 80e9) == 16e9
    assert cache_bytes(QWEN_1_5B, w1(), 32_640, 1e9) == 32_768 * TOKEN_BYTES


def test_the_cache_is_sized_for_the_datas_prompts_and_not_for_the_context():
    assert cache_bytes(QWEN_1_5B, w1(), 32_768, 80e9, 100) == cache_bytes(QWEN_1_5B, w1(), 612, 80e9)
    tools = w1(environment={"tools": ["tools.py:add"]})
    assert cache_bytes(QWEN_1_5B, tools, 960, 80e9, 100) == cache_bytes(QWEN_1_5B, tools, 960, 80e9)


def test_the_cache_of_a_hybrid_holds_each_samples_state():
    heads = {"num_key_value_heads": 2, "head_dim": 256, "linear_num_value_heads": 16}
    shape = Shape.of(AutoConfig.for_model("qwen3_5_text", num_hidden_layers=24, **heads))
    state = 4 * 16 * 128 * 128
    assert 256 * 24 * state < cache_bytes(shape, w1(), 612, 80e9) < 256 * 36 * state
    # vLLM refuses to start with fewer blocks than sequences. A block has a page for each layer with attention.
    assert cache_bytes(shape, w1(), 612, 1e9) > 256 * 6 * state


QWEN_4B = Shape(
    layers=36, hidden=2560, intermediate=9728, queries=4096, keys=1024, vocabulary=151_936, tied=True
)
LLAMA_8B = Shape(
    layers=32, hidden=4096, intermediate=14_336, queries=4096, keys=1024, vocabulary=128_256, tied=False
)
QWEN_14B = Shape(
    layers=40, hidden=5120, intermediate=17_408, queries=5120, keys=1024, vocabulary=151_936, tied=False
)
MISTRAL_24B = Shape(
    layers=40, hidden=5120, intermediate=32_768, queries=4096, keys=1024, vocabulary=131_072, tied=False
)
LOW_MEMORY = {
    "promptsPerStep": 8,
    "maxStaleness": 1,
    "optimizer": "adamw_8bit",
    "gradientCheckpointing": True,
}
LOW_MEMORY_LORA = {"training": LOW_MEMORY, "weightSync": {"mode": "lora"}}


def without_a_second_copy(shape, measured_gib):
    """The peaks in `lora` mode were measured with a trainer that held frozen weights of its own."""
    return measured_gib - 2 * shape.parameters / GIB


def estimated_gib(shape, context, changes, card_gib):
    [roles] = Estimator(shape, context, card_gib * GIB).by_pod(w1(**changes)).values()
    return sum(roles.values()) / GIB


@pytest.mark.parametrize(
    ("shape", "context", "changes", "card_gib", "measured_gib"),
    [
        (QWEN_1_5B, 1024, {"training": {"maxStaleness": 1}}, 79.2, 48.2),
        (QWEN_4B, 8192, {"training": LOW_MEMORY}, 79.2, 70.2),
        (LLAMA_8B, 8192, LOW_MEMORY_LORA, 79.2, without_a_second_copy(LLAMA_8B, 54.8)),
        (LLAMA_8B, 8192, {"training": LOW_MEMORY}, 139.8, 119.6),
        (MISTRAL_24B, 16_384, LOW_MEMORY_LORA, 139.8, without_a_second_copy(MISTRAL_24B, 130.4)),
    ],
)
def test_the_estimate_is_a_little_over_the_measured_peak(shape, context, changes, card_gib, measured_gib):
    assert measured_gib <= estimated_gib(shape, context, changes, card_gib) <= 1.15 * measured_gib


def test_the_estimate_leaves_room_for_a_sample_as_long_as_the_context():
    # This was measured with a context of 32,768, but short samples in micro-batches of 8,192 tokens.
    measured_gib = without_a_second_copy(QWEN_14B, 94.3)
    half, whole = (estimated_gib(QWEN_14B, context, LOW_MEMORY_LORA, 139.8) for context in (16_384, 32_768))
    layer_inputs_gib = 16_384 * QWEN_14B.layers * QWEN_14B.hidden * 2 / GIB
    assert measured_gib <= half <= whole - layer_inputs_gib


def test_each_remedy_fits_and_has_no_change_to_spare():
    estimator = Estimator(QWEN_1_5B, 1024, 34 * GIB)

    def changed(changes):
        nested = {}
        for path, value in changes.items():
            nested.setdefault(path.split(".")[0], {})[path.split(".")[1]] = value
        return w1(**nested)

    same_gpus, adapter, more_gpus = estimator.remedies(w1())
    assert not estimator.fits(w1())
    assert (
        "training.optimizer" in same_gpus and "training.lora" in adapter and more_gpus["inference.gpus"] == 1
    )
    for remedy in (same_gpus, adapter, more_gpus):
        assert estimator.fits(changed(remedy))
        assert not any(
            estimator.fits(changed({k: v for k, v in remedy.items() if k != path})) for path in remedy
        )


QWEN_32B = Shape(
    layers=64, hidden=5120, intermediate=27_648, queries=5120, keys=1024, vocabulary=152_064, tied=False
)


def sharded(**changes):
    usual = {"training": {"gpus": 8, "nodes": 2, "gradientCheckpointing": True}, "inference": {"gpus": 2}}
    return w1(**harness.merged(usual, changes))


def test_hybrid_sharding_and_the_reference_are_divided_by_the_ranks_of_one_copy():
    full = trainer_parts(QWEN_32B, sharded(), 8192)
    hybrid = trainer_parts(
        QWEN_32B, sharded(training={"sharding": "hybrid"}, algorithm={"klCoef": 0.1}), 8192
    )
    assert full["state"] + full["gradients"] == QWEN_32B.parameters and "frozen weights" not in full
    assert (hybrid["state"], hybrid["frozen weights"]) == (2 * full["state"], QWEN_32B.parameters * 2 / 8)


def test_an_nccl_sync_takes_room_on_the_first_rank_and_on_each_replica():
    estimator = Estimator(QWEN_32B, 8192, 80 * GIB)
    nccl, files = (estimator.by_pod(sharded(weightSync={"mode": mode})) for mode in ("nccl", "checkpoint"))
    more = {pod: sum(nccl[pod].values()) - sum(files[pod].values()) for pod in nccl}
    embeddings = 2 * 5120 * 152_064
    assert more == pytest.approx({"inference-0": TRANSFER_BYTES, "trainer": GIB + embeddings, "trainer-1": 0})


def test_a_model_too_large_for_one_node_is_given_more():
    estimator = Estimator(QWEN_32B, 8192, 80 * GIB)
    assert estimator.remedies(sharded(training={"nodes": 1}))[-1] == {"training.nodes": 2}
    assert estimator.remedies(sharded(training={"sharding": "hybrid"}))[-1] == {"training.sharding": "full"}


def host_gib(shape, spec):
    return {
        pod.name: sum(parts.values()) / GIB for pod, parts in Footprint(shape, spec).host_by_pod().items()
    }


def test_the_hosts_estimate_is_a_little_over_the_measured_peak():
    # This was measured with a checkpoint copy of 12 bytes a parameter.
    assert 98 <= host_gib(LLAMA_8B, w1())["trainer"] <= 1.15 * 98


def test_a_checkpoint_has_the_size_of_what_is_trained():
    def copy_and_disk(**training):
        footprint = Footprint(LLAMA_8B, w1(training=training))
        return footprint.rank(0)["checkpoint copy"], footprint.outputs()["checkpoints"] / 3

    assert copy_and_disk() == (12 * LLAMA_8B.parameters,) * 2
    assert copy_and_disk(optimizer="adamw_8bit") == (6 * LLAMA_8B.parameters,) * 2
    assert copy_and_disk(lora={}) == (12 * LLAMA_8B.adapter_parameters(16),) * 2


def test_a_critic_has_a_state_and_a_checkpoint_of_its_own_but_shares_the_room_for_activations():
    spec, small = w1(algorithm={"advantage": "critic"}), Companions(critic=QWEN_1_5B)
    alone, both = trainer_parts(LLAMA_8B, w1(), 1024), trainer_parts(LLAMA_8B, spec, 1024, small)
    more = {name: (size - alone.get(name, 0)) / QWEN_1_5B.parameters for name, size in both.items()}
    assert more == {"state": 12, "gradients": 4, "cast weights": 2, "activations": 0}
    assert Footprint(LLAMA_8B, spec).outputs()["checkpoints"] == 3 * 24 * LLAMA_8B.parameters


def test_a_teacher_is_spread_over_the_scorers_gpus():
    estimator = Estimator(QWEN_1_5B, 8192, 60 * GIB, Companions(teachers=(QWEN_32B,)))
    fits = [estimator.fits(w1(algorithm={"teacher": {"name": "a"}}, scorer={"gpus": n})) for n in (0, 1, 2)]
    assert fits == [False, False, True]
