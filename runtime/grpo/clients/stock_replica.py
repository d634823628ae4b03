"""A user's own `vllm serve`, which has none of our extensions, as `grpo check-sync --server` controls it."""

import json
import re
from pathlib import Path
from typing import Any

from grpo.clients.messages import Completion, Version
from grpo.clients.replica import Generation, ReplicaControl
from grpo.clients.weight_files import make_folder
from grpo.plumbing.errors import RunError
from grpo.plumbing.http.connection import Refused


class StockServer(ReplicaControl):
    kind = "server"

    def __init__(self, url: str, token: str, files: Path) -> None:
        """The server must be able to read the folder `files` under that same path."""
        super().__init__(url, token, attempt=0)
        self._files = files
        self.model: dict[str, Any] = self._get("/v1/models")["data"][0]
        try:
            self.workers: int = self._get("/get_world_size")["world_size"]
        except Refused as error:
            raise RunError(f"{error}; start it with VLLM_SERVER_DEV_MODE=1") from None
        if self._get("/is_paused")["is_paused"]:
            raise RunError(f"{self.name} is paused, so something else is using it")

    def digests(self) -> dict[tuple[str, int, int], str]:
        """Returns the SHA-256 of each tensor, by its name and its data- and tensor-parallel rank."""
        answer = json.loads(self._post("/weight_checker", {"action": "checksum"}))["checksums"]
        keys = {key: re.findall(r"dp(\d+):.*:tp(\d+):(.*)", key)[0] for key in answer}
        return {(name, int(copy), int(rank)): answer[key] for key, (copy, rank, name) in keys.items()}

    def label(self, version: Version) -> None:
        """Does nothing, so that the user's server keeps the version label that it has."""

    def store(self, version: Version, name: str, content: bytes, keep: int) -> str:
        folder = self._files / str(version)
        make_folder(folder, keep)
        (folder / name).write_bytes(content)
        return str(folder)

    def reload(self, version: Version) -> None:
        self.reload_from(str(self._files / str(version)))

    def reload_from(self, path: str) -> None:
        self.call_workers("reload_weights", weights_path=path)

    def follow_trainer(self, presence: dict[str, Any]) -> None:
        """Does nothing, since the server's workers lack the method."""

    def leave_weight_transfer(self) -> None:
        self._post("/shutdown_weight_transfer_engine")

    def generate(self, request: Generation, adapter: Version | None) -> list[Completion]:
        """Samples through the OpenAI route, which every server has, and overrides the model's sampling defaults."""
        body = {
            "model": str(adapter or self.model["id"]),
            "prompt": request.prompt_ids,
            "n": request.size,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
            "top_p": 1,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "logprobs": 0,
            "return_token_ids": True,
        }
        return [
            Completion(
                token_ids=choice["token_ids"],
                logprobs=choice["logprobs"]["token_logprobs"],
                finish_reason=choice["finish_reason"],
                oldest=Version(0, 0),
                newest=Version(0, 0),
            )
            for choice in json.loads(self._post("/v1/completions", body))["choices"]
        ]

    def _get(self, path: str) -> Any:
        return json.loads(self._connection.call("GET", path))
