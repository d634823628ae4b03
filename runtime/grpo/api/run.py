"""A run as an object, from a file or from Python values."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_camel

from grpo.api.answers import Evaluation, Result, Score, Validation
from grpo.api.values import with_plain_values
from grpo.spec import API_VERSION, KIND, GRPORun, RunSpec, parse_run
from grpo.spec.load import apply_override, read_document, set_field

if TYPE_CHECKING:
    from grpo.cluster.kubectl import Kubectl
    from grpo.cluster.packing import Packed

PathLike = str | os.PathLike[str]
Gpus = str | Sequence[int] | None


def load(
    file: PathLike,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    base: PathLike | None = None,
    quiet: bool = False,
) -> "Run":
    """Reads a `GRPORun` file.

    `overrides` changes its fields, as in `{"training.steps": 5}` or `["training.steps=5"]`. A value may be anything
    that `build` takes. Relative paths start from `base`, which is the file's folder unless it is given.
    """
    document = read_document(Path(file), KIND)
    if isinstance(overrides, Mapping):
        for path, value in overrides.items():
            set_field(document, path, value, path)
    else:
        for override in [overrides] if isinstance(overrides, str) else overrides:
            apply_override(document, override)
    return _run_of(document, Path(base or Path(file).parent), quiet)


def build(name: str = "run", *, base: PathLike = ".", quiet: bool = False, **spec: Any) -> "Run":
    """Makes a run from the fields of a spec, such as `model`, `environments` and `training`.

    Their contents are written as in the file, with three more choices. `model` may be just a name, a dataset may be a
    list of rows, and a reward, a tool or an agent may be the function or class itself.
    """
    fields = {to_camel(key) if "_" in key else key: value for key, value in spec.items()}
    document = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": fields}
    if isinstance(fields.get("model"), str | os.PathLike):
        fields["model"] = {"name": fields["model"]}
    return _run_of(document, Path(base), quiet)


def _run_of(document: dict[str, Any], base: Path, quiet: bool) -> "Run":
    return Run(parse_run(with_plain_values(document, base.absolute())), base.absolute(), quiet)


@dataclass(frozen=True)
class Run:
    """A checked spec. Its methods raise `SpecError` for input that cannot be used, and `RunError` for a failure."""

    resource: GRPORun
    base: Path
    """The folder that relative paths start from."""
    quiet: bool = False
    """Whether progress and warnings are left unprinted."""

    @property
    def spec(self) -> RunSpec:
        return self.resource.spec

    def validate(self, *, show: int = 0, gpu_memory: float | None = None) -> Validation:
        """Checks the data, the rewards and `startFrom`, without loading weights.

        It prints `show` prompts as the model sees them, and refuses a run that does not fit `gpu_memory` GiB.
        """
        from grpo.api import checks

        with self._printing():
            return checks.validate(self.resource, self.base, show, gpu_memory)

    def score(
        self,
        completions: PathLike | Iterable[Mapping[str, Any]],
        *,
        held_out: bool = False,
        on_score: Callable[[Score], None] = lambda _: None,
    ) -> list[Score]:
        """Tries the rewards on completions like `{"row": 0, "completion": "..."}`, or on a file of such lines."""
        from grpo.api import checks

        with self._printing():
            return checks.score(self.spec, self.base, completions, held_out, on_score)

    def train(self, output: PathLike, *, gpus: Gpus = None, accept_changes: bool = False) -> Result:
        """Trains on this machine, or resumes the run in `output`, and returns when it is complete."""
        from grpo.api import launching

        with self._printing():
            return launching.train(self._copy(accept_changes), self.base, Path(output), _listed(gpus))

    def evaluate(
        self,
        output: PathLike,
        *,
        model: PathLike | None = None,
        training_rows: bool = False,
        gpus: Gpus = None,
        cluster: bool = False,
        namespace: str | None = None,
        context: str | None = None,
    ) -> Evaluation:
        """Evaluates a hub name, a model's folder, an adapter or a checkpoint, or else what the run starts from."""
        from grpo.api import evaluating

        with self._printing():
            named = None if model is None else os.fspath(model)
            resource = evaluating.evaluation_of(self.resource, self.base, named, training_rows, cluster)
            if cluster:
                return evaluating.on_cluster(
                    resource, self.base, Path(output), self._kubectl(namespace, context)
                )
            return evaluating.here(resource, self.base, Path(output), _listed(gpus))

    def submit(
        self,
        *,
        namespace: str | None = None,
        context: str | None = None,
        accept_changes: bool = False,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Applies the run to the cluster with its local files, and returns the resource. It does not wait for it."""
        from grpo.api.display import tell, warn
        from grpo.cluster.kubectl import Kubectl
        from grpo.cluster.submit import apply

        with self._printing():
            kubectl = Kubectl(namespace, context)
            packed = self._packed(accept_changes, None if dry_run else kubectl)
            if not dry_run:
                tell(apply(kubectl, packed, tell).strip())
            elif packed.bundled:
                warn(
                    f"{min(packed.bundled)} is among {len(packed.bundled):,} file(s) that do not fit in spec.files, "
                    "so this run starts only once `grpo submit` has uploaded them"
                )
            return packed.document

    def render(self, *, namespace: str | None = None) -> str:
        """Returns, as YAML, the objects that the operator would create."""
        from grpo.cluster.submit import rendered

        with self._printing():
            return rendered(self._packed(False, None).document, namespace)

    def _packed(self, accept_changes: bool, kubectl: "Kubectl | None") -> "Packed":
        from grpo.api.display import warn
        from grpo.cluster.submit import sized

        return sized(self._copy(accept_changes), self.base, warn, kubectl)

    def _kubectl(self, namespace: str | None, context: str | None) -> "Kubectl":
        from grpo.cluster.kubectl import Kubectl

        return Kubectl(namespace or self.resource.metadata.namespace, context)

    def _copy(self, accept_changes: bool) -> GRPORun:
        """A launch fills in what depends on the machine, and so gets a copy."""
        resource = self.resource.model_copy(deep=True)
        if accept_changes:
            resource.spec.accept_changes = datetime.now(UTC).isoformat()
        return resource

    def _printing(self) -> Any:
        from grpo.api.display import silenced

        return silenced(self.quiet)


def _listed(gpus: Gpus) -> str | None:
    return gpus if gpus is None or isinstance(gpus, str) else ",".join(map(str, gpus))
