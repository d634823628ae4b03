"""This benchmark measures the time that a worker adds to a program's calls, with many episodes under way at once.

The programs use the `openai` client, and keep one conversation going. The replica is a stand-in that writes 50 to 150
tokens at a fixed rate, and whatever else a call takes is its overhead. Now and then a program sends the same request
straight to the stand-in, which shows the overhead of the client alone under the same load.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import multiprocessing
import random
import socket
import statistics
import tempfile
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from benchmarks.common import SMALL_MODEL, print_result, run_document
from grpo.clients.messages import Task
from grpo.clients.replica_pool import ReplicaPool
from grpo.env.groups import GroupBuilder
from grpo.env.playing import in_parallel
from grpo.env.workload import Workload
from grpo.plumbing.http.serving import serve
from grpo.plumbing.settings import LOOPBACK, listen
from grpo.spec import parse_run

GROUP_SIZE, TURNS, TOKENS = 8, 14, 100
PROGRAM = """
import json, random, time
from openai import OpenAI

def solve(base_url, api_key, prompt, log, turns, seconds, stand_in):
    time.sleep(random.uniform(0, 4 * seconds))
    client, messages, calls = OpenAI(base_url=base_url, api_key=api_key), [{"role": "user", "content": prompt}], []
    ways = {"direct": client.with_options(base_url=stand_in), "worker": client}
    for _ in range(turns):
        for way in ["direct"] * (random.random() < 0.2) + ["worker"]:
            started = time.monotonic()
            answer = ways[way].chat.completions.create(model="policy", messages=messages)
            calls.append((started, time.monotonic(), answer.usage.completion_tokens, way))
        messages += [answer.choices[0].message.to_dict(), {"role": "user", "content": "The tool says: " + "1 2 " * 25}]
    with open(log, "a") as file:
        file.write(json.dumps(calls) + "\\n")
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", type=int, default=512, help="how many are under way at once")
    parser.add_argument(
        "--seconds", type=float, default=4, help="how long the stand-in takes for a mean turn"
    )
    parser.add_argument("--model", default=SMALL_MODEL, help="whose tokenizer and chat template to use")


def _stand_in(listener: socket.socket, seconds: float) -> None:
    def answer(count: int, direct: bool) -> Response:
        choice = {"index": 0, "token_ids": list(range(1000, 1000 + count)), "finish_reason": "stop"}
        choice |= {
            "logprobs": {"content": [{"logprob": -1.0}] * count},
            "weight_versions": [{"version": "1.0"}],
        }
        choice["message"] = {"role": "assistant", "content": "word " * count}
        if direct:
            del choice["token_ids"], choice["logprobs"]
        body = {"choices": [choice], "usage": {"completion_tokens": count}}
        return Response(json.dumps(body), media_type="application/json")

    answers = {
        count: (answer(count, False), answer(count, True))
        for count in range(TOKENS // 2, TOKENS * 3 // 2 + 1)
    }

    async def app(scope: Any, receive: Any, send: Any) -> None:
        await Request(scope, receive).body()
        await asyncio.sleep(seconds * (count := random.choice(list(answers))) / TOKENS)
        await answers[count][scope["path"] == "/chat/completions"](scope, receive, send)

    serve(app, listener)


def run(args: argparse.Namespace) -> None:
    listener = listen(LOOPBACK)
    multiprocessing.get_context("fork").Process(
        target=_stand_in, args=(listener, args.seconds), daemon=True
    ).start()
    replicas = ReplicaPool("", 600, lambda _, call: call())
    replicas.use([url := f"http://{LOOPBACK}:{listener.getsockname()[1]}"], None)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "calls.jsonl")
        row = {
            "prompt": "Go on counting: " + "1 2 3 " * 100,
            "log": str(log),
            "turns": TURNS,
            "seconds": args.seconds,
            "stand_in": url,
        }
        environment = {"name": "e", "dataset": {"path": "rows.jsonl"}, "maxTurns": TURNS}
        settings = {
            "model": {"name": args.model},
            "environments": [
                environment | {"program": {"function": "agent.py:solve", "concurrency": args.episodes}}
            ],
            "files": {"agent.py": PROGRAM, "rows.jsonl": json.dumps(row)},
            "sampling": {"groupSize": GROUP_SIZE, "maxTokens": 2 * TURNS * TOKENS},
            "training": {"promptsPerStep": args.episodes // GROUP_SIZE},
        }
        spec = parse_run(run_document("programs", settings)).spec
        workload = Workload(spec, Path(scratch), Path(scratch), {})
        tasks = (
            Task(attempt=1, kind="train", step=1, slot=n, tries=0)
            for n in range(spec.training.prompts_per_step)
        )
        builders = [GroupBuilder(spec, workload, task, replicas.for_group()) for task in tasks]
        gc.freeze()  # A worker does this too.
        with contextlib.closing(workload.pool):
            groups = in_parallel(lambda each=each: each.make_group(None) for each in builders)
        episodes = list(map(json.loads, log.read_text().splitlines()))

    # Only the calls count that were made while every episode was under way.
    first, last = max(each[0][0] for each in episodes), min(each[-1][1] for each in episodes)
    overheads: dict[str, list[float]] = {"worker": [], "direct": []}
    for start, end, count, way in (call for each in episodes for call in each):
        if first < start < end < last:
            overheads[way].append(1000 * (end - start - args.seconds * count / TOKENS))
    cuts = {way: statistics.quantiles(each, n=10) for way, each in overheads.items()}
    print_result(
        {
            "episodes": len(episodes),
            "branches": sum(len(sample.branches) for group in groups for sample in group.samples),
            "calls": len(overheads["worker"]),
            **{
                f"{way}_ms": {"median": round(each[4], 1), "p90": round(each[8], 1)}
                for way, each in cuts.items()
            },
            "added_ms": round(cuts["worker"][4] - cuts["direct"][4], 1),
        }
    )
