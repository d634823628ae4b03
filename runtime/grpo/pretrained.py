"""Where a run's model comes from."""

from dataclasses import dataclass
from pathlib import Path

from grpo.spec import RunSpec, SpecError


@dataclass(frozen=True)
class Pretrained:
    name: str
    """A hub name, or a folder's full path."""
    revision: str | None


def locate_model(spec: RunSpec, base: Path, revision: str | None = None) -> Pretrained:
    name = spec.model.name
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        return Pretrained(str(folder.resolve()), None)
    if name.startswith((".", "/", "~")):
        raise SpecError(f"spec.model.name: there is no folder {folder}")
    return Pretrained(name, revision or spec.model.revision)
