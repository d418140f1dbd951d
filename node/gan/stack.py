"""Networks as rows of numbers, so that many cells' copies of one network run in one set of kernels.

In this form batch norm always uses the batch's statistics, and a network's state is its parameters alone.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_, vmap

from lipnode.node.errors import DamagedError
from lipnode.node.gan.products import use_fastest

# Each parameter starts on a multiple of this many values, as vectorised kernels need.
_ALIGNMENT = 32


class Layout:
    """Where each of a network's parameters lies in a row. Convolution kernels lie channels-last."""

    def __init__(self, build: Callable[[], nn.Module]) -> None:
        self._build = build
        self._ordinary = build()
        self.template = replace_all_batch_norm_modules_(copy.deepcopy(self._ordinary))
        self._places: dict[str, tuple[int, torch.Size]] = {}
        self.size = 0
        for name, parameter in self.template.named_parameters():
            self._places[name] = (self.size, parameter.shape)
            self.size += parameter.numel() + -parameter.numel() % _ALIGNMENT

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """The state_dict that shares memory with `rows`, whose leading dimensions it keeps."""
        views = {}
        for name, (start, shape) in self._places.items():
            flat = rows[..., start : start + shape.numel()]
            if len(shape) == 4:
                views[name] = flat.unflatten(-1, (shape[0], *shape[2:], shape[1])).movedim(-1, -3)
            else:
                views[name] = flat.view(*flat.shape[:-1], *shape) if shape else flat[..., 0]
        return views

    def row(self, state: Mapping[str, Tensor], device: torch.device) -> Tensor:
        if {name: tensor.shape for name, tensor in state.items()} != {
            n: s for n, (_, s) in self._places.items()
        }:
            raise DamagedError("the tensors' names or shapes are not those of the run's network")
        if any(tensor.dtype != torch.float32 for tensor in state.values()):
            raise DamagedError("the tensors are not float32")
        row = torch.zeros(self.size)
        for name, view in self.views(row).items():
            view.copy_(state[name].detach())
        return row.to(device)

    def fresh(self, seed: int, device: torch.device) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.row(dict(self._build().named_parameters()), device)

    def materialised(self, row: Tensor) -> nn.Module:
        """An ordinary network with these parameters, on their device."""
        network = copy.deepcopy(self._ordinary)
        network.load_state_dict(self.views(row), strict=False, assign=True)
        return network.to(row.device)


class Stack:
    """Runs row i of `rows` as a network on item i of its input."""

    def __init__(self, layout: Layout, rows: Tensor, learns: bool = False) -> None:
        self.rows = rows
        self._single = len(rows) == 1
        self._module = copy.deepcopy(layout.template).to(rows.device, rows.dtype)
        views = layout.views(rows[0] if self._single else rows)
        self._named = {name: nn.Parameter(view, learns) for name, view in views.items()}
        self.parameters = list(self._named.values())
        if self._single:  # Calling the module directly saves a tenth of a CPU step.
            self._module.requires_grad_(learns)
            self._module.load_state_dict(self._named, strict=False, assign=True)
            use_fastest(self._module, rows)

    def __call__(self, inputs: Tensor, *options: int) -> Any:
        if not self._single:
            return vmap(lambda named, x: functional_call(self._module, named, (x, *options)))(
                self._named, inputs
            )
        outputs = self._module(inputs.squeeze(0), *options)
        return (
            outputs.unsqueeze(0)
            if isinstance(outputs, Tensor)
            else tuple(part.unsqueeze(0) for part in outputs)
        )
