"""Records which experts a model's routers choose, and makes them choose given ones instead.

Each family weighs its experts in its own way, but all choose them with `topk`. Only that call is replaced, so a
replayed expert gets the weight that the router's own formula gives it, and the router still learns.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from grpo.models.experts import Experts
from grpo.models.forward.replacing import replace_forward
from grpo.models.tensors.names import layer_of
from grpo.plumbing.errors import FatalError


class _Choosing(TorchFunctionMode):
    def __init__(self, router: "_Router") -> None:
        super().__init__()
        self.router = router

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, router = func(*args, **(kwargs or {})), self.router
        if func not in (torch.topk, Tensor.topk) or (args[0].shape[1:], result[1].shape[1:]) != router.widths:
            return result
        router.own = own = result[1]
        if router.given is None:
            return result
        chosen = torch.where(router.given < 0, own, router.given)
        return args[0].gather(1, chosen), chosen


class _Router:
    """One router's state. What it is given stays set, since a backward pass may call the router again."""

    def __init__(self, experts: Experts) -> None:
        self.widths = ((experts.total,), (experts.chosen,))
        self.given: Tensor | None = None
        self.own: Tensor | None = None


def _forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    with _Choosing(module.replay):
        return module.own_forward(*args, **kwargs)


class Routers:
    """Routing is a tensor of the experts' numbers, by token, layer and choice."""

    def __init__(self, model: Any, experts: Experts) -> None:
        self.experts = experts
        self._routers: dict[int, _Router] = {}
        for name, module in model.named_modules():
            if type(module).__name__.endswith("Router"):
                replace_forward(module, _forward)
                module.replay = router = _Router(experts)
                self._routers[int(layer_of(name).rpartition(".")[2])] = router

    def replay(self, routing: Tensor | None) -> None:
        """Set the routing of the next forward pass. Where it is -1 or None, the routers choose."""
        for layer, router in self._routers.items():
            router.given = None if routing is None else routing[:, layer].contiguous()

    def own(self) -> Tensor:
        """Return what the routers themselves chose in the last forward pass."""
        found = {layer: each.own for layer, each in self._routers.items() if each.own is not None}
        if not found or len(found) < len(self._routers):
            raise FatalError(
                "this model's routing cannot be followed; set spec.algorithm.replayRouting: false"
            )
        blank = torch.zeros_like(next(iter(found.values())))
        return torch.stack([found.get(layer, blank) for layer in range(self.experts.layers)], 1)

    def differences(self, routing: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For each of these tokens and each router, tell whether `routing` names experts, and others than its own."""
        own = self.own()[tokens]
        given, own = (torch.stack([each[:, n] for n in self._routers]).sort(2)[0] for each in (routing, own))
        replayed = given[..., 0] >= 0
        return replayed, replayed & (given != own).any(2)
