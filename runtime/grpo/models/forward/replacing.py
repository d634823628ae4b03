"""Replaces a module's forward pass through its class.

If it were set on the module itself, `torch.compile` would tell the layers apart by it, and compile each one anew.
"""

import functools
from collections.abc import Callable
from typing import Any


def replace_forward(module: Any, forward: Callable[..., Any] | None) -> None:
    """`forward` gets the module first, and can call its `own_forward`. With None, the module gets that back."""
    own = type(module).__bases__[0] if hasattr(module, "own_forward") else type(module)
    module.__class__ = _subclass(own, forward) if forward else own


@functools.cache
def _subclass(own: Any, forward: Callable[..., Any]) -> type:
    return type(
        own.__name__, (own,), {"forward": forward, "own_forward": own.forward, "__module__": own.__module__}
    )
