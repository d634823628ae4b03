import harness
import plain
import pytest
import tiny_model
import torch
from harness import group
from transformers import AutoModelForSequenceClassification

from grpo.algorithms.episodes import mini_batches
from grpo.models import value_model
from grpo.models.forward.packing import pack
from grpo.outputs.folder import Outputs
from grpo.spec import SpecError
from grpo.trainer.learning.rank_group import JoinedRanks, RankGroup
from grpo.trainer.saving import checkpoints

GROUPS = [group([n % 2], lengths=[n + 2], prompt_ids=[3, 4 + n % 2]) for n in range(6)]


def with_critic(model, /, training=None, **settings):
    algorithm = {"advantage": "critic", "critic": settings}
    spec = harness.spec(model=model, algorithm=algorithm, sampling={"groupSize": 1}, training=training or {})
    return plain.learner(model, spec), spec


def weights(optimizer):
    return torch.cat([each.flatten() for each in optimizer.masters.values()]).clone()


@pytest.mark.parametrize("training", [{}, {"lora": {"rank": 4}}], ids=["full", "lora"])
def test_the_critic_learns_alone_until_it_has_warmed_up(model, training):
    learner, _ = with_critic(model, training, warmupSteps=20, learningRate=3e-3)
    before = weights(learner.optimizer)
    steps = [learner.learn(GROUPS, step) for step in range(1, 21)]
    assert torch.equal(weights(learner.optimizer), before)
    assert (steps[0]["value"], steps[0]["explained_variance"], steps[0]["grad_norm"]) == (0, 0, None)
    assert steps[0]["value_loss"] == pytest.approx((3 + 5 + 7) / 27 / 2)
    assert steps[-1]["explained_variance"] > 0.6 and steps[-1]["value_loss"] < steps[0]["value_loss"] / 3
    assert learner.learn(GROUPS, 21)["grad_norm"] > 0
    assert not torch.equal(weights(learner.optimizer), before)


@pytest.mark.parametrize("tied", [True, False])
def test_a_reward_model_starts_with_its_own_scores(model, tmp_path, tied):
    judge = tiny_model.save_classifier(tmp_path, hidden_size=32, tie_word_embeddings=tied)
    learner, spec = with_critic(model, model=str(judge))
    [episodes] = mini_batches(GROUPS[3:4], spec)
    values = value_model.values(learner.critic.policy, pack(episodes, plain.CPU), frozen=True)
    ids, theirs = (
        episodes[0].prompt_ids + episodes[0].token_ids,
        AutoModelForSequenceClassification.from_pretrained(judge),
    )
    expected = [theirs(torch.tensor([ids[:end]])).logits.item() for end in range(2, len(ids))]
    assert values.tolist() == pytest.approx(expected, abs=1e-6)
    assert len(weights(learner.critic.optimizer)) == theirs.num_parameters()


def test_a_reward_model_with_another_kind_of_head_is_refused(model, tmp_path):
    with pytest.raises(SpecError, match=r"critic\.model: the head of .* must be a single row"):
        with_critic(model, model=str(tiny_model.save_classifier(tmp_path, num_labels=2)))


def test_a_sample_without_a_reward_teaches_neither_model(model):
    results = []
    for extra in ([], [group([None], lengths=[9])]):
        learner, spec = with_critic(model)
        spec.algorithm.loss = "dr_grpo"
        metrics = learner.learn(GROUPS + extra, 1)
        results.append([metrics[name] * len(GROUPS + extra) for name in ("grad_norm", "value_grad_norm")])
    assert results[0] == pytest.approx(results[1])


def test_a_checkpoint_brings_back_only_the_critic_that_the_spec_names(model, tmp_path):
    (learner, spec), outputs = with_critic(model), Outputs(tmp_path / "out")
    learner.learn(GROUPS, 1)
    writer = checkpoints.CheckpointWriter(outputs, spec, RankGroup(learner))
    writer.start(1, {}, lambda: None)
    writer.wait()
    same, other = (
        with_critic(model)[0],
        with_critic(model, model=str(tiny_model.save(tmp_path / "other", seed=1)))[0],
    )
    fresh = weights(other.critic.optimizer)
    for each in (same, other):
        each.restore(outputs.checkpoint(1), weights_only=False)
    assert (same.critic.steps, other.critic.steps) == (1, 0)
    assert torch.equal(weights(other.critic.optimizer), fresh)
    assert same.learn(GROUPS, 2) == learner.learn(GROUPS, 2)
    assert torch.equal(weights(same.critic.optimizer), weights(learner.critic.optimizer))

    (outputs.checkpoint(1) / "critic/exp_avg.0.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="critic is not a whole checkpoint"):
        checkpoints.verify(outputs.checkpoint(1), JoinedRanks(learner.ranks))
