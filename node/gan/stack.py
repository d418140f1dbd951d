"""Networks as rows of numbers, so that many cells' copies of one network run in one set of kernels.

A row holds a network's trainable weights, and after them its frozen weights and its buffers. Batch
norm that is not frozen keeps no statistics in this form: it always uses those of its batch.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_, vmap
from torch.nn.modules.batchnorm import _BatchNorm

from lipnode.node.errors import DamagedError
from lipnode.node.gan.products import use_fastest

# Each tensor starts on a multiple of this many values, as vectorised kernels need.
_ALIGNMENT = 32


class _Place(NamedTuple):
    start: int
    shape: torch.Size
    trainable: bool
    # The tensor's names in the network: several, if it is tied.
    names: list[str]


class Layout:
    """Where each of a network's tensors lies in a row. Convolution kernels lie channels-last."""

    def __init__(self, build: Callable[[], nn.Module]) -> None:
        self._build = build
        self._ordinary = build()
        self.template = copy.deepcopy(self._ordinary)
        for norm in _learning_norms(self.template):
            replace_all_batch_norm_modules_(norm)
        for module in self.template.modules():
            if isinstance(module, _BatchNorm) and module.track_running_stats:
                module.eval()
        state = self.template.state_dict(keep_vars=True)
        names: dict[Tensor, list[str]] = {}
        for name, tensor in state.items():
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                names.setdefault(tensor, []).append(name)
        self.places: dict[str, _Place] = {}
        self.size = self.trainable_size = 0
        for tensor in sorted(names, key=lambda tensor: not tensor.requires_grad):
            place = _Place(self.size, tensor.shape, tensor.requires_grad, names[tensor])
            self.places[place.names[0]] = place
            self.size += tensor.numel() + -tensor.numel() % _ALIGNMENT
            if place.trainable:
                self.trainable_size = self.size

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """The state_dict that shares memory with `rows`, whose leading dimensions it keeps."""
        views = {}
        for name, (start, shape, *_) in self.places.items():
            flat = rows[..., start : start + shape.numel()]
            if len(shape) == 4:
                views[name] = flat.unflatten(-1, (shape[0], *shape[2:], shape[1])).movedim(-1, -3)
            else:
                views[name] = flat.view(*flat.shape[:-1], *shape) if shape else flat[..., 0]
        return views

    def row(self, state: Mapping[str, Tensor], device: torch.device) -> Tensor:
        """The row of a stored state. Format 1 stored no buffers, so those may be missing."""
        state = {**self._placed(dict(self.template.named_buffers())), **state}
        shapes = {name: place.shape for name, place in self.places.items()}
        if {name: tensor.shape for name, tensor in state.items()} != shapes:
            raise DamagedError("the tensors' names or shapes are not those of the run's network")
        if any(tensor.dtype != torch.float32 for tensor in state.values()):
            raise DamagedError("the tensors are not float32")
        row = torch.zeros(self.size)
        for name, view in self.views(row).items():
            view.copy_(state[name].detach())
        return row.to(device)

    def row_of(self, network: nn.Module, device: torch.device) -> Tensor:
        return self.row(self._placed(network.state_dict()), device)

    def fresh(self, seed: int, device: torch.device) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.row_of(self._build(), device)

    def inherit(self, row: Tensor, state: Mapping[str, Tensor]) -> None:
        """Copy into `row` what fits of an earlier network, which may be smaller or larger."""
        for name, view in self.views(row).items():
            if name in state and state[name].ndim == view.ndim:
                common = tuple(map(slice, map(min, view.shape, state[name].shape)))
                view[common] = state[name][common].to(view)

    def materialised(self, row: Tensor) -> nn.Module:
        """An ordinary network with a copy of this row's state, on its device."""
        network = copy.deepcopy(self._ordinary)
        self.bind(network, self.views(row.clone()), learns=True)
        return network.to(row.device)

    def bind(self, network: nn.Module, views: Mapping[str, Tensor], learns: bool) -> list[Tensor]:
        """Make `views` the tensors of `network`, and return the trainable ones."""
        trainable: list[Tensor] = []
        parameters = dict(network.named_parameters())
        for name, place in self.places.items():
            # `data` has a version counter of its own. Otherwise, to autograd, a change to a buffer
            # would be a change to every weight in the row.
            tensor = views[name].data
            if name in parameters:
                tensor = nn.Parameter(tensor, learns and place.trainable)
            for alias in place.names:
                owner, _, attribute = alias.rpartition(".")
                setattr(network.get_submodule(owner), attribute, tensor)
            if place.trainable:
                trainable.append(tensor)
        return trainable

    def _placed(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in state.items() if name in self.places}


def _learning_norms(network: nn.Module) -> list[_BatchNorm]:
    """The batch norms that follow the data. One that is frozen or in eval mode does not."""
    return [
        module
        for module in network.modules()
        if isinstance(module, _BatchNorm)
        and module.training
        and (not module.affine or module.weight.requires_grad)
    ]


@torch.no_grad()
def calibrate(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Fit an ordinary network's buffers to its weights, by running it as in training.

    That measures batch norm's statistics, and lets spectral norm's power iteration converge.
    """
    learning = _learning_norms(network)
    for module in network.modules():
        if module in learning:
            module.reset_running_stats()
            module.momentum = None
        elif isinstance(module, _BatchNorm):
            module.eval()
    for batch in batches:
        network(batch)


class Stack:
    """Runs row i of `rows` as a network on item i of each tensor that it is given."""

    def __init__(self, layout: Layout, rows: Tensor, learns: bool = False) -> None:
        self.rows = rows
        self._single = len(rows) == 1
        self._module = copy.deepcopy(layout.template).to(rows.device, rows.dtype)
        if self._single:  # Calling the module directly saves a tenth of a CPU step.
            self.parameters = layout.bind(self._module, layout.views(rows[0]), learns)
            use_fastest(self._module, rows)
            return
        self._named = {
            name: view.data.requires_grad_(learns and layout.places[name].trainable)
            for name, view in layout.views(rows).items()
        }
        self.parameters = [self._named[name] for name, at in layout.places.items() if at.trainable]

    def __call__(self, *inputs: Tensor | int) -> Any:
        if not self._single:
            stacked = tuple(0 if isinstance(each, Tensor) else None for each in inputs)
            return vmap(self._run, (0, *stacked))(self._named, *inputs)
        outputs = self._module(*(x.squeeze(0) if isinstance(x, Tensor) else x for x in inputs))
        if isinstance(outputs, Tensor):
            return outputs.unsqueeze(0)
        return tuple(part.unsqueeze(0) for part in outputs)

    def _run(self, named: dict[str, Tensor], *inputs: Tensor | int) -> Any:
        return functional_call(self._module, named, inputs)
