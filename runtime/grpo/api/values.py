"""Replaces the Python values in a spec, such as functions and lists of rows, by files that travel with it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grpo.spec import SpecError


def with_plain_values(document: dict[str, Any], base: Path) -> dict[str, Any]:
    """Whatever has the wrong form is left as it is, for the spec's own validation to name."""
    document = _copied(document)
    environments = spec.get("environments") if isinstance(spec := document.get("spec"), dict) else None
    if not (isinstance(spec, dict) and isinstance(environments, list)):
        return document
    files: dict[str, str] = {}

    def named(code: Any, field: str) -> Any:
        if not callable(code):
            return code
        from grpo.api.functions import reference_to

        return reference_to(code, field, base, files)

    for index, environment in enumerate(environments):
        if not isinstance(environment, dict):
            continue
        at = f"spec.environments[{index}]"
        for key in ("dataset", "evalDataset"):
            if isinstance(rows := environment.get(key), list) and rows and isinstance(rows[0], dict):
                files[name := f"{key}-{index}.jsonl"] = _as_lines(rows, f"{at}.{key}")
                environment[key] = {"path": name}
        for key in ("dataset", "evalDataset", "program"):
            if callable(own := environment.get(key)):
                own = environment[key] = {"function": own}
            if isinstance(own, dict) and "function" in own:
                own["function"] = named(own["function"], f"{at}.{key}.function")
        for key in filter(environment.__contains__, ("agent", "environmentFactory")):
            environment[key] = named(environment[key], f"{at}.{key}")
        if isinstance(tools := environment.get("tools"), list):
            tools[:] = [named(each, f"{at}.tools[{number}]") for number, each in enumerate(tools)]
        rewards: Any = environment.get("rewards")
        for number, reward in enumerate(rewards if isinstance(rewards, list) else ()):
            rewards[number] = reward = {"function": reward} if callable(reward) else reward
            if isinstance(reward, dict) and "function" in reward:
                reward["function"] = named(reward["function"], f"{at}.rewards[{number}]")
    if files and isinstance(own := spec.setdefault("files", {}), dict):
        spec["files"] = files | own
    return document


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_copied, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_lines(rows: list[Any], field: str) -> str:
    lines = []
    for index, row in enumerate(rows):
        try:
            lines.append(json.dumps(row) + "\n")
        except (TypeError, ValueError) as error:
            raise SpecError(f"{field}[{index}]: {error}") from None
    return "".join(lines)
