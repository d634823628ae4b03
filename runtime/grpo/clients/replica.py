"""How env workers sample from a replica, and how the trainer controls one. The routes are vLLM's."""

import base64
import contextlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel
from typing_extensions import TypedDict

from grpo.clients import messages
from grpo.clients.messages import Completion, Placed, Version
from grpo.clients.packed import Bytes
from grpo.plumbing.errors import FatalError
from grpo.plumbing.http.connection import Connection, Unreachable
from grpo.plumbing.waiting import PATIENCE_SECONDS, Deadline

GENERATE = "/inference/v1/generate"
LABEL = "/update_weight_version"
FILES = "/grpo/files"
ALIVE = "/grpo/alive"
RESTART = "/grpo/restart"
ATTEMPT_HEADER = "X-Grpo-Attempt"

CONTROL_SECONDS = 600.0
"""The deadline for each stage of a sync."""


@dataclass(frozen=True)
class Generation:
    prompt_ids: list[int]
    size: int
    max_tokens: int
    temperature: float
    seed: int
    stop: Sequence[str] = ()
    routing_from: int | None = None
    """The first position of the prompt whose experts are wanted. With None, no routing is wanted."""
    images: Sequence[Placed] = ()
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """The images' contents by name."""
    collapsed_ids: list[int] | None = None
    """The prompt with one placeholder for each image, for vLLM, which gives each its tokens itself."""


class Logprob(TypedDict):
    """One token's logprob. It is a `TypedDict`, since a Pydantic model takes twice as long to create."""

    logprob: float


class Logprobs(BaseModel):
    content: list[Logprob] = []
    packed: messages.Logprobs | None = None
    """Our addition to vLLM gives this in the place of `content`."""


class Span(BaseModel):
    version: str


class Choice(BaseModel):
    index: int
    token_ids: list[int]
    logprobs: Logprobs
    finish_reason: Literal["stop", "length", "abort"]
    weight_versions: list[Span] | None
    routed_experts: Bytes | None = None
    """A NumPy file with a row for each position from `routed_experts_prompt_start` on, but for the last."""


class Choices(BaseModel):
    choices: list[Choice]
    prompt_token_ids: list[int] | None = None
    cache_version: str | None = None
    """With `weightSync.keepCaches`, this is the oldest version whose caches the request may have used."""


def generate(
    replica: Connection,
    request: Generation,
    adapter: Version | None = None,
    seconds: float = PATIENCE_SECONDS,
) -> list[Completion]:
    """Samples completions. A replica refuses an adapter that it lacks, so `adapter`, if given, is their version."""
    sampling = {
        "n": request.size,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "seed": request.seed,
        "top_p": 1.0,
        "top_k": 0,
        "logprobs": 0,
        "detokenize": bool(request.stop),
        "routed_experts_prompt_start": len(request.prompt_ids) - 1
        if request.routing_from is None
        else request.routing_from,
        **({"stop": request.stop, "skip_special_tokens": False} if request.stop else {}),
    }
    body = {"token_ids": request.prompt_ids, "sampling_params": sampling, "model": adapter and str(adapter)}
    answer = Choices.model_validate_json(
        replica.call("POST", GENERATE, body | _images(request), timeout=seconds)
    )
    if request.collapsed_ids and answer.prompt_token_ids != request.prompt_ids:
        raise FatalError(
            f"{replica.name} gave a prompt's images other tokens than the trainer would; "
            "check spec.inference.extraArgs, or set spec.inference.engine to transformers"
        )
    completions = []
    for choice in sorted(answer.choices, key=lambda choice: choice.index):
        if choice.finish_reason == "abort" or not choice.weight_versions:
            raise Unreachable(f"{replica.name} gave up on the request")
        completions.append(
            Completion(
                token_ids=choice.token_ids,
                images=list(request.images),
                logprobs=choice.logprobs.packed or [each["logprob"] for each in choice.logprobs.content],
                temperature=request.temperature,
                finish_reason=choice.finish_reason,
                oldest=adapter or Version.parse(answer.cache_version or choice.weight_versions[0].version),
                newest=adapter or Version.parse(choice.weight_versions[-1].version),
                **_routing(replica, request, choice),
            )
        )
    return completions


def _images(request: Generation) -> dict[str, Any]:
    def part(image: Placed) -> dict[str, Any]:
        content = base64.b64encode(request.pictures[image.name]).decode()
        url = f"data:image/{'png' if image.name.endswith('.png') else 'jpeg'};base64,{content}"
        return {"type": "image_url", "url": url, "uuid": image.name, "placed": image}

    if not request.images:
        return {}
    own_tokens = (
        {"token_ids": request.collapsed_ids, "return_token_ids": True} if request.collapsed_ids else {}
    )
    return {"content_parts": list(map(part, request.images)), **own_tokens}


