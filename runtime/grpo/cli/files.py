"""The commands that write a project or a model."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

import grpo


def init(
    template: Annotated[
        str,
        typer.Argument(
            metavar="TEMPLATE",
            help="math, tools, agent, code, reasoning-gym, or custom for a reward of your own.",
            show_default=False,
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.", show_default=False)],
) -> None:
    """Write a small project that runs on a CPU as it is."""
    from grpo.api.display import tell

    file = grpo.init(template, folder)
    tell(
        f"Wrote {file}. To train:\n  {shlex.join(['grpo', 'run', str(file), '--output', str(folder / 'out')])}"
    )


def export(
    checkpoint: Annotated[
        str,
        typer.Argument(
            metavar="CHECKPOINT",
            help="A checkpoints/step_N folder, a run's output folder for its newest, or an adapter to merge.",
            show_default=False,
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.", show_default=False)],
    adapter: Annotated[bool, typer.Option("--adapter", help="Write a LoRA run's adapter alone.")] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="M", help="The model that it was trained from.", show_default="the one it names"
        ),
    ] = None,
    push: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Also upload it to the Hugging Face hub.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Make a new repository public.")] = False,
) -> None:
    """Write a checkpoint as a model that from_pretrained and vllm serve load."""
    from grpo.api.display import tell

    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if push else "1")
    written = grpo.export(checkpoint, folder, adapter=adapter, model=model, push=push, public=public)
    tell(
        f"The {'adapter' if adapter else 'model'} is in {written}{f', and on the hub as {push}' if push else ''}"
    )
