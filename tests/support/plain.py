"""Computes what the trainer computes in the plain way: one sample at a time, through transformers' own forward."""

import random
from pathlib import Path

import torch

from grpo.models.forward.packing import Episode
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained, locate_critic
from grpo.models.ranks import Ranks
from grpo.spec.plan import plan
from grpo.trainer.learning.learner import Learner

CPU = torch.device("cpu")


def policy(model):
    return Policy(model, Ranks(model.device), model.dtype)


def learner(model, spec):
    source = Pretrained(str(model), None)
    return Learner(spec, plan(spec), source, Ranks(CPU), critic=critic_of(spec, source))


def critic_of(spec, policy):
    return spec.critic and (locate_critic(spec, Path(), {}) if spec.critic.model else policy)


def logprobs(model, episodes):
    rows = []
    for each in episodes:
        ids = torch.tensor(each.prompt_ids + each.token_ids, device=model.device)
        logits = model(ids[None]).logits[0, len(each.prompt_ids) - 1 : -1].float() / each.temperature
        values = logits.log_softmax(-1).gather(1, ids[len(each.prompt_ids) :, None])[:, 0]
        rows.append(values[[not any(a <= at < b for a, b in each.observed) for at in range(len(values))]])
    return torch.cat(rows)


def ragged_episodes(prompt_lengths, completion_lengths, temperature=1):
    generator = random.Random(0)

    def tokens(count):
        return [generator.randrange(47) for _ in range(count)]

    prompts = [tokens(length) for length in prompt_lengths]
    return [
        Episode(prompt, tokens(n), [0.0] * n, 1.0, 1.0, temperature)
        for prompt in prompts
        for n in completion_lengths
    ]


def gradient(model, values):
    """Return the gradient of a fixed, uneven mix of the values, so that errors cannot cancel."""
    model.zero_grad()
    (values * torch.linspace(-1, 2, len(values), device=values.device)).sum().backward()
    return torch.cat([parameter.grad.float().flatten() for parameter in model.parameters()])


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()
