import harness
import plain
import pytest
import tiny_model
import torch
import transformers
from harness import group
from hypothesis import given
from hypothesis import strategies as st

from grpo.algorithms.advantages import ESTIMATORS, advantages
from grpo.algorithms.episodes import mini_batches
from grpo.algorithms.losses import loss_terms
from grpo.clients.replica import Generation
from grpo.inference.sampler import sample
from grpo.models.forward import head
from grpo.models.forward.packing import FILLER, Episode, micro_batches, micro_batches_by_rank, pack
from grpo.models.ranks import Ranks
from grpo.spec import SpecError
from grpo.trainer.learning.optimizer import Optimizer, learning_rate

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen3", {"tie_word_embeddings": False}),
        ("mistral", {"sliding_window": 5}),
    ],
)
def test_packed_and_chunked_logprobs_match_the_plain_ones(model_type, changes, monkeypatch):
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 500)
    episodes = plain.ragged_episodes([1, 9, 4], [1, 11, 3], 0.6)
    episodes[1] = episodes[1]._replace(observed=[(0, 2), (5, 8)], logprobs=[0.0] * 6)
    reference = tiny_model.make_model(model_type, **changes)
    packed = plain.policy(tiny_model.make_model(model_type, **changes))
    expected, actual = plain.logprobs(reference, episodes), packed.logprobs(pack(episodes, CPU))
    torch.testing.assert_close(actual, expected)
    assert (
        plain.relative_error(plain.gradient(packed.model, actual), plain.gradient(reference, expected)) < 1e-5
    )


def test_only_one_chunk_of_logits_is_kept_for_the_backward_pass(monkeypatch):
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 5 * 1000)
    packed = plain.policy(tiny_model.make_model(vocab_size=1000))

    def rows_kept(tokens):
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: shapes.append(each.shape) or each, lambda each: each
        ):
            packed.logprobs(pack(plain.ragged_episodes([4], [tokens]), CPU))
        return sum(shape[0] for shape in shapes if shape[1:] == (1000,))

    assert rows_kept(5) == rows_kept(30) == rows_kept(50) > 0


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.lists(st.integers(1, 9), min_size=1),
    st.integers(1, 40),
)
def test_micro_batches_hold_everything_in_order_and_within_the_limit(prompts, completions, limit):
    episodes = plain.ragged_episodes(prompts, completions)
    batches = micro_batches(episodes, limit)
    assert [each for batch in batches for each in batch] == episodes
    assert all(len(pack(batch, CPU).input_ids) <= limit or len(batch) == 1 for batch in batches)


def test_micro_batches_are_few_and_even():
    episodes = plain.ragged_episodes([1], [10] * 9)
    assert [len(batch) for batch in micro_batches(episodes, 40)] == [3, 3, 3]
    assert micro_batches(episodes, 90) == micro_batches(episodes, 10**30) == [episodes]
    assert micro_batches([], 40) == []


def test_a_pack_has_no_padding_and_each_prompt_once():
    assert len(pack(plain.ragged_episodes([10, 6], [3, 5]), CPU).input_ids) == 9 + 5 + 2 * (3 + 5)


def test_the_sampler_and_the_trainer_agree_at_any_temperature():
    requests = [Generation([3, 4, 5, 6], 4, 20, 0.6, seed=1), Generation([7], 3, 5, 0.6, seed=9)]
    draws = [draw for each in sample(tiny_model.make_model(), requests, {2, 8, 9}) for draw in each]
    assert {draw.stopped for draw in draws} == {True, False}
    batch = pack(
        [Episode(each.request.prompt_ids, each.token_ids, each.logprobs, 0, 0, 0.6) for each in draws], CPU
    )
    torch.testing.assert_close(plain.policy(tiny_model.make_model()).logprobs(batch), batch.sampler_logprobs)


