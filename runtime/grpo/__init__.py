"""Train a language model with GRPO from one file.

    import grpo

    result = grpo.load("run.yaml").train("outputs/first")

`load` and `build` give a `Run`, whose methods do what the commands do.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grpo.api.answers import Evaluation, Result, Score, Status, Validation
    from grpo.api.exporting import export
    from grpo.api.projects import init
    from grpo.api.run import Run, build, load
    from grpo.api.watching import logs, status
    from grpo.plumbing.errors import RunError
    from grpo.spec import SpecError

__all__ = [
    "Evaluation",
    "Result",
    "Run",
    "RunError",
    "Score",
    "SpecError",
    "Status",
    "Validation",
    "build",
    "export",
    "init",
    "load",
    "logs",
    "status",
]

_MODULES = {
    **dict.fromkeys(("Evaluation", "Result", "Score", "Status", "Validation"), "api.answers"),
    **dict.fromkeys(("Run", "build", "load"), "api.run"),
    **dict.fromkeys(("logs", "status"), "api.watching"),
    "export": "api.exporting",
    "init": "api.projects",
    "RunError": "plumbing.errors",
    "SpecError": "spec",
}


def __getattr__(name: str) -> Any:
    """A name is imported when it is first used, since every process of a run imports this package."""
    if name == "sandbox":
        return importlib.import_module("grpo.sandbox")
    if name not in _MODULES:
        raise AttributeError(f"module 'grpo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"grpo.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
