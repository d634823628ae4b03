"""This benchmark sends groups of workload W1's size through a real rollout API, and reports its speed and size.

The workers, the trainer and the inference replica are stand-ins that only make their HTTP calls. As in a real run,
the API flushes every group to disk before it answers. A line of figures is printed after each tenth of the steps.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.catalog import WORKLOADS
from benchmarks.common import GRPO, print_result, write_run_file
from grpo.clients import messages as m
from grpo.clients.rollout import RolloutClient
from grpo.plumbing.http.connection import Connection
from grpo.plumbing.settings import LOOPBACK, listen
from grpo.spec import load_run
from grpo.spec.plan import Role, Variable

W1 = load_run(WORKLOADS["w1"]).spec
TOKEN = "benchmark"
COMMIT_STEPS = 50
TASKS_AT_ONCE = 16
"""A stand-in worker gives each of these tasks a thread, as a real worker does."""


def start_api(folder: Path) -> tuple[subprocess.Popen[bytes], str]:
    environment = {"name": "w1", "dataset": {"path": "unused.jsonl"}, "rewards": [{"builtin": "math"}]}
    spec = {"model": {"name": "unused"}, "environments": [environment]}
    file = write_run_file(folder, "w1", spec)
    with listen(LOOPBACK) as listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        variables = {
            Variable.SPEC: str(file),
            Variable.STATE: str(folder),
            Variable.TOKEN: TOKEN,
            Variable.ROLLOUT_URL: url,
            Variable.SOCKET: str(listener.fileno()),
        }
        command = [*GRPO, "role", "rollout"]
        return subprocess.Popen(
            command, env=os.environ | variables, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL
        ), url


def make_group() -> m.Group:
    chance, version = random.Random(0), m.Version(1, 0)
    samples = [
        m.Sample(
            token_ids=[chance.randrange(150_000) for _ in range(length)],
            logprobs=[-chance.expovariate(1) for _ in range(length)],
            text="four" * length,
            reward=chance.random(),
            finish_reason="stop",
            oldest=version,
            newest=version,
        )
        for length in range(90, W1.sampling.max_tokens, 55)
    ]
    return m.Group(environment="w1", row=0, prompt="four" * 90, prompt_ids=list(range(90)), samples=samples)


def run_worker(url: str, group: bytes) -> None:
    """Answer every task with the same group, marked as sampled from the weights of the previous step."""
    client, connection = RolloutClient(url, TOKEN), Connection("the API", url, TOKEN)

    def submit(task: m.Task) -> None:
        body = group.replace(b'est":[1,0]', b'est":[1,%d]' % (task.step - 1))
        connection.call(
            "POST", "/groups", b'{"task":%b,"group":%b}' % (task.model_dump_json().encode(), body)
        )

    with ThreadPoolExecutor(TASKS_AT_ONCE) as threads:
        while True:
            list(threads.map(submit, client.lease(TASKS_AT_ONCE).tasks))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=2000, help="the number of training steps to simulate")


def run(args: argparse.Namespace) -> None:
    steps, group = args.steps, make_group()
    with tempfile.TemporaryDirectory() as name:
        api, url = start_api(folder := Path(name))
        workers = [
            multiprocessing.Process(
                target=run_worker, args=(url, group.model_dump_json().encode()), daemon=True
            )
            for _ in range(2)
        ]
        try:
            trainer = RolloutClient(url, TOKEN)
            schedule = m.Schedule(steps=steps, prompts_per_step=W1.training.prompts_per_step, max_staleness=1)
            trainer.start_attempt(m.AttemptRequest(step=0, after=0, schedule=schedule))
            inputs = m.Inputs(max_model_len=1024, vocabulary=150_000, eval_rows=0, hashes={}, revisions={})
            trainer.beat(m.Beat(id="worker", role=Role.ENV, inputs=inputs))
            for worker in workers:
                worker.start()
            tokens, since = 0, time.monotonic()
            for step in range(1, steps + 1):
                trainer.beat(m.Beat(id="replica", role=Role.INFERENCE, url="unused"))
                trainer.publish(m.Version(1, step - 1), ["replica"])
                while (batch := trainer.batch(1, "train", step)).missing:
                    pass
                tokens += sum(sample.written for each in batch.groups for sample in each.samples)
                if step % COMMIT_STEPS == 0:
                    trainer.commit(m.Version(1, step))
                if step % max(steps // 10, 1) == 0:
                    figures = {
                        "step": step,
                        "tokens_per_second": round(tokens / (time.monotonic() - since)),
                        "memory_mib": psutil.Process(api.pid).memory_info().rss // 2**20,
                        "disk_mib": sum(file.stat().st_size for file in folder.glob("ledger*")) // 2**20,
                    }
                    print_result(figures)
                    tokens, since = 0, time.monotonic()
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
            api.kill()
