"""Trains, saves and exports through the trainer's own classes, on one rank or on several."""

import copy
import json
import pickle
import resource
from dataclasses import dataclass, field, replace
from pathlib import Path

import harness
import plain
import psutil
import torch
from safetensors.torch import load_file
from seeing_model import encoded, noise

from grpo.clients.messages import Placed
from grpo.images.pictures import picture_of
from grpo.models.loading import Loader
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.outputs import checkpoint
from grpo.outputs.checkpoint import PARTS, Origin
from grpo.outputs.folder import Outputs
from grpo.spec.plan import plan
from grpo.spec.training import Images
from grpo.trainer.learning import shards
from grpo.trainer.learning.gathering import weights_of
from grpo.trainer.learning.learner import Learner
from grpo.trainer.learning.rank_group import JoinedRanks, repeat_calls
from grpo.trainer.saving import checkpoints, export

GROUPS = [harness.group(lengths=[9 * n + 3, 70 - 7 * n], prompt_ids=range(n, 2 * n + 3)) for n in range(9)]


@dataclass
class Job:
    """Starts from `origin` if it is set, takes `steps` with a checkpoint after the first, and exports the model."""

    model: Path
    folder: Path
    steps: tuple[int, ...] = (1, 2)
    copies: int = 1
    origin: Path | None = None
    training: dict = field(default_factory=dict)
    kl: float = 0
    dtype: str = "float32"
    algorithm: dict = field(default_factory=dict)
    images: Images | None = None

    @property
    def checkpoint(self):
        return Outputs(self.folder).checkpoint(self.steps[0])

    def exported(self):
        return load_file(self.folder / "final_model/model.safetensors")

    def alone(self, device="cpu", **changes):
        """Do the same job on one rank, and return it with its result."""
        job = replace(self, folder=self.folder.with_suffix(".alone"), **changes)
        return job, job.lead(Ranks(torch.device(device)), [])

    def _batch(self, step):
        """With images, only the first two groups have one, so that most ranks have none."""
        if not self.images:
            return GROUPS, step
        groups, pictures = copy.deepcopy(GROUPS), {}
        token = json.loads((self.model / "config.json").read_text())["image_token_id"]
        for number, group in enumerate(groups[:2]):
            picture = picture_of(encoded(noise(number)), None)
            pictures[picture.name], group.prompt_ids = picture.content, [3, *[token] * 6, 4]
            for sample in group.samples:
                sample.images = [Placed(picture.name, 1, 7, 3)]
        return groups, step, pictures

    def lead(self, ranks, pipes):
        gpus = int(ranks.device.type == "cuda")
        spec = harness.spec(
            # Two nodes make the plan give the reference to the trainer, also where one rank does the job.
            training={
                "gpus": gpus,
                "nodes": 2,
                "learningRate": 1e-3,
                "microBatchTokens": 256,
                **self.training,
            },
            inference={"gpus": gpus},
            # With a correction, rounding could decide whether a token is clipped.
            algorithm={"importanceCorrection": "none", "klCoef": self.kl, **self.algorithm},
        )
        spec.model.dtype = self.dtype
        joined, source, outputs = (
            JoinedRanks(ranks, pipes),
            Pretrained(str(self.model), None, images=self.images),
            Outputs(self.folder),
        )
        result = {"metrics": []}
        try:
            if self.origin:
                checkpoints.verify(self.origin, joined)
        except ValueError as error:
            result["refusal"] = str(error)
            for pipe in pipes:
                pipe.send(None)
            return result
        group = joined.load(spec, plan(spec), source, critic=plain.critic_of(spec, source))
        if self.origin:
            group.call(Learner.restore, self.origin, weights_only=False)
        result["at_start"] = state_of(group.learner)
        if group.learner.adapter:
            result["adapter"] = {
                name: each.cpu().clone() for name, each in weights_of(group, "adapter").tensors.items()
            }
        writer = checkpoints.CheckpointWriter(outputs, spec, group)
        for step in self.steps:
            result["metrics"].append(group.learn(*self._batch(step)))
            if step == self.steps[0]:
                result["saved"] = state_of(group.learner)
                writer.start(step, {}, lambda: None)
        writer.wait()
        export.save_model(
            outputs,
            outputs.final_model,
            group,
            Origin(model=source.name, images=self.images, dtype=plan(spec).dtype),
        )
        group.finish()
        return result


def figures(metrics):
    names = ("loss", "grad_norm", "kl", "logprob_diff", "flops", "value_loss", "value_grad_norm", "value")
    return [step.get(name) or 0 for step in metrics for name in names]


def state_of(learner):
    optimizer = learner.optimizer
    return {
        (part, name): optimizer.read(part, name).cpu().clone() for part in PARTS for name in optimizer.masters
    }


def do_jobs(rank, pipes, count, device, jobs, large_model=None):
    """Return the first rank's results by job. The others return what they verified and were sent."""
    results, verified, checksum = {}, [], checkpoint.checksum
    checkpoint.checksum = lambda file: verified.append(file.name) or checksum(file)
    if device == "cuda":
        # A trainer pins one block for life. Here a freed block's address could return, and CUDA won't pin it twice.
        blocks, allocate = [], shards.host_buffers
        shards.host_buffers = lambda optimizer: blocks.append(allocate(optimizer)) or blocks[-1]
    if large_model:
        results["memory"] = memory_of_loading(next(iter(jobs.values())).model, large_model, rank, count)
    for name, job in jobs.items():
        ranks, sent = Ranks(torch.device(device), rank, count, job.copies), []

        def receive(sent=sent):
            sent.append(pipes[0].recv_bytes())
            return pickle.loads(sent[-1])

        result = repeat_calls(ranks, receive, lambda: None) if rank else job.lead(ranks, pipes)
        results[name] = (result or {}) | {
            "verified": verified.copy(),
            "share_bytes": [len(each) for each in sent if b"learn_share" in each],
        }
        verified.clear()
    return results


def memory_of_loading(small_model, large_model, rank, count):
    """Return how far loading raises the process's peak memory, which counts the pages that it read from the files."""
    ranks = Ranks(torch.device("cpu"), rank, count)
    for model in (small_model, large_model):  # The small one brings in the code.
        before = psutil.Process().memory_info().rss
        loader = Loader(Pretrained(str(model), None), torch.float32, ranks)
        ranks.shard(loader.model, torch.float32)
        loader.read()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
