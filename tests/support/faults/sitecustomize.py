"""Lets a test stop a role at a chosen point. Python runs this file as it starts, if its folder is on the path.

While `$FAULTS/POINT` exists, the first process to get there takes the file, and sends itself the signal in it.
"""

import functools
import importlib.machinery
import os
import sys
from pathlib import Path

POINTS = {
    "rollout": [
        "grpo.rollout.ledger:Ledger.submit:before",
        "grpo.rollout.ledger:Ledger.submit:after",
        "grpo.rollout.ledger:Ledger.publish:after",
        "grpo.rollout.ledger:Ledger.commit:before",
    ],
    "env": [
        "grpo.clients.rollout:RolloutClient.submit:before",
        "grpo.clients.rollout:RolloutClient.submit:after",
    ],
    "inference": [
        "grpo.inference.transformers_engine:Engine._answer:before",
        "grpo.inference.transformers_engine:Engine.pause:after",
        "grpo.sync.proof:fingerprints:before",
    ],
    "trainer": [
        "grpo.trainer.learning.adamw:AdamW.step:after",
        "grpo.clients.replica:ReplicaControl.pause:after",
        "grpo.clients.replica:ReplicaControl.resume:before",
        "grpo.clients.rollout:RolloutClient.publish:after",
        "grpo.outputs.journal:Journal._append:after",
        "grpo.trainer.learning.shards:checksum:before",
        "grpo.outputs.folder:Outputs.complete:before",
        "grpo.outputs.folder:Outputs.complete:after",
        "grpo.clients.rollout:RolloutClient.commit:before",
    ],
}


def spring(point):
    # A forked role has its name only from the fork on, which is after Python has run this file.
    *_, command, role = Path("/proc/self/cmdline").read_text().replace("\0", " ").split()
    if command != "role" or point not in POINTS.get(role, ()):
        return
    file = Path(os.environ["FAULTS"], point)
    try:
        number = int(file.read_text())
        file.unlink()
    except (FileNotFoundError, ValueError):
        return
    os.kill(os.getpid(), number)


def trapped(function, point):
    @functools.wraps(function)
    def call(*arguments, **named):
        if point.endswith("before"):
            spring(point)
        result = function(*arguments, **named)
        if point.endswith("after"):
            spring(point)
        return result

    return call


class Finder:
    def __init__(self, points):
        self._points = points

    def find_spec(self, name, path, target=None):
        if not (own := [point for point in self._points if point.startswith(f"{name}:")]):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_trap(module):
            execute(module)
            for point in own:
                *owners, attribute = point.split(":")[1].split(".")
                owner = functools.reduce(getattr, owners, module)
                setattr(owner, attribute, trapped(getattr(owner, attribute), point))

        spec.loader.exec_module = execute_and_trap
        return spec


if "FAULTS" in os.environ:
    sys.meta_path.insert(0, Finder([point for points in POINTS.values() for point in points]))
