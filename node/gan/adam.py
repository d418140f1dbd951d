"""One side of a stack of GANs in training: its weights, and Adam with a learning rate for each cell."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from lipnode.node.gan.stack import Layout, Stack


class NetworkState(NamedTuple):
    """One network with its optimiser's state. The tensors are never changed in place."""

    weights: Tensor
    first_moment: Tensor
    second_moment: Tensor
    steps: int
    rate: float

    @classmethod
    def starting(cls, weights: Tensor, rate: float) -> "NetworkState":
        zeros = torch.zeros_like(weights)
        return cls(weights, zeros, zeros, 0, rate)


class StackedAdam:
    """Weights are kept in fp32. The network runs on a copy in `dtype`, refreshed after each step."""

    def __init__(
        self,
        layout: Layout,
        cells: int,
        betas: tuple[float, float],
        device: torch.device,
        dtype: torch.dtype,
        weight_decay: float = 0,
    ) -> None:
        self.weights, self._first, self._second, self._gradient, self._direction = (
            torch.zeros(cells, layout.size, device=device) for _ in range(5)
        )
        self.steps = torch.zeros(cells, 1, device=device)
        self.rates = torch.zeros(cells, 1, device=device)
        self.network = Stack(layout, self.weights.to(dtype), learns=True)
        self._betas, self._weight_decay = betas, weight_decay
        self._gradients = list(layout.views(self._gradient.squeeze(0)).values())
        self._adam_rows = [
            list(rows) for rows in (self._gradient, self._first, self._second, self.steps[:, 0])
        ]

    def load(self, trainees: Sequence[NetworkState]) -> None:
        weights, first, second, steps, rates = zip(*trainees, strict=True)
        for rows, target in (weights, self.weights), (first, self._first), (second, self._second):
            torch.stack(rows, out=target)
        self.steps.copy_(torch.tensor(steps)[:, None])
        self.rates.copy_(torch.tensor(rates)[:, None])
        self.refresh()

    def unload(self, loaded: Sequence[NetworkState]) -> list[NetworkState]:
        states = zip(
            self.weights, self._first, self._second, self.steps[:, 0].tolist(), loaded, strict=True
        )
        return [
            NetworkState(w.clone(), m.clone(), v.clone(), int(steps), old.rate)
            for w, m, v, steps, old in states
        ]

    def descend(self, losses: Tensor) -> None:
        """One AdamW step on each cell's loss. No gradient is computed for any other network."""
        gradients = torch.autograd.grad(
            losses.sum(), self.network.parameters, materialize_grads=True
        )
        for target, gradient in zip(self._gradients, gradients, strict=True):
            target.copy_(gradient)
        if len(self.weights) == 1 and self.weights.is_cpu:
            self._adam(self.weights, self.rates.item(), self._weight_decay)
        else:
            # The kernel takes a single rate, so it adds a step at rate 1 to the decay, and each cell scales its row.
            self._adam(torch.mul(self.weights, -self._weight_decay, out=self._direction), 1.0, 0.0)
            self.weights.addcmul_(self._direction, self.rates)
        self.refresh()

    def refresh(self) -> None:
        self.network.rows.copy_(self.weights)

    def _adam(self, moved: Tensor, rate: float, weight_decay: float) -> None:
        gradients, first, second, steps = self._adam_rows
        beta1, beta2 = self._betas
        adam(
            *(list(moved), gradients, first, second, [], steps),
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
