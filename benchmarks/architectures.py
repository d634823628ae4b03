"""This benchmark trains a tiny model of every causal architecture in transformers, and prints how each fared.

A model is loaded from its files by the real trainer, in fp32 and in bf16. Its logprobs and their gradient are compared
with those of the model's own forward pass on one sample at a time, and so are the sampler's logprobs. It then takes a
step, and its export must load and give the same logprobs. The benchmark fails if any model trains wrongly.
"""

import argparse
import logging
import multiprocessing
import os
import random
import resource
import tempfile
import warnings
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from benchmarks.common import print_result, run_document
from benchmarks.tiny_configs import VOCABULARY, tiny_config
from grpo.clients.messages import Group, Sample, Version
from grpo.clients.replica import Generation
from grpo.inference.sampler import can_use_cache, sample
from grpo.models import policy, text_model
from grpo.models.families import is_wrapped
from grpo.models.forward.packing import Episode, pack
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tokenizer import trainable_config
from grpo.models.trained.model_files import write_weights
from grpo.plumbing.errors import FatalError
from grpo.spec import SpecError, parse_run
from grpo.spec.plan import plan
from grpo.trainer.learning.learner import Learner

CPU = torch.device("cpu")
MAX_PARAMETERS, MAX_BYTES, SECONDS = 30_000_000, 12 * 2**30, 120
TOLERANCE = 1e-3


class Wrong(Exception):
    pass


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--types", nargs="+", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), help="what to try"
    )
    parser.add_argument(
        "--pack", action="store_true", help="try the packed path on types that are not listed for it"
    )


def run(args: argparse.Namespace) -> None:
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # A forked process cannot start PyTorch's threads again.
    warnings.simplefilter("ignore")
    logging.disable()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:  # Each process is forked with what this one has imported.
        verdict_on("llama", Path(folder))
    found = defaultdict(list)
    for model_type in args.types:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=_report, args=(model_type, args.pack, theirs)
        )
        process.start()
        theirs.close()
        try:
            verdict, detail = ours.recv() if ours.poll(SECONDS) else ("failed", f"it took over {SECONDS} s")
        except EOFError:
            verdict, detail = "failed", "its process ended"
        process.kill()
        process.join()
        found[verdict].append(model_type)
        print(f"{model_type:28}{verdict:10}{' '.join(detail.split()):.140}", flush=True)
    print_result({"transformers": transformers.__version__, **found})
    if wrong := found["wrong"]:
        raise SystemExit(f"{', '.join(wrong)} trained wrongly")


def _report(model_type: str, try_packing: bool, connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    if try_packing:
        policy.PACKED_TYPES = frozenset([model_type, f"{model_type}_text"])  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory() as folder:
        connection.send(verdict_on(model_type, Path(folder)))


def verdict_on(model_type: str, folder: Path) -> tuple[str, str]:
    """Return `packed`, `plain`, `refused`, `wrong`, `failed` for a crash, or `untried` without a tiny model."""
    try:
        reference = save_tiny(model_type, folder / "model")
    except Exception as error:
        return "untried", f"{type(error).__name__}: {error}"
    try:
        trainable_config(source := Pretrained(str(folder / "model"), None))
        ways = {_train(source, reference, dtype, folder / dtype) for dtype in ("float32", "bfloat16")}
        return "packed" if ways == {True} else "plain", _sample(source, reference)
    except (FatalError, SpecError) as error:
        return "refused", str(error).removeprefix("spec.model.name: ")
    except Exception as error:
        return "wrong" if isinstance(error, Wrong) else "failed", f"{type(error).__name__}: {error}"


def save_tiny(model_type: str, folder: Path) -> Any:
    config = tiny_config(model_type)
    with torch.device("meta"):
        if (size := AutoModelForCausalLM.from_config(config).num_parameters()) > MAX_PARAMETERS:
            raise ValueError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).eval()
    if not own_logprobs(model, _episodes()).isfinite().all():
        raise ValueError("its own logprobs are not finite")
    return model


def _episodes() -> list[Episode]:
    draw = random.Random(0)
    prompts = [draw.choices(range(3, VOCABULARY), k=size) for size in (1, 9, 70)]
    return [
        Episode(each, draw.choices(range(3, VOCABULARY), k=n), None, 1, 1)
        for each in prompts
        for n in (2, 11)
    ]


