"""Saves the groups on which a reward failed, for `grpo score` to replay."""

import json
import logging

from grpo.clients.rollout import RolloutClient
from grpo.outputs.folder import FAILED_GROUPS, Outputs
from grpo.plumbing.errors import RunError

MAX_BYTES = 2**26
"""Once the file reaches this size, no more groups are added to it."""

log = logging.getLogger(__name__)


def keep_saving(outputs: Outputs, rollout: RolloutClient) -> None:
    """Keep saving failed groups. This needs its own thread, since a reward may fail while the trainer computes."""
    saved: list[str] = []
    while True:
        groups = rollout.failed_groups(saved)
        saved = [group.id for group in groups]
        try:
            for group in groups:
                outputs.require_own()
                with (outputs.folder / FAILED_GROUPS).open("a", encoding="utf-8") as file:
                    if file.tell() < MAX_BYTES:
                        file.writelines(json.dumps(line) + "\n" for line in group.lines)
        except (OSError, RunError) as error:
            return log.warning("a failed group cannot be saved: %s", error)