def test_a_sample_does_not_depend_on_its_batch():
    model, request = tiny_model.make_model(), Generation([3, 4], 4, 12, 1, seed=5)
    alone, together = (
        sample(model, [request], {2})[0],
        sample(model, [Generation([9] * 7, 2, 3, 1, 0), request], {2})[1],
    )
    assert [each.token_ids for each in alone] == [each.token_ids for each in together]
    assert len({tuple(each.token_ids) for each in alone}) == 4


def test_tokens_are_drawn_from_the_whole_distribution():
    model = tiny_model.make_model()
    [draws] = sample(model, [Generation([3], 4000, 1, 0.3, seed=0)], {2})
    seen = torch.bincount(torch.tensor([each.token_ids[0] for each in draws]), minlength=47) / 4000
    expected = (model(torch.tensor([[3]])).logits[0, -1] / 0.3).softmax(0)
    assert (seen - expected).abs().max() < 0.02


def test_stop_strings_end_a_sample_and_a_temperature_of_0_is_greedy():
    model, decode = tiny_model.make_model(), tiny_model.make_tokenizer().decode
    [draws] = sample(model, [Generation([3], 8, 200, 1, 0, ["b", "c"])], set(), decode)
    assert all(
        draw.stopped and decode(draw.token_ids).strip("bc") == decode(draw.token_ids[:-1]) for draw in draws
    )
    [[draw]] = sample(model, [Generation([3], 1, 1, 0, 0)], set())
    assert draw.token_ids == [model(torch.tensor([[3]])).logits[0, -1].argmax()]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(2, 5))
def test_ranks_get_everything_once_in_equal_shares_and_passes(lengths, ranks):
    episodes = plain.ragged_episodes([1], lengths)
    shares = micro_batches_by_rank(episodes, 40, ranks)
    own = [[each for batch in share for each in batch if each is not FILLER] for share in shares]
    assert [each for share in own for each in share] == episodes
    assert len(set(map(len, shares))) == 1
    assert (
        max(sum(len(each.token_ids) for each in share) for share in own)
        <= sum(lengths) / ranks + max(lengths) + 1
    )


def test_advantages():
    def of(groups, estimator="group", scale="group"):
        return advantages([[(reward, 3) for reward in group] for group in groups], estimator, scale)

    assert of([[0, 1, None]], "rloo") == [[-1, 1, 0]]
    for estimator in ESTIMATORS:
        assert of([[0.1 + 0.2, None, 0.3], [None]], estimator) == [[0, 0, 0], [0]]
    assert of([[0, 1, None]]) == [pytest.approx([-0.5 / (0.5**0.5 + 1e-4), 0.5 / (0.5**0.5 + 1e-4), 0])]
    for scale in ("group", "batch", "none"):
        assert of([[0.1 + 0.2, 0.3], [0.7, 0.7], [1, None]], scale=scale) == [[0, 0]] * 3


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_schedules_are_those_of_transformers(schedule):
    training = harness.spec(training={"steps": 10, "warmupSteps": 3, "schedule": schedule}).training
    optimizer = torch.optim.SGD([torch.zeros(1)], training.learning_rate)
    theirs = transformers.get_scheduler(
        schedule.replace("constant", "constant_with_warmup"), optimizer, 3, 10
    )
    expected = [training.learning_rate * theirs.lr_lambdas[0](done) for done in range(10)]
    assert [learning_rate(training, step) for step in range(1, 11)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("advantage", "ratio", "value", "slope"),
    [(1, 1.1, -1.1, -1.1), (1, 1.5, -1.2, 0), (1, 0.5, -0.5, -0.5), (-1, 1.5, 1.5, 1.5), (-1, 0.5, 0.8, 0)],
)
def test_clipping_takes_the_worse_side(advantage, ratio, value, slope):
    logprobs = torch.tensor([ratio]).log().requires_grad_()
    result = loss_terms(
        logprobs, pack([Episode([1], [2], [0.0], advantage, 1)], CPU), harness.spec().algorithm
    ).loss
    result.backward()
    assert (result.item(), logprobs.grad.item()) == pytest.approx((value, slope))


