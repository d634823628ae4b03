"""The names and labels of a run's objects. No suffix ends in another, so two runs never need the same name."""

from dataclasses import dataclass

RUN_LABEL = "grpo.dev/run"
ROLE_LABEL = "grpo.dev/role"
REVISION_ANNOTATION = "grpo.dev/revision"
ESTIMATE_PREFIX = "estimate.grpo.dev/"
"""With a field's path, this is the annotation in which `grpo submit` repeats a value that it estimated."""
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
OWN_LABELS = (RUN_LABEL, ROLE_LABEL, MANAGED_BY_LABEL)
MANAGER = "grpo-operator"
CONTAINER = "grpo"


@dataclass(frozen=True)
class Names:
    run: str

    def pod(self, planned_name: str) -> str:
        return f"{self.run}-{planned_name}"

    def cache(self, planned_name: str) -> str:
        return f"{self.pod(planned_name)}-cache"

    @property
    def spec(self) -> str:
        return f"{self.run}-spec"

    @property
    def token(self) -> str:
        return f"{self.run}-token"

    @property
    def rollout(self) -> str:
        return f"{self.run}-rollout"

    @property
    def peers(self) -> str:
        return f"{self.run}-peers"

    @property
    def sandbox(self) -> str:
        return f"{self.run}-sandbox"

    @property
    def outputs(self) -> str:
        return f"{self.run}-outputs"

    @property
    def ledger(self) -> str:
        return f"{self.run}-ledger"

    @property
    def reader_prefix(self) -> str:
        return f"{self.run}-reader-"

    @property
    def selector(self) -> dict[str, str]:
        return {RUN_LABEL: self.run}

    @property
    def labels(self) -> dict[str, str]:
        return {**self.selector, MANAGED_BY_LABEL: MANAGER}
