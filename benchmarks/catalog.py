"""This module loads the workloads, our own cases and the peers' settings from the YAML files beside it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from benchmarks.common import BENCHMARKS_FOLDER, GRPO_RUN


@dataclass(frozen=True)
class Case:
    """A case is one way to train a workload. It is a row of cases.yaml or peers.yaml, which explain the fields."""

    is_peer: bool
    peer: str = "trl"
    options: Sequence[str] = ()
    overrides: Sequence[str] = ()
    must_reach_token_limit: bool = False

    @property
    def program(self) -> list[str]:
        start = (sys.executable, "-m", f"benchmarks.peers.{self.peer}_peer") if self.is_peer else GRPO_RUN
        return [*start, *self.options]


def load_cases(file_name: str, is_peer: bool) -> dict[str, Case]:
    rows = yaml.safe_load((BENCHMARKS_FOLDER / file_name).read_text())
    return {name: Case(is_peer, **fields) for name, fields in rows.items()}


WORKLOADS = {file.stem: file for file in sorted(BENCHMARKS_FOLDER.glob("workloads/*.yaml"))}
PEERS = load_cases("peers.yaml", is_peer=True)
CASES = load_cases("cases.yaml", is_peer=False) | PEERS