@pytest.mark.parametrize(("name", "weights"), [("dapo", [4, 4]), ("grpo", [2, 6]), ("dr_grpo", [16, 16])])
def test_each_loss_has_its_own_average(name, weights):
    [episodes] = mini_batches([group(lengths=[1, 3])], harness.spec(algorithm={"loss": name}))
    assert [1 / each.weight for each in episodes] == weights


def learner(model, **training):
    return plain.learner(model, harness.spec(training=training))


def test_a_step_is_the_plain_one_however_it_is_cut(model):
    groups = [
        group([0, 1, 3], lengths=[2, 7, 4]),
        group([1, 1], prompt_ids=[9]),
        group([2, 0], prompt_ids=[5, 6, 7]),
    ]
    [episodes] = mini_batches(groups, harness.spec())
    reference = tiny_model.make_model()
    expected = loss_terms(
        plain.logprobs(reference, episodes), pack(episodes, CPU), harness.spec().algorithm
    ).loss
    expected.backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in reference.parameters()])
    for tokens in (1, 9, 1000):
        result = learner(model, microBatchTokens=tokens).learn(groups, 1)
        assert (result["loss"], result["grad_norm"]) == pytest.approx(
            (expected.item(), norm.item()), rel=1e-4
        )


def test_gradient_checkpointing_changes_no_result(model):
    results = [
        learner(model, gradientCheckpointing=on).learn([group(lengths=[5, 9])], 1) for on in (False, True)
    ]
    assert results[0] == pytest.approx(results[1])


def test_lora_trains_only_the_adapter(model):
    adapted = learner(model, lora={"rank": 2, "targetModules": ["q_proj"]})
    adapted.learn([group()], 1)
    assert sum(each.numel() for each in adapted.optimizer.masters.values()) == 2 * 2 * (64 + 64)
    original = dict(tiny_model.make_model().named_parameters())
    changed = [
        name for name in original if not torch.equal(adapted.exported.tensor("merged", name), original[name])
    ]
    assert changed == [f"model.layers.{layer}.self_attn.q_proj.weight" for layer in (0, 1)]


def test_a_lora_target_that_does_not_exist_is_named(model):
    with pytest.raises(SpecError, match=r"targetModules: .* no linear module qproj"):
        learner(model, lora={"targetModules": ["v_proj", "qproj"]})


def test_a_batch_without_spread_still_measures_the_gap(model):
    result = learner(model).learn([group([1, 1])], 1)
    assert result["grad_norm"] == 0 < result["logprob_diff"]


def test_the_reference_is_the_model_with_its_adapter_off(model):
    training = {"lora": {}, "learningRate": 0.01}
    adapted = plain.learner(model, harness.spec(training=training, algorithm={"klCoef": 0.1}))
    first, second = (adapted.learn([group()], step)["kl"] for step in (1, 2))
    assert first == 0 < second


def test_several_updates_a_batch_are_clipped_against_the_weights_before_them(model):
    algorithm = {"miniBatches": 2, "epochs": 2, "importanceCorrection": "none", "clip": 0.01}
    trained = plain.learner(model, harness.spec(algorithm=algorithm))
    assert trained.learn([group(), group(prompt_ids=[7])], 1)["clipped_fraction"] > 0.25
    assert trained.optimizer.updates == 4


def test_missing_logprobs_are_the_trainers_own(model):
    lacking, exact = group(lengths=[3, 5]), group(lengths=[3, 5])
    [episodes] = mini_batches([exact], harness.spec())
    for one, other, own in zip(
        lacking.samples, exact.samples, learner(model).logprobs(episodes).split([3, 5]), strict=True
    ):
        one.logprobs, other.logprobs = None, own.tolist()
    without, known = (learner(model).learn([each], 1) for each in (lacking, exact))
    assert without["grad_norm"] == pytest.approx(known["grad_norm"]) and without["logprob_diff"] is None


