"""The arguments and options that several commands take, so that each has one name and one meaning."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(metavar="FILE", help="A GRPORun file.", show_default=False)]
RunName = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run's output folder, or its name on the cluster.", show_default=False
    ),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the outputs.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Change a field of the spec, as in training.steps=5."),
]
Base = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where relative paths start.", show_default="FILE's folder")
]
Gpus = Annotated[str | None, typer.Option(help="The GPUs to use, as in 0,1.", show_default="all")]
AcceptChanges = Annotated[
    bool,
    typer.Option("--accept-changes", help="Resume though the experiment has changed, and record the change."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Cluster = Annotated[bool, typer.Option("--cluster", help="Run on the cluster, through kubectl.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace.", show_default="kubectl's")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context.", show_default="kubectl's")]
