"""One optimizer step from one batch of groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from transformers import AutoModelForCausalLM

from grpo.plan import SyncMode
from grpo.pretrained import Pretrained
from grpo.rollout.messages import Group
from grpo.spec import RunSpec
from grpo.sync.link import Weights
from grpo.trainer import loss
from grpo.trainer.optimizer import Optimizer
from grpo.trainer.packing import Episode, micro_batches, pack
from grpo.trainer.policy import Policy
from grpo.waiting import check_stop

if TYPE_CHECKING:
    from grpo.trainer.adapter import Adapter

MICRO_BATCH_TOKENS = {"cuda": 8192, "cpu": 1024}


class Learner:
    def __init__(self, spec: RunSpec, source: Pretrained, device: torch.device) -> None:
        self._spec = spec
        self._max_tokens = spec.training.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
        on_gpu, lora = device.type == "cuda", spec.training.lora
        dtype = torch.bfloat16 if on_gpu else torch.float32
        # Frozen weights need no fp32 master; peft makes the adapter's fp32 whatever the model's are.
        model = AutoModelForCausalLM.from_pretrained(
            source.name, revision=source.revision, dtype=dtype if lora else torch.float32
        ).to(device)
        self.adapter: Adapter | None = None
        if lora:
            from grpo.trainer import adapter  # peft takes seconds to import

            self.adapter = adapter.Adapter(model, lora, spec.seed)
        self.optimizer = Optimizer(model, spec.training, dtype)
        self.policy = Policy(model, spec.sampling.temperature)
        if on_gpu:
            self.policy.compile()
        if spec.training.gradient_checkpointing:
            self.policy.recompute_layers()
        if on_gpu:
            self._warm_up()

    def weights_for(self, mode: SyncMode) -> Weights:
        if self.adapter is None:
            return Weights.of(self.policy.model)
        return self.adapter.alone() if mode == "lora" else self.adapter.merged()

    def learn(self, groups: Sequence[Group]) -> dict[str, float]:
        episodes = loss.episodes(groups, self._spec)
        # Without an advantage a sample has no gradient. One group goes through regardless, for `logprob_diff`.
        useful = [each for each in episodes if each.advantage] or episodes[: len(groups[0].samples)]
        total, gap, clipped = self._backward(useful).tolist()
        tokens = sum(len(each.token_ids) for each in useful)
        return {
            "loss": total,
            "grad_norm": self.optimizer.step(),
            "logprob_diff": gap / tokens,
            "clipped_fraction": clipped / tokens,
        }

    def _backward(self, episodes: list[Episode]) -> torch.Tensor:
        """Sums of the loss, the logprob gap and the clipped tokens. The host never waits for the GPU here."""
        clip = self._spec.algorithm.clip
        sums = torch.zeros(3, device=self.policy.device)
        for members in micro_batches(episodes, self._max_tokens):
            check_stop()
            batch = pack(members, self.policy.device)
            logprobs = self.policy.logprobs(batch)
            share = loss.clipped_loss(logprobs, batch, clip)
            share.backward()
            gap = logprobs.detach() - batch.sampler_logprobs
            clipped = gap.expm1() * batch.advantages.sign() > clip
            sums += torch.stack([share.detach(), gap.abs().sum(), clipped.sum()])
        return sums

    def _warm_up(self) -> None:
        """Compile on a full micro-batch while vLLM starts; if memory is short, that shows now."""
        length = min(self._spec.sampling.max_tokens, 250)
        episode = Episode([0] * 7, [0] * length, [0.0] * length, advantage=0, weight=0)
        self._backward([episode] * max((self._max_tokens - 6) // length, 2))
        # An odd shape, such as a step's small last micro-batch, is not worth half a minute of compiling.
        torch.compiler.set_stance("eager_on_recompile")
