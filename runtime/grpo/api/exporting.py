"""Turns a checkpoint into a model or an adapter, and can push that to the hub."""

import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from grpo.models.pretrained import Pretrained, locate, pinned, read_config
from grpo.models.trained.fitting import check_fit
from grpo.models.trained.kinds import Kind, Trained, find_trained
from grpo.outputs.checkpoint import Origin
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError


def export(
    checkpoint: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    adapter: bool = False,
    model: str | os.PathLike[str] | None = None,
    push: str | None = None,
    public: bool = False,
) -> Path:
    """Writes a checkpoint as a model that `from_pretrained` and `vllm serve` load, and returns its folder.

    `checkpoint` may also be a run's output folder, or a PEFT adapter to merge. With `adapter`, a LoRA checkpoint is
    written as an adapter alone. `model` names the model that it was trained from, if that has moved. `push` names a
    repository on the hub, which is made private unless `public` is set.
    """
    trained, target = find_trained(os.fspath(checkpoint), "CHECKPOINT", Path.cwd()), Path(folder).absolute()
    if trained.kind == Kind.MODEL or (adapter and trained.kind == Kind.ADAPTER):
        raise trained.error(f"is {'an' if trained.kind == Kind.ADAPTER else 'a'} {trained.kind} already")
    if adapter and not trained.is_adapter:
        raise SpecError(f"--adapter: {trained.folder} is from a run without LoRA, and holds a whole model")
    if public and not push:
        raise SpecError("--public: has no effect without --push")
    _require_free(target, trained)
    origin = _origin(trained, None if model is None else os.fspath(model))
    if importlib.util.find_spec("torch") is None:
        raise SpecError("an export needs PyTorch: install grpo-operator with its `trainer` extra")
    if push:
        with _hub_errors(f"--push: cannot make {push}", SpecError):
            from huggingface_hub import HfApi

            repository = HfApi().create_repo(push, private=not public, exist_ok=True).repo_id
    with _staging(target) as partial:
        _write(trained, origin, adapter, partial)
    if push:
        with _hub_errors(f"the export is whole in {target}, but its upload to {push} failed", RunError):
            HfApi().upload_folder(
                repo_id=repository, folder_path=target, commit_message="Export a GRPO checkpoint"
            )
    return target


def _require_free(target: Path, trained: Trained) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise SpecError(f"DIR: {target} must be a new or empty folder")
    stored = trained.folder.resolve()
    if target.resolve().is_relative_to(stored.parent if stored.parent.name == "checkpoints" else stored):
        raise SpecError(f"DIR: {target} lies among the stored weights; choose another folder")


def _origin(trained: Trained, model: str | None) -> Origin:
    base = locate(model, "--model", Path.cwd(), None) if model else trained.base()
    origin = trained.origin() if trained.kind == Kind.CHECKPOINT else None
    if base is None:
        whose = (
            f"was trained from {origin.model}, which cannot be found" if origin else "does not name its model"
        )
        raise trained.error(f"{whose}; name that model with --model")
    if origin and origin.model == base.name:
        base = Pretrained(base.name, origin.revision)
    config = read_config(base := pinned(base, "--model"), "--model")
    list(check_fit(trained, base, config, None))
    if origin is None:
        if trained.kind == Kind.CHECKPOINT and trained.is_adapter:
            raise trained.error(
                "does not say what its adapter's alpha is; leave it in its run's output folder"
            )
        template = trained.folder / "chat_template.jinja"
        origin = Origin(
            model=base.name,
            dtype="float32" if str(config.dtype).endswith("float32") else "bfloat16",
            chat_templates={"default": template.read_text(encoding="utf-8")} if template.exists() else {},
        )
    return origin.model_copy(update={"model": base.name, "revision": base.revision})


def _write(trained: Trained, origin: Origin, adapter: bool, folder: Path) -> None:
    import torch

    from grpo.models.trained import saving, weights

    base = Pretrained(origin.model, origin.revision, images=origin.images)
    if adapter:
        return saving.save_adapter(folder, weights.adapter_tensors(trained, base), origin)
    saving.save_model(folder, *weights.merged(trained, base, getattr(torch, origin.dtype)), origin)


@contextlib.contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """The files appear in `target` once all are written, and a config comes last, since loading starts with that."""
    is_new = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SpecError(f"DIR: cannot write to {target}: {error.strerror}") from None
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as partial:
            yield Path(partial)
            for file in sorted(Path(partial).iterdir(), key=lambda file: file.name.endswith("config.json")):
                if file.is_file():  # safetensors creates files that only their owner can read.
                    file.chmod(target.stat().st_mode & 0o666)
                file.rename(target / file.name)
    except BaseException:
        if is_new:
            with contextlib.suppress(OSError):
                target.rmdir()
        raise


@contextlib.contextmanager
def _hub_errors(what: str, kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (
        Exception
    ) as error:  # The hub's client has errors of its own, and passes on those of its HTTP library.
        needs_login = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
        reason = (
            "log in with `hf auth login`, with a token that may write there" if needs_login else str(error)
        )
        raise kind(f"{what}: {' '.join(reason.split()):.300}") from None
