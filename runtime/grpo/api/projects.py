"""Writes a small project that runs as it is."""

import os
from importlib import resources
from pathlib import Path

from grpo.spec import SpecError
from grpo.spec.schema import editors

TEMPLATES = ("math", "tools", "custom", "agent", "code", "reasoning-gym", "shapes")


def init(template: str, folder: str | os.PathLike[str]) -> Path:
    """Writes one of `TEMPLATES`, such as `math`, into a folder, and returns the path of its `run.yaml`.

    No file that is there already is replaced.
    """
    if template.lower() not in TEMPLATES:
        raise SpecError(f"TEMPLATE: there is no {template}; there are {', '.join(TEMPLATES)}")
    source, target = resources.files(__package__) / "templates" / template.lower(), Path(folder)
    files = {each.name: each.read_bytes() for each in source.iterdir() if each.is_file()}
    files["run.yaml"] = (
        f"# yaml-language-server: $schema=./{editors.FILE_NAME}\n".encode() + files["run.yaml"]
    )
    files[editors.FILE_NAME] = editors.text().encode()
    if taken := [name for name in sorted(files) if os.path.lexists(target / name)]:
        raise SpecError(f"DIR: {target} has a {taken[0]} already; choose another folder")
    try:
        target.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (target / name).write_bytes(content)
    except OSError as error:
        raise SpecError(f"DIR: cannot write to {target}: {error.strerror}") from None
    return target / "run.yaml"
