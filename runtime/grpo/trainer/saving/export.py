"""Exports the trainer's weights, as a model that others can load."""

from pathlib import Path

from transformers import AutoTokenizer

from grpo.clients.messages import Inputs
from grpo.models.pretrained import Pretrained
from grpo.models.tensor_names import PEFT_PREFIX
from grpo.outputs.folder import Outputs
from grpo.spec import RunSpec
from grpo.trainer.learning.gathering import weights_of
from grpo.trainer.learning.rank_group import RankGroup
from grpo.trainer.saving.model_files import write_weights


def chat_templates(spec: RunSpec, inputs: Inputs) -> dict[str, str | None]:
    """Return each environment's chat template, in order of falling weight. None stands for the model's own."""
    chats = sorted((each for each in spec.environments if each.chat_template), key=lambda each: -each.weight)
    return {each.name: inputs.chat_templates.get(each.name) for each in chats}


def save_model(
    outputs: Outputs,
    folder: Path,
    rank_group: RankGroup,
    source: Pretrained,
    templates: dict[str, str | None],
) -> None:
    """Save the model in the dtype that the samplers served, with any adapter merged in."""
    model, partial = rank_group.learner.policy.model, outputs.begin(folder)
    write_weights(partial, model, weights_of(rank_group, "merged").tensors)
    model.config.dtype = rank_group.learner.exported.dtype
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(partial)
    model.generation_config.save_pretrained(partial)
    _save_tokenizer(partial, source, templates)
    outputs.complete(partial, folder)


def _save_tokenizer(folder: Path, source: Pretrained, templates: dict[str, str | None]) -> None:
    """Save the tokenizer with the first template as its default.

    If the environments use different templates, each is also saved under its environment's name.
    """
    tokenizer = AutoTokenizer.from_pretrained(source.name, revision=source.revision)
    if any(templates.values()):
        used = {name: own or tokenizer.get_chat_template() for name, own in templates.items()}
        first, *others = dict.fromkeys(used.values())
        tokenizer.chat_template = used | {"default": first} if others else first
    tokenizer.save_pretrained(folder)


def save_adapter(
    outputs: Outputs,
    folder: Path,
    rank_group: RankGroup,
    source: Pretrained,
    templates: dict[str, str | None],
) -> None:
    assert rank_group.learner.adapter
    partial = outputs.begin(folder)
    tensors = weights_of(rank_group, "adapter").tensors
    rank_group.learner.adapter.save(
        partial, {PEFT_PREFIX + name: each.cpu() for name, each in tensors.items()}
    )
    # The tokenizer is saved too, because the base model's has a different template.
    if any(templates.values()):
        _save_tokenizer(partial, source, templates)
    outputs.complete(partial, folder)
