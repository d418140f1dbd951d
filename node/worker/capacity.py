"""How many cells a device can hold, and how many it trains in one stack."""

import torch

from lipnode.node import cgroups
from lipnode.node.cell.resources import RunResources
from lipnode.protocol.grid import MAX_CELLS

# Copies of the weights, in fp32: a waiting cell's state, the one being written, and its neighbours'
# centres.
_HELD_COPIES = 12
_TRAINING_COPIES = 12
_USABLE = 0.7
# Above this many activations in a step, one cell fills a GPU and stacking only slows its
# convolutions.
_STACKABLE_VALUES = 2**23
_LARGEST_STACK = 64


def capacity(resources: RunResources, memory_share: float) -> tuple[int, int]:
    """Slots, and the largest stack. Both are at least 1: only trying shows if one cell fits."""
    recipe, config, device = resources.recipe, resources.config, resources.device
    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else cgroups.available_memory()
    budget = _USABLE * memory_share * free
    weight_bytes = 4 * (recipe.generator.size + recipe.discriminator.size)
    values = recipe.rehearse()
    judged = (len(resources.plan.neighbours(0)) + 2) * config.evolution.fitness_samples
    training_bytes = _TRAINING_COPIES * weight_bytes + 4 * values * (4 * recipe.batch_size + judged)
    # A stack's kernels round otherwise than one cell's, and lockstep promises the same weights.
    may_stack = on_gpu and recipe.accelerated and recipe.kind.stackable and not config.lockstep
    stack = 1
    if may_stack and values * recipe.batch_size < _STACKABLE_VALUES:
        stack = max(1, min(_LARGEST_STACK, int(budget / 2 / training_bytes)))
    slots = int((budget - stack * training_bytes) / (_HELD_COPIES * weight_bytes))
    return max(1, min(MAX_CELLS, slots)), stack
