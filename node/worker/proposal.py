"""The end of a run: the mixture that this node proposes to the others."""

from collections.abc import Sequence

from lipnode.node.cell.resources import RunResources
from lipnode.node.mixture import file
from lipnode.node.mixture.fitting import MixtureFit
from lipnode.node.orders import Assemble
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint
from lipnode.protocol.records import Result


def solve(resources: RunResources, blobs: Blobs, cells: Sequence[Checkpoint]) -> dict[str, float]:
    """The weight of each generator that is worth including, by its blob."""
    return MixtureFit(resources.plan, resources.scorer, blobs, cells).weights()


def assemble(resources: RunResources, blobs: Blobs, task: Assemble, run_id: str) -> Result:
    """Stores the mixture of the task's weights, and its picture."""
    fit = MixtureFit(resources.plan, resources.scorer, blobs, task.cells)
    samples = 10 * resources.config.score_samples
    mixture = fit.mixture(task.mixture_weights, run_id, samples, resources.device)
    assert mixture.manifest.score
    return Result(
        cells=len({checkpoint.cell for checkpoint in task.cells}),
        score=mixture.manifest.score.fid,
        mixture=blobs.put([file.encode(mixture)]),
        picture=blobs.put([fit.picture(mixture)]),
        log=task.log,
    )
