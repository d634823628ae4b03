"""Offers the weights of all the trainer's ranks to the first rank, which gathers a tensor when it is looked up."""

import functools
from dataclasses import replace

from torch import Tensor

from grpo.models.families import SYNCED_BUFFERS
from grpo.models.tensors.names import Computed
from grpo.models.tensors.vllm_names import as_vllm_loads
from grpo.spec.plan import Plan
from grpo.sync.transfer import Weights
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import RankGroup
from grpo.trainer.learning.weights import Form


def _tensor(learner: Learner, form: Form, name: str) -> Tensor:
    return learner.exported.tensor(form, name)


def weights_of(rank_group: RankGroup, form: Form) -> Weights:
    learner = rank_group.learner
    tensors = Computed(list(learner.exported.names(form)), lambda name: rank_group.call(_tensor, form, name))
    # Without shards or an adapter, the tensors are the model's own, so they need to be looked up only once.
    live = not learner.ranks.sharded and learner.adapter is None
    return Weights(dict(tensors) if live else tensors, learner.exported.aliases if form == "merged" else {})


def weights_to_sync(rank_group: RankGroup, layout: Plan) -> Weights:
    if layout.sync.sends_adapter:
        return weights_of(rank_group, "scaled")
    if layout.shares_weights:
        # The model will compute with the replica's tensors, so a new version exists only in the master weights.
        exported, optimizer = rank_group.learner.exported, rank_group.learner.optimizer
        frozen = [name for name in exported.names("merged") if name not in optimizer.masters]
        uncast = optimizer.masters | {name: exported.tensor("merged", name) for name in frozen}
        cast = Computed(list(uncast), lambda name: uncast[name].to(exported.dtype))
        weights = Weights(cast, exported.aliases, optimizer.share_weights, uncast)
    else:
        weights = weights_of(rank_group, "merged")
    return for_vllm(rank_group, weights) if layout.engine == "vllm" else weights


def for_vllm(rank_group: RankGroup, weights: Weights) -> Weights:
    model, trained = rank_group.learner.policy.model, weights.tensors
    weights = replace(weights, for_loader=functools.partial(as_vllm_loads, config=model.config))
    if not (buffers := {name: each for name, each in model.named_buffers() if name.endswith(SYNCED_BUFFERS)}):
        return weights
    # vLLM holds a scalar in the model's dtype, and a router's bias in fp32.
    dtype = rank_group.learner.exported.dtype
    buffers = {name: each.to(dtype) if each.numel() == 1 else each.float() for name, each in buffers.items()}
    every = Computed([*trained, *buffers], lambda name: buffers[name] if name in buffers else trained[name])
    return replace(weights, tensors=every, uncast=weights.uncast and {**weights.uncast, **buffers})
