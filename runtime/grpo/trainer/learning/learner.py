"""Holds one rank's model and optimizer, and takes a step of learning from a batch of groups."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from grpo.algorithms.episodes import Share, shares_of
from grpo.algorithms.losses import loss_terms
from grpo.clients.messages import Group
from grpo.models.experts import replayed
from grpo.models.forward.packing import Episode, Pack, pack
from grpo.models.loading import Loader
from grpo.models.policy import Policy
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.names import Computed
from grpo.models.trained import weights
from grpo.models.trained.kinds import Trained
from grpo.outputs.checkpoint import CRITIC
from grpo.plumbing.waiting import Stopped, in_thread, stop_requested
from grpo.spec import RunSpec
from grpo.spec.plan import Plan
from grpo.trainer.learning import restoring
from grpo.trainer.learning.critic import Critic
from grpo.trainer.learning.optimizer import learning_rate
from grpo.trainer.learning.trainable import Trainable
from grpo.trainer.learning.weights import ExportedWeights

if TYPE_CHECKING:
    from grpo.models.adapter import Adapter

SUMS = (
    "loss",
    "tokens",
    "clipped",
    "kl",
    "gap",
    "gap_tokens",
    "fresh_gap",
    "fresh_tokens",
    "routed",
    "rerouted",
    "value_loss",
)


class Learner:
    def __init__(
        self,
        spec: RunSpec,
        layout: Plan,
        source: Pretrained,
        ranks: Ranks,
        frozen: Mapping[str, Tensor] = {},
        critic: Pretrained | None = None,
    ) -> None:
        """`frozen` has a replica's copy of the model's weights, if an adapter is to be trained on that.

        `critic` is the model that the critic starts from, if the run has one.
        """
        self._spec, self.ranks = spec, ranks
        on_gpu, lora, dtype = ranks.device.type == "cuda", spec.training.lora, getattr(torch, layout.dtype)
        self._max_tokens = spec.training.tokens_at_once(on_gpu)
        self._own_reference = layout.reference == "trainer"
        self.updating = False
        """This is true between the updates of one step, when the weights are no version and must not be saved."""

        # Frozen weights need no fp32 master copy, and peft keeps the adapter in fp32 whatever the model's dtype.
        loader = Loader(source, dtype if lora else torch.float32, ranks)
        model = loader.model
        self._parameters: int = model.num_parameters()
        self.exported = ExportedWeights(model, dtype, ranks)
        self.adapter: Adapter | None = None
        if lora:
            from grpo.models import adapter  # peft takes seconds to import.

            loader.borrow(frozen)
            self.adapter = self.exported.adapter = adapter.Adapter(model, lora, spec.seed)
        own = Trainable(loader, spec.training, dtype, ranks)
        self.policy, self.optimizer = own.policy, own.optimizer
        self.critic = Critic(spec, critic, ranks, dtype) if critic else None
        self._trained = {"": own} | ({CRITIC: self.critic} if self.critic else {})
        """The models that are trained, by their folder in a checkpoint."""
        self.experts = replayed(spec, model.config)
        if self.experts:
            self.policy.replay_routing(self.experts)
        self._reference = Policy.frozen(source, ranks, dtype) if self._own_reference and not lora else None
        compiled = on_gpu and dtype == torch.bfloat16
        for each in self._trained.values():
            if compiled:
                each.policy.compile()
            if spec.training.gradient_checkpointing:
                each.policy.recompute_layers()
        if compiled:
            self._warm_up()
        self._release_gpu_memory()

    def shares(self, groups: Sequence[Group], pictures: Mapping[str, bytes] = {}) -> list[Share]:
        packed = all(each.policy.packed for each in self._trained.values())
        return shares_of(groups, self._spec, self._max_tokens, self.ranks.count, packed, pictures)

    def learn(self, groups: Sequence[Group], step: int, pictures: Mapping[str, bytes] = {}) -> dict[str, Any]:
        """Take a step on a rank that has the whole batch."""
        return self.learn_share(self.shares(groups, pictures)[self.ranks.rank], step)

    def learn_share(self, share: Share, step: int) -> dict[str, Any]:
        algorithm, critic = self._spec.algorithm, self.critic
        for each in self._trained.values():
            each.optimizer.hold_gradients()
        parts: list[Iterable[Pack]] = [self._packs(part) for part in share.mini_batches]
        if (updates := algorithm.epochs * len(parts)) > 1:
            parts = self._before_updates(parts, share.lacks_logprobs)
        more: dict[str, Any] = {}
        if critic:
            parts = [list(part) for part in parts]
            more = critic.estimate(list(itertools.chain(*parts)))
        frozen = bool(critic and critic.warming_up)
        rate, sums, norms, value_norms = learning_rate(self._spec.training, step), [], [], []
        for index in range(updates):
            totals = self._backward(parts[index % len(parts)], step, frozen)
            sums.append(dict(zip(SUMS, totals.tolist(), strict=True)))
            for each in self._trained.values():
                each.wait_for_copy()
            self.updating = True
            if not frozen:
                norms.append(self.optimizer.step(rate))
            if critic:
                value_norms.append(critic.optimizer.step(critic.rate(step)))
        flops = 2 * self._parameters if frozen else (4 if self.adapter else 6) * self._parameters
        if critic:
            critic.steps += 1
            flops += (4 if self.adapter else 6) * critic.parameters
        self.updating = False
        free, total = torch.cuda.mem_get_info() if self.ranks.device.type == "cuda" else (0, 0)
        self._release_gpu_memory()
        more |= {
            "learning_rate": 0.0 if frozen else rate,
            "flops": flops * int(sum(each["tokens"] for each in sums)),
            "gpu_memory_bytes": total - free or None,
        }
        values = _metrics(sums, norms, value_norms, bool(algorithm.kl_coef)) | more
        return {
            name: value if value is None or math.isfinite(value) else None for name, value in values.items()
        }

    def logprobs(self, episodes: list[Episode]) -> Tensor:
        return self.policy.frozen_logprobs(self._pack(episodes)).cpu()

    def prepare_saving(self) -> None:
        for each in self._trained.values():
            each.prepare_saving()

    def save(self, folder: Path) -> Future[Any]:
        """Write this rank's shards in the background."""
        written = [each.save(folder / name) for name, each in self._trained.items()]
        return in_thread(lambda: [each.result() for each in written])

    def restore(self, folder: Path, weights_only: bool) -> None:
        restoring.read(folder, self.optimizer, self.ranks, weights_only)
        if self.critic and not weights_only:
            self.critic.restore(folder)
        self.ranks.wait_for_all()

    def start_from(self, trained: Trained, base: Pretrained) -> None:
        """Take the weights of a model or an adapter. Without an adapter of our own, that one is merged in."""
        if self.adapter:
            tensors: Mapping[str, Tensor] = {
                name.removesuffix(".weight") + ".default.weight": each
                for name, each in weights.adapter_tensors(trained, base).items()
            }
        else:
            tensors = weights.merged(trained, base, torch.float32)[1]
            tensors = self._without_frozen(tensors, trained)
        restoring.take(tensors, trained.folder, self.optimizer, self.ranks)
        self.ranks.wait_for_all()

    def _without_frozen(self, tensors: Mapping[str, Tensor], trained: Trained) -> Mapping[str, Tensor]:
        """A frozen vision tower is in no checkpoint, so after a resume it would be the model's own again."""
        frozen = set(self.exported.names("merged")) - self.optimizer.masters.keys()
        for name in sorted(frozen & tensors.keys()):
            own = self.exported.tensor("merged", name).cpu()
            if not torch.equal(own, tensors[name].to(own.dtype)):
                raise trained.error("has another vision tower than the model; set spec.images.trainTower")
        return Computed([name for name in tensors if name not in frozen], tensors.__getitem__)

    def _release_gpu_memory(self) -> None:
        if self._spec.weight_sync.sleep:
            for each in self._trained.values():
                each.optimizer.release_gradients()

    def _pack(self, episodes: list[Episode]) -> Pack:
        return pack(episodes, self.ranks.device, self.experts)

    def _packs(self, micro_batches: list[list[Episode]]) -> Iterable[Pack]:
        self.policy.expect(itertools.chain(*micro_batches))
        for members in micro_batches:
            batch = self._pack(members)
            if self._reference:
                batch.reference_logprobs = self._reference.frozen_logprobs(batch)
            elif self._own_reference and self.adapter:
                with self.adapter.switched_off():
                    batch.reference_logprobs = self.policy.frozen_logprobs(replace(batch, routing=None))
            yield batch

    def _before_updates(self, parts: list[Iterable[Pack]], lacks_logprobs: bool) -> list[Iterable[Pack]]:
        parts = [list(part) for part in parts]
        if lacks_logprobs or self._spec.algorithm.importance_correction != "ratio":
            for batch in itertools.chain(*parts):
                batch.trainer_logprobs = self.policy.frozen_logprobs(batch)
        return parts

    def _backward(self, batches: Iterable[Pack], step: int, frozen: bool = False) -> Tensor:
        """Accumulate the gradients, and return the totals named in `SUMS`. The host never waits for the GPU here.

        If the policy is `frozen`, it is only measured.
        """
        sums = torch.zeros(len(SUMS), device=self.ranks.device)
        for batch in batches:
            if not self.updating and self.ranks.any(stop_requested.is_set()):
                raise Stopped
            entropies = None
            if frozen:
                logprobs = self.policy.frozen_logprobs(batch)
            elif self._spec.algorithm.entropy_coef:
                logprobs, entropies = self.policy.logprobs_and_entropies(batch)
            else:
                logprobs = self.policy.logprobs(batch)
            terms = loss_terms(logprobs, batch, self._spec.algorithm, entropies)
            if not frozen:
                # The loss is multiplied by the number of ranks, because FSDP averages the gradients over them.
                (terms.loss * self.ranks.count).backward()
            gap = (logprobs.detach() - batch.sampler_logprobs).abs().nan_to_num(0)
            known = ~batch.sampler_logprobs.isnan()
            real, fresh = batch.weights > 0, known & (batch.versions == step - 1)
            each = (
                terms.loss.detach(),
                real,
                terms.clipped * real,
                terms.kl * real,
                gap,
                known,
                gap * fresh,
                fresh,
                *self.policy.routing_differences(batch),
                self.critic.backward(batch) if self.critic else gap[:0],
            )
            sums += torch.stack([values.sum(dtype=torch.float32) for values in each])
        return self.ranks.total(sums)

    def _warm_up(self) -> None:
        """Compile on a full micro-batch while vLLM starts."""
        # Until the first sync, the trainer's own copy of the weights may need the gradients' memory.
        for each in self._trained.values():
            each.optimizer.release_gradients()
        length = min(self._spec.sampling.max_tokens, 250)
        episode = Episode([0] * 7, [0] * length, [0.0] * length, advantage=0, weight=0)
        batches = [self._pack([episode] * max((self._max_tokens - 6) // length, 2))]
        if self.critic:
            self.critic.estimate(batches)
        self._backward(batches, 0)
        for each in self._trained.values():
            each.policy.model.zero_grad()
        # An unusual shape, such as a step's small last micro-batch, runs eagerly instead of compiling for half a
        # minute.
        torch.compiler.set_stance("eager_on_recompile")


def _metrics(
    sums: list[dict[str, float]], norms: list[float], value_norms: list[float], with_kl: bool
) -> dict[str, Any]:
    """Combine the updates' totals into the step's metrics.

    The logprob gaps come from the first update alone, since only its weights are a version that a sampler can have.
    """

    def share(name: str, of: str, updates: list[dict[str, float]]) -> float | None:
        total = sum(update[of] for update in updates)
        return sum(update[name] for update in updates) / total if total else None

    values: dict[str, Any] = {
        "loss": statistics.fmean(update["loss"] for update in sums),
        "grad_norm": statistics.fmean(norms) if norms else None,
        "logprob_diff": share("gap", "gap_tokens", sums[:1]),
        "fresh_logprob_diff": share("fresh_gap", "fresh_tokens", sums[:1]),
        "routing_diff": share("rerouted", "routed", sums[:1]),
        "clipped_fraction": share("clipped", "tokens", sums) or 0.0,
        "kl": share("kl", "tokens", sums) if with_kl else None,
        "skipped_updates": sum(not math.isfinite(norm) for norm in norms + value_norms),
    }
    if value_norms:
        values["value_loss"] = statistics.fmean(update["value_loss"] for update in sums)
        values["value_grad_norm"] = statistics.fmean(value_norms)
    return values
