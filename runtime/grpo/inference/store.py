"""Receives weight files over HTTP, so that a trainer and its replicas need no common volume."""

import re

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from grpo.clients.replica import FILES
from grpo.clients.weight_files import folder_of, make_folder
from grpo.plumbing.http.serving import refusal


async def store_file(scope: Scope, receive: Receive, send: Send) -> None:
    """`PUT /grpo/files/VERSION/NAME?keep=N` keeps the N newest versions, and answers with this one's folder."""
    request = Request(scope, receive)
    found = re.fullmatch(rf"{FILES}/(\d+\.\d+)/(\w+\.(?:json|safetensors))", scope["path"])
    keep = request.query_params.get("keep", "")
    if request.method != "PUT" or not found or not re.fullmatch(r"[1-9]\d{0,3}", keep):
        return await refusal(400, f"expected PUT {FILES}/VERSION/NAME?keep=N")(scope, receive, send)

    folder = folder_of(found[1])
    make_folder(folder, int(keep))
    with (folder / found[2]).open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
    await JSONResponse(str(folder))(scope, receive, send)
