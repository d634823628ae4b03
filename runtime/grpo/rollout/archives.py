"""Keeps archives on the rollout API's volume for the other pods: the run's files, and its installed packages."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse

from grpo.clients.archives import MAX_PACKAGES_BYTES, PREFIX, file_of, keep_only
from grpo.outputs.files import flush
from grpo.plumbing.http.serving import TokenGuard, new_app


def create_app(state: Path, token: str) -> FastAPI:
    app = new_app("Archives")
    app.add_middleware(TokenGuard, token=token)

    @app.get(PREFIX + "/{name}")
    def read(name: Annotated[str, fastapi.Path(pattern=r"^(files|packages)-[0-9a-f]{64}$")]) -> FileResponse:
        if not (file := file_of(state, name)).exists():
            raise HTTPException(404, f"there is no archive {name}")
        return FileResponse(file)

    @app.put(PREFIX + "/{name}")
    async def write(
        name: Annotated[str, fastapi.Path(pattern=r"^packages-[0-9a-f]{64}$")], request: Request
    ) -> bool:
        """Stores an archive unless there is one of this name, and returns whether it did."""
        (file := file_of(state, name)).parent.mkdir(exist_ok=True)
        try:
            with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".", buffering=0) as partial:
                async for chunk in request.stream():
                    if partial.tell() + len(chunk) > MAX_PACKAGES_BYTES:
                        raise HTTPException(
                            413, f"the archive is over the limit of {MAX_PACKAGES_BYTES:,} bytes"
                        )
                    partial.write(chunk)
                await asyncio.to_thread(flush, Path(partial.name))
                file.hardlink_to(partial.name)
        except FileExistsError:
            return False
        except OSError as error:
            raise HTTPException(507, f"the archive cannot be stored: {error.strerror}") from None
        keep_only(file)
        return True

    return app
