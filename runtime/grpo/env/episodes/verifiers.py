"""Plays an environment of the `verifiers` library as a program. All of this runs in the environment's own Python.

Up to release 0.3, an environment is a module with `load_environment`. From then on it exports a taskset.
"""

import contextlib
import copy
import hashlib
import importlib
import itertools
import json
import os
import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any

MODEL = "policy"


class _WithLoadFunction:
    def __init__(self, module: Any, args: dict[str, Any], config: dict[str, Any]) -> None:
        if config:
            raise ValueError("config has no effect on an environment with load_environment; use args")
        self._environment = module.load_environment(**args)
        self.tasks: Iterator[Any] = iter(self._environment.get_dataset())

    def prompt_of(self, task: Any) -> Any:
        return task["prompt"]

    async def play(self, task: Any, base_url: str, variable: str) -> float:
        from verifiers import ClientConfig, OpenAIChatCompletionsClient

        client = OpenAIChatCompletionsClient(ClientConfig(api_base_url=base_url, api_key_var=variable))
        try:
            output = await self._environment.run_rollout(copy.deepcopy(task), client, MODEL, {})
        finally:
            await client.close()
        if error := output.get("error"):
            raise RuntimeError(error)
        return float(output["reward"])


class _WithTaskset:
    def __init__(self, name: str, args: dict[str, Any], config: dict[str, Any]) -> None:
        from verifiers.v1.utils import loaders

        config = config | {"taskset": args | {"id": name}}
        given = config.get("agent", {})
        if (
            "agent" in loaders.env_config_type(name, config.get("id", "")).model_fields
            and "runtime" not in given
        ):
            # The library's defaults are a shell on a paid service. Ours are a plain chat loop on this machine.
            own = {} if loaders.default_harness_id(name) == name else {"harness": {"id": "null"}}
            config["agent"] = own | {"runtime": {"type": "subprocess"}} | given
        self._environment = loaders.load_environment(loaders.resolve_env_config(config))
        for role, harness in self._environment.config.agent_harnesses().items():
            chosen = "runtime" in (given if role == "agent" else config.get(role, {}))
            if not chosen and (role != "agent" or loaders.load_harness(harness).EXECUTES_CODE):
                raise ValueError(
                    f"say where its {role} runs, as config.{role}.runtime, such as {{type: docker}}"
                )
        self.tasks: Iterator[Any] = iter(self._environment.taskset)

    def prompt_of(self, task: Any) -> Any:
        return task.data.model_dump(mode="json").get("prompt")

    async def play(self, task: Any, base_url: str, variable: str) -> float:
        from verifiers.v1.clients import EvalClientConfig, ModelContext

        context = ModelContext(model=MODEL, client=EvalClientConfig(base_url=base_url, api_key_var=variable))
        # A server keeps a client for each key until it ends, so each episode has a server of its own.
        async with (environment := copy.copy(self._environment)).serving():
            episode = await environment.run_episode(task, context)
        if not episode.ok:
            errors = [*episode.errors, *(error for trace in episode.traces for error in trace.errors)]
            raise RuntimeError(errors[0].message if errors else "the episode failed")
        trained = [each for each in episode.traces if each.agent.trainable]
        if len(trained) != 1:
            raise ValueError(
                f"an episode has {len(trained)} agents to train, and a sample can have only one reward"
            )
        return float(trained[0].reward)


def _load(
    name: str, module: str, args: dict[str, Any], config: dict[str, Any]
) -> _WithLoadFunction | _WithTaskset:
    random.seed(0)
    with contextlib.suppress(
        ModuleNotFoundError
    ):  # A taskset that the library ships has no module of that name.
        if hasattr(found := importlib.import_module(module), "load_environment"):
            return _WithLoadFunction(found, args, config)
    return _WithTaskset(name, args, config)


def _digest(prompt: Any) -> str:
    return hashlib.sha256(json.dumps(prompt, sort_keys=True, default=str).encode()).hexdigest()[:16]


def rows(skip: int = 0, **settings: Any) -> Iterator[dict[str, Any]]:
    environment = _load(**settings)
    for index, task in itertools.islice(enumerate(environment.tasks), skip, None):
        yield {"task": index, "digest": _digest(environment.prompt_of(task))}


def player(**settings: Any) -> Callable[..., Any]:
    environment, tasks = _load(**settings), list[Any]()

    async def play(base_url: str, api_key: str, task: int, digest: str) -> float:
        tasks.extend(itertools.islice(environment.tasks, max(task + 1 - len(tasks), 0)))
        if _digest(environment.prompt_of(tasks[task])) != digest:
            raise ValueError("its tasks differ each time it is loaded; give it a seed")
        os.environ[variable := f"EPISODE_KEY_{uuid.uuid4().hex}"] = (
            api_key  # The library takes a key only so.
        )
        try:
            return await environment.play(tasks[task], base_url, variable)
        finally:
            del os.environ[variable]

    return play
