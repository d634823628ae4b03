"""Writes the trainer's weights among the outputs, as a model or an adapter that others can load."""

from pathlib import Path

from grpo.models.trained import saving
from grpo.outputs.checkpoint import Origin
from grpo.outputs.folder import Outputs
from grpo.trainer.learning.gathering import weights_of
from grpo.trainer.learning.rank_group import RankGroup


def save_model(outputs: Outputs, folder: Path, rank_group: RankGroup, origin: Origin) -> None:
    """Save the model with any adapter merged in."""
    partial, model = outputs.begin(folder), rank_group.learner.policy.model
    saving.save_model(partial, model, weights_of(rank_group, "merged").tensors, origin)
    outputs.complete(partial, folder)


def save_adapter(outputs: Outputs, folder: Path, rank_group: RankGroup, origin: Origin) -> None:
    partial = outputs.begin(folder)
    saving.save_adapter(partial, weights_of(rank_group, "adapter").tensors, origin)
    outputs.complete(partial, folder)
