"""Our advantages and the critic's loss, against the functions of verl's `core_algos` on padded rows."""

import ast
import collections
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import harness
import plain
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from grpo.algorithms.episodes import mini_batches
from grpo.models import value_model
from grpo.models.forward.packing import pack

SOURCE = Path(sys.prefix, "verl/verl")
"""`make test` unpacks verl there. Importing it would need Ray, so only its plain functions are loaded."""


def functions_of(file, **names):
    tree = ast.parse((SOURCE / file).read_text())
    functions = [each for each in tree.body if isinstance(each, ast.FunctionDef)]
    for each in functions:
        each.decorator_list = []
    names |= {"torch": torch, "defaultdict": collections.defaultdict}
    exec("from __future__ import annotations\n" + ast.unparse(ast.Module(functions, [])), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def verl():
    if not SOURCE.exists():
        pytest.skip("`make test` installs verl")
    return functions_of("trainer/ppo/core_algos.py", verl_F=functions_of("utils/torch_functional.py"))


def make_groups(size):
    generator, groups = random.Random(size), []
    for number in range(5):
        rewards = [0.5 if number == 2 else generator.uniform(-1, 2) for _ in range(size)]
        lengths = [generator.randint(1, 30) for _ in rewards]
        groups.append(group := harness.group(rewards, lengths=lengths, prompt_ids=range(3, 5 + number)))
        for sample in group.samples:
            if len(sample.token_ids) > 12:
                sample.observed, sample.logprobs = [(2, 5), (8, 10)], sample.logprobs[5:]
    return groups


def padded(groups):
    """Returns verl's mask of written tokens, and its rewards, each of which is on a row's last token."""
    masks, rewards = [], []
    for sample in (sample for group in groups for sample in group.samples):
        places = range(len(sample.token_ids))
        masks.append(torch.tensor([float(not any(a <= at < b for a, b in sample.observed)) for at in places]))
        rewards.append(torch.tensor([sample.reward * (at == places[-1]) for at in places]))
    return pad_sequence(masks, batch_first=True), pad_sequence(rewards, batch_first=True)


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("advantage", "size"),
    [
        ("rloo", 2),
        ("rloo", 5),
        ("reinforce_plus_plus", 1),
        ("reinforce_plus_plus", 4),
        ("reinforce_plus_plus_baseline", 4),
    ],
)
def test_a_baseline_gives_verls_advantages(verl, advantage, size):
    groups, spec = make_groups(size), harness.spec(algorithm={"advantage": advantage})
    mask, rewards = padded(groups)
    index = [number for number in range(len(groups)) for _ in range(size)]
    theirs, _ = getattr(verl, f"compute_{advantage}_outcome_advantage")(
        rewards, mask, index=index, config=SimpleNamespace(gamma=1)
    )
    [episodes] = mini_batches(groups, spec)
    close(pack(episodes, plain.CPU).advantages, theirs[mask.bool()])


@pytest.mark.parametrize(("gamma", "gae_lambda"), [(1, 1), (1, 0.95), (0.9, 0.7), (0.99, 0)])
@pytest.mark.parametrize(
    ("loss", "mode", "size"), [("dapo", "token-mean", 1), ("grpo", "seq-mean-token-mean", 3)]
)
def test_gae_and_the_value_loss_are_verls(verl, model, gamma, gae_lambda, loss, mode, size):
    settings = {"gamma": gamma, "gaeLambda": gae_lambda, "clip": 0.2}
    spec = harness.spec(algorithm={"advantage": "critic", "critic": settings, "loss": loss})
    critic, groups = plain.learner(model, spec).critic, make_groups(size)
    head, (mask, rewards) = critic.policy.model.value_head, padded(groups)
    [episodes] = mini_batches(groups, spec)
    batches = [pack(part, plain.CPU) for part in (episodes[:1], episodes[1:3], episodes[3:])]

    def values():
        # An observed token gets a value that would show if it were used.
        own = torch.cat([value_model.values(critic.policy, each) for each in batches])
        return torch.full_like(mask, 7).masked_scatter(mask.bool(), own)

    torch.manual_seed(0)
    head.data.normal_(std=0.1)
    metrics, before = critic.estimate(batches), values().detach()
    advantages, returns = verl.compute_gae_advantage_return(rewards, before, mask, gamma, gae_lambda)
    close(torch.cat([each.advantages for each in batches]), advantages[mask.bool()])
    close(torch.cat([each.returns for each in batches]), returns[mask.bool()])
    explained = 1 - (returns - before)[mask.bool()].var() / returns[mask.bool()].var()
    assert metrics["explained_variance"] == pytest.approx(explained.item(), rel=1e-4)

    head.data += 0.03 * torch.randn_like(head)
    theirs, clipped = verl.compute_value_loss(values(), returns, before, mask, 0.2, mode)
    [gradient] = torch.autograd.grad(theirs, head)
    close(sum(map(critic.backward, batches)), theirs.detach())
    close(critic.optimizer.masters["value_head"].grad, gradient)
    assert 0 < clipped < 1
