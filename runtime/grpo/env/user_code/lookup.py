"""Finds the code that a spec names, and checks that it can be called.

This is apart from `code.py`, which every pool process imports, so that those start without the spec's models.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from grpo.data.files import Files
from grpo.env.user_code.code import Code, imported_files, signature_of
from grpo.env.user_code.imports import local_imports, module_files
from grpo.env.user_code.pinning import copy_of
from grpo.env.user_code.pool import LOAD_SECONDS, Fault, ProcessPool
from grpo.spec import SpecError

MAX_MODULES = 2000


def find_code(
    reference: str, field: str, files: Files, pool: ProcessPool, args: dict[str, Any] | None = None
) -> Code:
    """Returns the code, and pins the local modules that it is made of."""
    source, _, name = reference.rpartition(":")
    code = _located(source, field, files)
    # If the module cannot be imported, `examine` reports that.
    pin(_modules(code, files, pool, lambda _: None), code, files)
    given = None if args is None else json.dumps(args, default=str)
    return dataclasses.replace(code, name=name, args=given, copies=files.copies)


def find_script(name: str, field: str, files: Files) -> Path:
    """Returns a script that runs by itself, and hashes the local modules that it imports."""
    script = files.find_code(name, field)
    pin(local_imports([script], [script.parent]).files, Code(field, "", script), files)
    return script


def modules_of(source: str, field: str, files: Files, warn: Callable[[str], None]) -> list[Path]:
    """Returns the local files that a file or module needs. It is imported only if reading it is not enough."""
    with contextlib.closing(ProcessPool(1)) as pool:
        return _modules(_located(source, field, files), files, pool, warn)


def _located(source: str, field: str, files: Files) -> Code:
    if source.endswith(".py"):
        file = files.find_code(source, field)
        return Code(field, "", file, (file.parent, *files.folders))
    return Code(field, "", source, tuple(files.folders))


def _modules(code: Code, files: Files, pool: ProcessPool, warn: Callable[[str], None]) -> list[Path]:
    start = [code.module] if isinstance(code.module, Path) else module_files(code.module, code.search_path)
    found = local_imports(start, code.search_path)
    for file in found.files:
        files.settle(file)
    if not found.dynamic:
        return found.files
    try:
        with pool.process() as process:
            loaded = process.call(LOAD_SECONDS, imported_files, code.quietly())
            process.kill()  # It has read the modules before they were pinned.
    except Fault as fault:
        warn(
            f"{code.field}: {files.name_of(found.dynamic[0])} finds modules as it runs, and importing it here "
            f"{fault}; list those modules in spec.include"
        )
        return found.files
    more = [each for each in loaded if each not in found.files]
    return local_imports([*found.files, *more], [*code.search_path, *(each.parent for each in more)]).files


def pin(modules: list[Path], code: Code, files: Files) -> None:
    if len(modules) > MAX_MODULES:
        raise SpecError(
            f"{code.field}: imports over {MAX_MODULES:,} local modules; install them as a package"
        )
    files.copies.mkdir(parents=True, exist_ok=True)
    for file in modules:
        try:
            content = file.read_bytes()
        except OSError as error:
            raise SpecError(f"{code.field}: cannot read {file}: {error.strerror}") from None
        copy_of(file, files.copies).write_bytes(content)
        name = code.field if file == code.module else files.name_of(file)[-300:]
        files.hashes[name] = hashlib.sha256(content).hexdigest()


def examine(code: Code, pool: ProcessPool, look: Callable[[Any], Any] | None = None) -> Any:
    """Imports the code in a pool process, and returns its `Signature`, or the result of calling `look` on it."""
    try:
        with pool.process() as process:
            return process.call(LOAD_SECONDS, code.quietly().inspect_with, look or signature_of)
    except Fault as fault:
        raise SpecError(
            f"{code.field}: cannot load {code.name}: {str(fault).removeprefix('raised ')}"
        ) from None


def require_columns(
    code: Code, required: list[str], given: Collection[str], columns: Collection[str], dataset: str
) -> None:
    for name in required:
        if name == "solution" and name not in columns:
            raise SpecError(f"{dataset}.answerField: is required, since {code.name} needs answers")
        if name not in (*given, *columns):
            raise SpecError(
                f"{code.field}: {code.name} takes {name!r}, which is neither a column of {dataset} "
                f"({', '.join(columns)}) nor one of {', '.join(given)}"
            )
