"""Wraps the model for the loss: it takes a pack, and returns the logprobs of the pack's trained tokens."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
import torch._functorch.config
import torch.fx.experimental._config
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grpo.models.experts import Experts
from grpo.models.families import PACKED_TYPES
from grpo.models.forward import attention, checks, head, linear_attention
from grpo.models.forward.packing import Episode, Pack, pack
from grpo.models.forward.routing import Routers
from grpo.models.loading import Loader
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.vision import check as vision_check
from grpo.models.vision.families import packs_with_images
from grpo.models.vision.tower import Tower
from grpo.plumbing.errors import FatalError

_UNSUITED = (
    AssertionError,
    AttributeError,
    IndexError,
    KeyError,
    NotImplementedError,
    RuntimeError,
    TypeError,
    ValueError,
)

log = logging.getLogger(__name__)


class _Root(torch.nn.Module):
    """Every use of the model goes through this module, because FSDP gathers the parameters outside the layers only
    when its root module is called."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Policy:
    def __init__(
        self,
        model: Any,
        ranks: Ranks,
        dtype: torch.dtype,
        read_weights: Callable[[], None] = lambda: None,
        tower: Tower | None = None,
    ) -> None:
        """Shard `model`, call `read_weights`, and choose the fastest way through it that is right."""
        self.model = model.eval()  # Dropout is off, because the sampler has none.
        self._ranks, self._dtype = ranks, dtype
        self._root: Any = _Root(model)
        self._tower = tower
        # A vision tower stays with the root, since ranks run it a different number of times.
        self._text = text = model.get_decoder() if tower else model
        self._layers = [
            each for each in text.modules() if type(each).__name__ in (text._no_split_modules or ())
        ]
        self._window: int | None = getattr(model.config.get_text_config(), "sliding_window", None)
        self._chosen_logprobs = head.chosen_logprobs
        self._head: head.Head | None = None
        """It is None if only the model itself can compute its logits."""
        self.packed = False
        """Whether the model takes samples end to end. Otherwise each sample is a row of its own forward pass."""
        self._routers: Routers | None = None
        if ranks.sharded:
            for module in (*self._layers, self._root):
                ranks.shard(module, dtype)
        read_weights()
        if tower:
            self._choose_a_way_with_images(tower)
        else:
            self._choose_a_way()

    @classmethod
    def frozen(cls, source: Pretrained, ranks: Ranks, dtype: torch.dtype) -> Self:
        """Load a model that is never trained, such as the KL term's reference."""
        loader = Loader(source, dtype, ranks)
        return cls(loader.model.requires_grad_(False), ranks, dtype, loader.read, loader.tower)

    def replay_routing(self, experts: Experts) -> None:
        """From now on, send a pack's tokens through the experts that it names."""
        self._routers = Routers(self.model, experts)

    def expect(self, episodes: Iterable[Episode]) -> None:
        """Say which episodes the next packs have, so that their images are made ready in the background."""
        if self._tower:
            self._tower.expect(image.content for each in episodes for image in each.images)

    def routing_differences(self, batch: Pack) -> tuple[Tensor, Tensor]:
        """After `logprobs`, tell for each trained token and router whether it was replayed, and against its choice."""
        if self._routers is None or batch.routing is None:
            return batch.trained[:0], batch.trained[:0]
        places = batch.trained if self.packed else batch.as_rows()[1]
        return self._routers.differences(batch.routing[batch.trained], places)

    def compile(self) -> None:
        """Compile the model layer by layer, so that one compilation serves all the layers."""
        # With a budget just under 1, only elementwise results are recomputed instead of kept, which saves a third
        # of the memory.
        torch._functorch.config.activation_memory_budget = 0.99
        # Otherwise, sizes that happen to be equal in the first pack would have to be equal in every later one.
        torch.fx.experimental._config.use_duck_shape = False
        for layer in self._layers if self.packed else ():
            layer.forward = torch.compile(layer.forward, dynamic=True)
        self._chosen_logprobs = torch.compile(head.chosen_logprobs, dynamic=True)

    def recompute_layers(self) -> None:
        """Turn on gradient checkpointing. That of transformers needs training mode, which would turn on dropout."""
        if self._tower:
            self._tower.recomputes = True
        for layer in self._layers:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)

    def logprobs(self, batch: Pack) -> Tensor:
        return self.with_gradient(lambda: self._logprobs(batch))

    def logprobs_and_entropies(self, batch: Pack) -> tuple[Tensor, ...]:
        return self.with_gradient(lambda: self._logprobs(batch, with_entropy=True)).unbind(1)

    def frozen_logprobs(self, batch: Pack) -> Tensor:
        return self.without_gradient(lambda: self._logprobs(batch))

    def with_gradient(self, compute: Callable[[], Tensor]) -> Tensor:
        values: Tensor = self._root(compute)
        return values

    def without_gradient(self, compute: Callable[[], Tensor]) -> Tensor:
        with torch.no_grad():
            values: Tensor = self._root(compute)
        if self._ranks.sharded:
            # The root would otherwise keep its gathered weights for a backward pass, and they would go stale.
            self._root.reshard()
        return values

    def hidden_states(self, batch: Pack) -> Tensor:
        """Return the decoder's output at the trained positions. Call it within `with_gradient` or its opposite."""
        return self._at_trained(batch, self.model.base_model, "last_hidden_state")

    def _at_trained(self, batch: Pack, module: Any, output: str) -> Tensor:
        inputs: dict[str, Any] = {}
        places: Any = None  # As an index, None makes the whole pack one row.
        if self.packed:
            segments, trained = batch.segments_within(self._window), batch.trained
            inputs = {"position_ids": batch.position_ids[None], "segments": segments}
        else:
            places, trained = batch.as_rows()
        ids = batch.input_ids[places]
        if self._routers:
            self._routers.replay(None if batch.routing is None else batch.routing[places].flatten(0, 1))
        if self._tower and module is not self.model:
            if batch.rotary_positions is not None:
                inputs["position_ids"] = batch.rotary_positions[:, places]
            seen = self._tower.see(batch.input_ids, batch.images)
            module = functools.partial(
                self._tower.decode, seen=seen and seen._replace(rows=seen.rows[places])
            )
        values: Tensor = getattr(module(input_ids=ids, use_cache=False, **inputs), output)
        return values.flatten(0, 1).index_select(0, trained)

    def _logprobs(self, batch: Pack, with_entropy: bool = False) -> Tensor:
        rest = (batch.targets, batch.temperatures)
        if self._head is None:
            logits = self._at_trained(batch, self.model, "logits")
            return head.in_chunks(head.logprobs_at, logits.shape[1], (logits, *rest), with_entropy)
        layer, rows = self.model.get_output_embeddings(), (self.hidden_states(batch), *rest)
        return head.in_chunks(
            self._chosen_logprobs, len(layer.weight), rows, layer.weight, layer.bias, self._head, with_entropy
        )

    def _choose_a_way_with_images(self, tower: Tower) -> None:
        episode = vision_check.episode_with_an_image(self.model, tower)
        expected = self.without_gradient(vision_check.own_logprobs(self.model, tower, episode))
        self._choose_a_way()
        gap = (self.frozen_logprobs(pack([episode], self._ranks.device)) - expected).abs().mean().item()
        if self._head is None or not gap < self._tolerance:
            raise FatalError(
                f"spec.model.name: models of type {self.model.config.model_type} cannot be trained on images: "
                f"the trainer's logprobs after an image would be {gap:.3g} from the model's own"
            )

    @property
    def _tolerance(self) -> float:
        return 1e-3 if self._dtype == torch.float32 else 0.25

    def _choose_a_way(self) -> None:
        config = self.model.config.get_text_config()
        batch = pack(checks.episodes_for(config.vocab_size), self._ranks.device)
        try:
            expected, own = self.frozen_logprobs(batch), head.Head.of(config)
            rows = batch.input_ids[batch.as_rows()[0]]
            own_logits = functools.partial(self.model, input_ids=rows, use_cache=False)
            if checks.has_head(self.model, own, lambda: self.without_gradient(lambda: own_logits().logits)):
                self._head = own
            if not (reason := self._try_packing(batch, expected)):
                return
            if self._leaks(batch):
                raise ValueError("a token's logprob depends on later tokens, or on other samples")
        except torch.OutOfMemoryError:
            raise
        except _UNSUITED as error:
            advice = "; try spec.model.dtype: float32" if "dtype" in str(error) else ""
            raise FatalError(
                f"spec.model.name: models of type {config.model_type} cannot be trained: {error}{advice}"
            ) from error
        log.warning("%s trains by the slower plain path, since %s", config.model_type, reason)

    def _try_packing(self, batch: Pack, expected: Tensor) -> str | None:
        """Switch to the packed path, or return why the model stays on the plain one."""
        config = self.model.config
        if not (packs_with_images(config) if self._tower else config.model_type in PACKED_TYPES):
            return "packing is not known to be right for it"
        if self._head is None:
            return "its head is of an unknown kind"
        own_attention = self._text.config._attn_implementation
        self._switch(attention.IMPLEMENTATION)
        try:
            gap = (self.frozen_logprobs(batch) - expected).abs().mean().item()
            reason = "its samples would see each other in a pack" if self._leaks(batch) else None
            if not reason and not gap < self._tolerance:
                reason = f"packing would change its logprobs by {gap:.3g}"
        except torch.OutOfMemoryError:
            raise
        except _UNSUITED as error:
            reason = f"it cannot take a pack: {error}"
        if reason := self._ranks.first(reason):
            self._switch(own_attention)
        return reason

    def _switch(self, implementation: str) -> None:
        self.packed = implementation == attention.IMPLEMENTATION
        self._text.set_attn_implementation(implementation)
        linear_attention.switch(self.model, self.packed)

    def _leaks(self, batch: Pack) -> bool:
        """The last sample's first half may depend on its prompt and on itself, but on nothing else."""
        later = checks.COMPLETION // 2
        if self.packed:
            visible = torch.zeros_like(batch.input_ids, dtype=torch.bool)[None]
            keys = batch.segments.all
            visible[0, keys.index[keys.starts[-2] : -later]] = True
        else:
            visible = torch.zeros_like(batch.as_rows()[0], dtype=torch.bool)
            visible[-1, :-later] = True
        found = checks.leaks(self.model, lambda: self.logprobs(batch), visible)
        if self._ranks.sharded:
            for module in (*self._layers, self._root):
                module.reshard()
        return self._ranks.any(found)
