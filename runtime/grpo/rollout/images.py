"""Keeps the images of groups on the rollout API's volume, until the trainer has copied them to the outputs.

A group only names its images. They lie in a folder for the version that sampled it, so that old ones can be deleted
without reading the ledger.
"""

import asyncio
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse

from grpo.clients.messages import IMAGE_NAME
from grpo.clients.rollout import IMAGES
from grpo.images.pictures import MAX_PIXELS
from grpo.outputs.files import flush
from grpo.plumbing.http.bodies import BodyLimit
from grpo.plumbing.http.serving import TokenGuard, new_app

Name = Annotated[str, fastapi.Path(pattern=IMAGE_NAME)]
Step = Annotated[int, fastapi.Path(ge=0)]


def create_app(state: Path, token: str) -> FastAPI:
    app, root = new_app("Images"), state / "images"
    app.add_middleware(BodyLimit, limit=lambda: 4 * MAX_PIXELS)
    app.add_middleware(TokenGuard, token=token)

    @app.put(IMAGES + "/{step}/{name}")
    async def write(step: Step, name: Name, request: Request) -> None:
        try:
            await asyncio.to_thread(_write, root / str(step) / name, await request.body())
        except OSError as error:
            raise HTTPException(
                507, f"an image cannot be stored: {error.strerror}; raise storage.ledgerSize"
            ) from None

    @app.get(IMAGES + "/{step}/{name}")
    def read(step: Step, name: Name) -> FileResponse:
        if not (file := root / str(step) / name).exists():
            raise HTTPException(404, f"there is no image {name}")
        return FileResponse(file)

    @app.delete(IMAGES + "/{step}")
    def delete_before(step: Step) -> None:
        for folder in root.glob("*"):
            if int(folder.name) < step:
                shutil.rmtree(folder, ignore_errors=True)

    return app


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".", delete=False) as partial:
        partial.write(content)
    flush(Path(partial.name))
    Path(partial.name).replace(file)
