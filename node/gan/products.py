"""Linear layers on oneDNN's kernels, where they beat the ones that torch would pick.

torch sends bf16 products to oneDNN, but fp32 ones to MKL, which leaves AVX-512 unused on AMD's
CPUs.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Below this many weights, the call through Python costs more than the kernel saves.
_FEWEST_WEIGHTS = 2**15


class _Product(torch.autograd.Function):
    """`inputs @ weight.T + bias`. Its gradients are such products too, so gradient penalties
    work."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _kernel(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        wanted = context.needs_input_grad
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(gradient.T, inputs.T) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


def _kernel(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, "none", [], ""
    )
    return outputs


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = (_Product.apply if torch.is_grad_enabled() else _kernel)(inputs, weight, bias)
    return outputs


class _Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        # A plugin's network may give a layer sequences, or run it under autocast.
        if inputs.ndim != 2 or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        return _product(inputs, self.weight, self.bias)


def use_fastest(network: nn.Module, like: Tensor) -> None:
    """For weights of `like`'s type and device. A timing could choose otherwise next time, and
    lockstep must repeat."""
    has_avx512 = (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    if not (has_avx512 and like.is_cpu and like.dtype == torch.float32):
        return
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.numel() >= _FEWEST_WEIGHTS:
            module.__class__ = _Linear
