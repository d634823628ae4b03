"""Writes the model card that goes with a trained model or adapter."""

from pathlib import Path

import yaml

from grpo.outputs.checkpoint import Origin


def write_card(folder: Path, origin: Origin, is_adapter: bool, is_wrapped: bool) -> None:
    """A card may be published, so of a model in a local folder it gives only the last name."""
    on_hub, library = not Path(origin.model).is_absolute(), "peft" if is_adapter else "transformers"
    base = _code(origin.model if on_hub else Path(origin.model).name)
    header = {
        **({"base_model": origin.model} if on_hub else {}),
        "library_name": library,
        "pipeline_tag": "text-generation",
        "tags": ["grpo", "grpo-operator"],
    }
    facts = ({"Base model's revision": origin.revision} if origin.revision else {}) | origin.facts
    if origin.lora:
        facts["LoRA"] = f"rank {origin.lora.rank}, alpha {origin.lora.alpha}"
    loader = "AutoModelForImageTextToText" if is_wrapped else "AutoModelForCausalLM"
    lines = [
        f"---\n{yaml.safe_dump(header)}---\n",
        f"# {'An adapter for ' if is_adapter else ''}{base}, trained with GRPO\n",
        "It was trained with grpo-operator. The settings are those of its last step.\n",
        *(f"- {name}: {_code(value)}" for name, value in facts.items()),
        "\nTo load it, give its folder or its name on the hub as `PATH`:\n",
        f'```python\nfrom transformers import {loader}\n\nmodel = {loader}.from_pretrained("PATH")\n```\n',
    ]
    (folder / "README.md").write_text("\n".join(lines), encoding="utf-8")


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"