def test_bf16_computes_near_fp32_over_fp32_masters(model):
    spec = harness.spec()
    spec.model.dtype = "bfloat16"
    rounded = plain.learner(model, spec)
    assert rounded.learn([group()], 1)["grad_norm"] == pytest.approx(
        learner(model).learn([group()], 1)["grad_norm"], rel=0.03
    )
    for name, master in rounded.optimizer.masters.items():
        assert master.dtype == torch.float32 and torch.equal(
            rounded.exported.tensor("merged", name), master.bfloat16()
        )


def optimizer_of(layer, dtype, **training):
    return Optimizer(layer, harness.spec(training=training).training, dtype, Ranks(CPU))


@pytest.mark.parametrize("kind", ["adamw", "adamw_8bit"])
def test_steps_too_small_for_bf16_add_up_in_the_master_weights(kind):
    layer = torch.nn.Linear(64, 128, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimizer = optimizer_of(layer, torch.bfloat16, optimizer=kind)
    for _ in range(100):
        layer.weight.sum().backward()
        optimizer.step(1e-4)
    assert layer.weight.dtype == torch.bfloat16
    assert layer.weight[0, 0].item() == pytest.approx(0.99, abs=0.002)


def test_the_gradient_is_clipped_and_its_norm_is_from_before():
    layer = torch.nn.Linear(1, 1, bias=False)
    optimizer = optimizer_of(layer, torch.float32, maxGradNorm=0.5)
    (7 * layer.weight).sum().backward()
    assert optimizer.step(1e-3) == pytest.approx(7)
    assert optimizer.read("exp_avg", "weight").item() == pytest.approx(0.1 * 0.5, rel=1e-4)


def test_a_gradient_that_is_not_finite_changes_nothing_and_is_counted(model):
    trained, poisoned = learner(model), group()
    poisoned.samples[0].logprobs = [-1e6] * 2  # These make the ratio overflow.
    result = trained.learn([poisoned], 1)
    assert (result["skipped_updates"], result["grad_norm"], trained.optimizer.updates) == (1, None, 0)
    assert trained.learn([group()], 1) == learner(model).learn([group()], 1)


def gradient_of(learner, groups):
    [batches] = learner.shares(groups)[0].mini_batches
    learner._backward(learner._packs(batches), 1)
    return torch.cat([each.grad.flatten() for each in learner.optimizer.masters.values()])


def test_a_teacher_adds_its_weighted_gap_to_the_advantages_of_its_own_environment(model):
    spec = harness.spec(environment={"teacher": {"name": "some/teacher", "weight": 0.5}})
    taught, expected = ([group(lengths=[2, 3]), group([None, None]), group(lengths=[4, 1])] for _ in range(2))
    taught[2].environment = "without a teacher"
    advantage = 0.5 / (0.5**0.5 + 1e-4)
    for index, base in enumerate([-advantage, advantage, 0, 0]):
        ours, theirs = (each[index // 2].samples[index % 2] for each in (taught, expected))
        ours.teacher_logprobs = [-1.0 - 2 * place for place in range(ours.written)]
        theirs.advantages = [base + 0.5 * (each + 3.75) for each in ours.teacher_logprobs]
    torch.testing.assert_close(
        gradient_of(plain.learner(model, spec), taught),
        gradient_of(plain.learner(model, harness.spec()), expected),
    )


def test_the_entropy_bonus_is_that_of_the_whole_distribution_even_without_an_advantage(model, monkeypatch):
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 200)
    tied = group([1, 1], lengths=[4, 6])
    reference, entropies = tiny_model.make_model(), []
    for own in tied.samples:
        own.temperature = 0.1
        logits = reference(torch.tensor([tied.prompt_ids + own.token_ids])).logits[0, 1:-1] / 0.1
        entropies.append(torch.distributions.Categorical(logits=logits).entropy())
    (-0.3 * torch.cat(entropies).mean()).backward()
    ours = gradient_of(plain.learner(model, harness.spec(algorithm={"entropyCoef": 0.3})), [tied])
    assert (
        plain.relative_error(ours, torch.cat([each.grad.flatten() for each in reference.parameters()])) < 1e-5
    )
