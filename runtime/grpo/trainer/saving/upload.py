"""Copies a complete run's outputs to `output.url`."""

import functools
import io
import shutil
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import fsspec

from grpo.outputs.files import output_files
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.retries import patiently, raise_if_unavailable
from grpo.spec import RunSpec, SpecError


def check_destination(spec: RunSpec) -> None:
    """Write and remove a file at `output.url`, so that a wrong address or key is found before training."""
    if spec.output.url is None:
        return
    try:
        patiently("spec.output.url", functools.partial(_probe, spec.output.url, f".grpo-{uuid4().hex}"))
    except Exception as error:  # Each of fsspec's backends has errors of its own.
        raise_if_unavailable(error)
        raise SpecError(f"spec.output.url: cannot write to {spec.output.url}: {error}") from None


def upload(spec: RunSpec, folder: Path) -> None:
    """Upload the outputs. `summary.json` goes last, so whoever finds it there also finds the rest."""
    if spec.output.url is None:
        return
    for name in sorted(output_files(folder), key=lambda name: name == "summary.json"):
        try:
            with (folder / name).open("rb") as source:
                patiently("spec.output.url", functools.partial(_write, spec.output.url, name, source))
        except Exception as error:
            raise RunError(f"spec.output.url: cannot upload {name} to {spec.output.url}: {error}") from None


def _probe(url: str, name: str) -> None:
    _write(url, name, io.BytesIO())
    store, root = fsspec.url_to_fs(url)
    store.rm_file(f"{root.rstrip('/')}/{name}")


def _write(url: str, name: str, source: BinaryIO) -> None:
    source.seek(0)
    store, root = fsspec.url_to_fs(url)
    path = f"{root.rstrip('/')}/{name}"
    # The asynchronous backends are object stores, where making the folder could create a mistyped bucket.
    if not store.async_impl:
        store.makedirs(path.rpartition("/")[0], exist_ok=True)
    with store.open(path, "wb") as target:
        shutil.copyfileobj(source, target, 2**24)
