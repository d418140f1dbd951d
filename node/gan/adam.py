"""One side of a stack of GANs in training: its weights, and Adam with a rate for each cell."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from lipnode.node.gan.stack import Layout, Stack


class NetworkState(NamedTuple):
    """One network's row with its optimiser's state. The tensors are never changed in place."""

    weights: Tensor
    first_moment: Tensor
    second_moment: Tensor
    steps: int
    learning_rate: float

    @classmethod
    def starting(cls, weights: Tensor, learning_rate: float) -> "NetworkState":
        zeros = torch.zeros_like(weights)
        return cls(weights, zeros, zeros, 0, learning_rate)


class StackedAdam:
    """Weights are kept in fp32. The network runs on a copy in `dtype`, refreshed after each
    step."""

    def __init__(
        self,
        layout: Layout,
        cells: int,
        betas: tuple[float, float],
        device: torch.device,
        dtype: torch.dtype,
        weight_decay: float = 0,
    ) -> None:
        self.weights, self._first, self._second, gradient = (
            torch.zeros(cells, layout.size, device=device) for _ in range(4)
        )
        self.steps = torch.zeros(cells, 1, device=device)
        self.learning_rates = torch.zeros(cells, 1, device=device)
        self.network = Stack(layout, self.weights.to(dtype), learns=True)
        self._betas, self._weight_decay = betas, weight_decay
        self._size = size = layout.trainable_size
        self._trainable = self.weights[:, :size]
        self._direction = torch.zeros(cells, size, device=device)
        views = layout.views(gradient.squeeze(0))
        self._gradients = [views[name] for name, at in layout.places.items() if at.trainable]
        self._adam_rows = [list(rows[:, :size]) for rows in (gradient, self._first, self._second)]
        self._adam_steps = list(self.steps[:, 0])

    def load(self, states: Sequence[NetworkState]) -> None:
        torch.stack([state.weights for state in states], out=self.weights)
        torch.stack([state.first_moment for state in states], out=self._first)
        torch.stack([state.second_moment for state in states], out=self._second)
        self.steps.copy_(torch.tensor([[state.steps] for state in states]))
        self.learning_rates.copy_(torch.tensor([[state.learning_rate] for state in states]))
        self.network.rows.copy_(self.weights)

    def unload(self, loaded: Sequence[NetworkState]) -> list[NetworkState]:
        return [
            NetworkState(
                self.weights[cell].clone(),
                self._first[cell].clone(),
                self._second[cell].clone(),
                int(steps),
                loaded[cell].learning_rate,
            )
            for cell, steps in enumerate(self.steps[:, 0].tolist())
        ]

    def descend(self, losses: Tensor) -> None:
        """One AdamW step on each cell's loss. No gradient is computed for any other network."""
        parameters = self.network.parameters
        gradients = torch.autograd.grad(losses.sum(), parameters, materialize_grads=True)
        for target, gradient in zip(self._gradients, gradients, strict=True):
            target.copy_(gradient)
        if len(self.weights) == 1 and self.weights.is_cpu:
            self._adam(self._trainable, self.learning_rates.item(), self._weight_decay)
        else:
            # The kernel takes a single rate. So it adds a step at rate 1 to the decay, and each
            # cell scales its row.
            torch.mul(self._trainable, -self._weight_decay, out=self._direction)
            self._adam(self._direction, 1.0, 0.0)
            self._trainable.addcmul_(self._direction, self.learning_rates)
        self._refresh()

    def clip(self, limits: Tensor) -> None:
        """Keep each cell's trainable weights within its limit."""
        self._trainable.clamp_(-limits[:, None], limits[:, None])
        self._refresh()

    def _refresh(self) -> None:
        """Give the network's copy the new weights, and take the buffers that it has changed."""
        rows, size = self.network.rows, self._size
        if rows is self.weights:
            return
        rows[:, :size] = self._trainable
        if size < rows.shape[1]:
            kept, running = self.weights[:, size:], rows[:, size:]
            kept.copy_(torch.where(running == kept.to(rows.dtype), kept, running))

    def _adam(self, moved: Tensor, learning_rate: float, weight_decay: float) -> None:
        gradients, first, second = self._adam_rows
        adam(
            list(moved),
            gradients,
            first,
            second,
            [],
            self._adam_steps,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
