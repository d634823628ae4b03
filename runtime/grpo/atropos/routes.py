"""The 13 routes of Atropos's trajectory API. They are backed by either a run's ledger or a standalone queue."""

import contextlib
import json
import uuid
from abc import ABC, abstractmethod
from typing import Annotated, Any

from fastapi import Body, FastAPI, Response
from fastapi.responses import PlainTextResponse
from pydantic_core import PydanticSerializationError

from grpo.atropos.wire import EnvId, EnvRegistration, Registration, ScoredData
from grpo.clients.messages import Many
from grpo.plumbing.http.serving import new_app, refusal

MAX_GROUPS = 4096
"""The most groups that one request may hold."""

Answer = dict[str, Any]


class Trajectories(ABC):
    @abstractmethod
    def registration(self) -> Registration | None: ...

    @abstractmethod
    def started(self) -> bool: ...

    @abstractmethod
    def register(self, registration: Registration) -> None: ...

    @abstractmethod
    def add_environment(self, environment: EnvRegistration) -> tuple[int, str]:
        """Registers an environment and returns its id and name. Raises `ValueError` if it cannot join."""

    @abstractmethod
    def remove_environment(self, env_id: int) -> bool: ...

    @abstractmethod
    def status(self, env_id: int | None) -> Answer:
        """Returns the answer to `/status-env`. Without an `env_id`, only the fields of `/status` are needed."""

    @abstractmethod
    def add(self, groups: list[ScoredData]) -> list[str]:
        """Checks all of the groups before storing any, and returns the outcome for each."""

    @abstractmethod
    def take_batch(self) -> bytes: ...

    @abstractmethod
    def reset(self) -> None: ...


def create_app(store: Trajectories) -> FastAPI:
    app, latest = new_app("Atropos"), dict[str, ScoredData]()

    @app.exception_handler(PydanticSerializationError)
    async def not_text(*_: object) -> Response:
        return refusal(422, "the group is nested too deeply, or holds half of a surrogate pair")

    @app.get("/")
    async def root() -> Answer:
        return {"message": "The Atropos routes of grpo-operator"}

    @app.post("/register")
    async def register(registration: Registration) -> Answer:
        store.register(registration)
        return {"uuid": uuid.uuid4().int}

    @app.post("/register-env")
    async def register_env(environment: EnvRegistration) -> Answer:
        if not (store.started() and (run := store.registration())):
            return {"status": "wait for trainer to start"}
        try:
            env_id, name = store.add_environment(environment)
        except ValueError as error:
            return {"status": str(error)}
        return {
            "status": "success",
            "env_id": env_id,
            "wandb_name": name,
            "checkpoint_dir": run.checkpoint_dir,
            "starting_step": store.status(None)["current_step"],
            "checkpoint_interval": run.save_checkpoint_interval,
            "num_steps": run.num_steps,
        }

    @app.post("/disconnect-env")
    async def disconnect_env(given: EnvId) -> Answer:
        known = store.remove_environment(given.env_id)
        return {"status": "success"} if known else {"status": "failure", "error": "there is no such env_id"}

    @app.get("/wandb_info")
    async def wandb_info() -> Answer:
        run = store.registration()
        return {"group": run and run.wandb_group, "project": run and run.wandb_project}

    @app.get("/info")
    async def info() -> Answer:
        run = store.registration()
        return {
            "batch_size": run.batch_size if run else -1,
            "max_token_len": run.max_token_len if run else -1,
        }

    @app.get("/status")
    async def status() -> Answer:
        found = store.status(None)
        return {name: found[name] for name in ("current_step", "queue_size")}

    @app.get("/status-env")
    async def status_env(given: EnvId) -> Answer:
        return store.status(given.env_id)

    @app.post("/scored_data")
    async def scored_data(group: ScoredData) -> Answer:
        [outcome] = store.add([group])
        latest["group"] = group
        return {"status": "received", "outcome": outcome}

    @app.post("/scored_data_list")
    async def scored_data_list(groups: Annotated[Many[ScoredData], Body(max_length=MAX_GROUPS)]) -> Answer:
        outcomes = store.add(groups)
        with contextlib.suppress(IndexError):
            latest["group"] = groups[-1]
        return {"status": "received", "groups_processed": len(groups), "outcomes": outcomes}

    @app.get("/batch")
    async def batch() -> Response:
        return Response(store.take_batch(), media_type="application/json")

    @app.get("/latest_example")
    async def latest_example() -> Response:
        empty = json.dumps({name: [] for name in ScoredData.model_fields})
        return Response(latest["group"].model_dump_json() if latest else empty, media_type="application/json")

    @app.get("/reset_data")
    async def reset_data() -> Response:
        store.reset()
        latest.clear()
        return PlainTextResponse("Reset successful")

    return app
