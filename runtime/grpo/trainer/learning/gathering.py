"""Offers the weights of all the trainer's ranks to the first rank, which gathers a tensor when it is looked up."""

from torch import Tensor

from grpo.models.tensor_names import Computed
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
    if not layout.shares_weights:
        return weights_of(rank_group, "scaled" if layout.sync.sends_adapter else "merged")
    # The model will compute with the replica's tensors, so a new version exists only in the master weights.
    exported, optimizer = rank_group.learner.exported, rank_group.learner.optimizer
    cast = Computed(list(optimizer.masters), lambda name: optimizer.masters[name].to(exported.dtype))
    return Weights(cast, exported.aliases, optimizer.share_weights, optimizer.masters)