def own_logprobs(model: Any, episodes: list[Episode]) -> torch.Tensor:
    rows = []
    for each in episodes:
        ids, start = torch.tensor(each.prompt_ids + each.token_ids), len(each.prompt_ids)
        logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0, start - 1 :].float()
        rows.append(logits.log_softmax(-1).gather(1, ids[start:, None])[:, 0])
    return torch.cat(rows)


def _train(source: Pretrained, reference: Any, dtype: str, folder: Path) -> bool:
    task = {"name": "none", "dataset": {"path": "none.jsonl"}, "rewards": [{"builtin": "math"}]}
    settings = {"model": {"name": source.name, "dtype": dtype}, "training": {"gpus": 0, "learningRate": 1e-3}}
    spec = parse_run(run_document("architectures", settings | {"environments": [task]})).spec
    learner, episodes = Learner(spec, plan(spec), source, Ranks(CPU)), _episodes()
    ours, theirs = learner.policy.logprobs(pack(episodes, CPU)), own_logprobs(reference, episodes)
    if dtype == "float32":
        _require_close(ours, theirs, "a logprob")
        mix = torch.linspace(-1, 2, len(ours))
        pairs = ((ours, learner.policy.model), (theirs, reference))
        gradients = [_gradient(values @ mix, model) for values, model in pairs]
        if not (gradients[0] - gradients[1]).norm() <= TOLERANCE * gradients[1].norm():
            raise Wrong("the gradient differs")
    else:  # In bf16, the yardstick is how far rounding moves the model's own forward pass.
        rounded = own_logprobs(text_model.load(source, dtype), episodes)
        if not (ours - theirs).abs().mean() <= 3 * (rounded - theirs).abs().mean() + 0.01:
            raise Wrong("the logprobs in bf16 differ by more than rounding")
    version = Version(1, 0)
    usual = {"logprobs": None, "finish_reason": "stop", "oldest": version, "newest": version, "text": ""}
    samples = [Sample(token_ids=each.token_ids, reward=n, **usual) for n, each in enumerate(episodes[2:4])]
    group = Group(environment="none", row=0, prompt="", prompt_ids=episodes[2].prompt_ids, samples=samples)
    if not learner.learn([group], 1)["grad_norm"]:
        raise Wrong("it has no finite gradient")
    if dtype == "float32":
        folder.mkdir()
        model, exported = learner.policy.model, learner.exported
        write_weights(
            folder, model, {name: exported.tensor("merged", name) for name in exported.names("merged")}
        )
        model.config.save_pretrained(folder)
        loaded = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        _require_close(own_logprobs(loaded, episodes), learner.logprobs(episodes), "the export's logprob")
    return learner.policy.packed


def _sample(source: Pretrained, reference: Any) -> str:
    model = text_model.load(source, "float32")
    requests = [Generation(each.prompt_ids, 2, 4 + n, 1, n) for n, each in enumerate(_episodes()[::2])]
    cached = can_use_cache(model)
    drawn = [each for group in sample(model, requests, (), cached=cached) for each in group]
    episodes = [Episode(each.request.prompt_ids, each.token_ids, None, 0, 0) for each in drawn]
    sampled = torch.tensor([logprob for each in drawn for logprob in each.logprobs])
    _require_close(sampled, own_logprobs(reference, episodes), "the sampler's logprob")
    return "" if cached else "it samples without a cache"


def _gradient(value: torch.Tensor, model: Any) -> torch.Tensor:
    trained = [model.get_decoder(), model.get_output_embeddings()] if is_wrapped(model.config) else [model]
    parameters = [each for each in torch.nn.ModuleList(trained).parameters() if each.requires_grad]
    return torch.cat(
        [each.flatten() for each in torch.autograd.grad(value, parameters, materialize_grads=True)]
    )


def _require_close(ours: torch.Tensor, theirs: torch.Tensor, what: str) -> None:
    if not (gap := (ours - theirs).abs().max().item()) <= TOLERANCE:
        raise Wrong(f"{what} differs by {gap:.2g}")
