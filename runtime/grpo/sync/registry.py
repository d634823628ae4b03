"""Finds the link for each sync mode.

A mode is implemented by the module of this package that has the mode's name. That module's `connect` function
chooses the link class, since an option or the engine may call for a variant.
"""

import importlib
from collections.abc import Callable

from grpo.spec.sync_modes import SYNC_MODES
from grpo.sync.link import Link, LinkOptions

Connect = Callable[[LinkOptions], Link]

LINKS: dict[str, Connect] = {
    name: importlib.import_module(f"grpo.sync.{name}").connect for name in SYNC_MODES
}