def _routing(replica: Connection, request: Generation, choice: Choice) -> dict[str, Any]:
    if request.routing_from is None:
        return {}
    rows = np.load(io.BytesIO(choice.routed_experts)) if choice.routed_experts else np.empty(0)
    before = len(request.prompt_ids) - 1 - request.routing_from
    if len(rows) != (wanted := before + len(choice.token_ids)):
        raise FatalError(
            f"{replica.name} gave the experts of {len(rows)} tokens, and not of {wanted}; "
            "to train without them, set spec.algorithm.replayRouting: false"
        )
    return {
        "routing": rows[before:].tobytes(),
        "prompt_routing": None if choice.index else rows[:before].tobytes(),
    }


class ReplicaControl:
    """The trainer's client for controlling one replica."""

    kind = "replica"

    def __init__(self, url: str, token: str, attempt: int) -> None:
        self.url, self.name = url, f"the {self.kind} at {url}"
        self._connection = Connection(self.name, url, token, {ATTEMPT_HEADER: str(attempt)})

    def close(self) -> None:
        """Closes the connection, so that any later call from any thread fails."""
        self._connection.close()

    def pause(self) -> None:
        """Pauses generation. Requests in flight wait, and no later one uses what the old weights cached."""
        self._post("/pause?mode=keep&clear_cache=true")

    def label(self, version: Version) -> None:
        """Sets the version that the replica reports for each token from now on."""
        self._post(LABEL, {"new_version": str(version)})

    def resume(self, version: Version) -> None:
        self.label(version)
        self._post("/resume")

    def sleep(self) -> None:
        """Pauses the replica, and makes it discard its weights and its key-value cache."""
        self._post("/sleep?level=2&mode=keep")

    def wake(self, part: Literal["weights", "kv_cache"]) -> None:
        self._post(f"/wake_up?tags={part}")

    def reload(self, version: Version) -> None:
        """Makes the replica load its weights from the files that were stored for the version."""
        self.call_workers("grpo_reload", version=str(version))

    def restart(self, version: Version) -> None:
        """Restarts the replica, and returns once the new server has loaded the version's files and is paused."""
        self._post(f"{RESTART}/{version}")
        deadline = Deadline(f"{self.name} to restart")
        while not self._connection.closed:
            # The old server refuses every call after the restart request, so only the new one can answer.
            with contextlib.suppress(Unreachable):
                return self.pause()
            deadline.check(pause=0.1)

    def call_workers(self, method: str, **arguments: Any) -> list[Any]:
        """Calls a method of `WorkerExtension` on each of the replica's workers."""
        answer = self._post("/collective_rpc", {"method": method, "kwargs": arguments})
        return list(json.loads(answer)["results"])

    def store(self, version: Version, name: str, content: bytes, keep: int) -> str:
        """Uploads a file, and returns the folder that holds the version's files on the replica."""
        path = f"{FILES}/{version}/{name}?keep={keep}"
        return str(json.loads(self._connection.call("PUT", path, content, timeout=CONTROL_SECONDS)))

    def load_adapter(self, version: Version, folder: str, with_experts: bool = False) -> None:
        layout = (
            {"is_3d_lora_weight": True} if with_experts else {}
        )  # Without it, vLLM misreads peft's layout.
        self._post("/v1/load_lora_adapter", {"lora_name": str(version), "lora_path": folder, **layout})

    def unload_adapter(self, version: Version) -> None:
        self._post("/v1/unload_lora_adapter", {"lora_name": str(version)})

    def generate(self, request: Generation, adapter: Version | None) -> list[Completion]:
        return generate(self._connection, request, adapter)

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        self._post("/init_weight_transfer_engine", {"init_info": init_info})

    def follow_trainer(self, presence: dict[str, Any]) -> None:
        """Makes the workers abort the group that they have just joined, as soon as the trainer leaves it."""
        self.call_workers("grpo_follow_trainer", presence=presence)

    def start_weight_update(self) -> None:
        self._post("/start_weight_update")

    def update_weights(self, update_info: Any) -> None:
        self._post("/update_weights", {"update_info": update_info})

    def finish_weight_update(self) -> None:
        self._post("/finish_weight_update", {"weight_version": None})

    def _post(self, path: str, body: Any = None) -> bytes:
        return self._connection.call("POST", path, body, timeout=CONTROL_SECONDS)
