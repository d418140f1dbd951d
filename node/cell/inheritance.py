"""The weights that a cell starts from, in a run that fine-tunes an earlier one."""

from torch import Tensor

from lipnode.node.cell.state import StateMeta
from lipnode.node.gan import statedict
from lipnode.node.mixture import file as mixture_file
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan


def inherited_states(plan: Plan, cell: int, blobs: Blobs) -> list[dict[str, Tensor]]:
    """A generator's state and, if there is one, a discriminator's. Nothing for a fresh run."""
    if not plan.ancestors:
        return []
    ancestor = plan.ancestors[cell % len(plan.ancestors)]
    path = blobs.verified(ancestor.blob)
    if ancestor.kind == "generator":
        return [mixture_file.load(path).generators[0].state_dict()]
    _, tensors = statedict.decode(path, StateMeta)
    return [statedict.section(prefix, tensors) for prefix in ("average", "discriminator.weights")]
