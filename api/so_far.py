"""The best mixture of a run that has not ended, fitted here from its cells' last checkpoints.

The nodes only serve files, so the run trains on undisturbed.
"""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from lipnode.api import results, runs, scorers
from lipnode.api.meters import meter
from lipnode.api.results import Delivery
from lipnode.api.run_folder import PICTURE, SO_FAR, RunFolder
from lipnode.api.runs import Source
from lipnode.node.errors import InputError
from lipnode.node.mixture import file
from lipnode.node.mixture.fitting import MixtureFit
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring.scorer import Scorer
from lipnode.node.store.blobs import Blobs
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)


def best_mixture(source: Source, wanted: str) -> Mixture:
    """A run's agreed mixture or, if it is open and has had none, its best so far."""
    stored = runs.find(source, wanted)
    if results.is_provisional(stored):
        return _fitted(source, stored.run)[0]
    with _scratch() as blobs:
        return file.load(blobs.path(blobs.put([source.blob(results.agreed(stored).mixture)])))


def deliver(source: Source, run: Run, out: Path | None) -> tuple[Delivery, RunFolder]:
    """Writes the best mixture so far, under a name that is not taken for the result."""
    mixture, picture = _fitted(source, run)
    plan, folder = results.plan_of(source, run), results.claim_folder(run, out)
    folder.describe(plan, run.limits, {})
    folder.write(PICTURE, picture)
    folder.write(SO_FAR, file.encode(mixture))
    return Delivery(folder.path / SO_FAR, folder.path / PICTURE, plan), folder


def _fitted(source: Source, run: Run) -> tuple[Mixture, bytes]:
    """The mixture, and a PNG of its samples."""
    cells = source.checkpoints(run.id) if run.plan else []
    if not cells:
        raise InputError(
            f"{run.name} ({run.id}) has not finished a generation yet; `lipnode status` shows it"
        )
    plan = results.plan_of(source, run)
    scorers.keep(source, plan)
    with _scratch() as blobs, meter("fitting the mixture so far"):

        def fetch(wanted: Iterable[str]) -> None:
            for blob in wanted:
                blobs.put([source.blob(blob)], durable=False)

        fetch([plan.scorer, *(checkpoint.preview for checkpoint in cells)])
        fetch(snapshot.profile for checkpoint in cells for snapshot in checkpoint.snapshots)
        fit = MixtureFit(plan, Scorer.load(blobs.path(plan.scorer)), blobs, cells)
        weights = fit.weights()
        fetch(weights)
        # A GPU here may be full of the run itself.
        mixture = fit.mixture(weights, run.id, plan.config.score_samples, torch.device("cpu"))
        picture = fit.picture(mixture)
    logger.info(
        "%s (%s) has not ended; this is its best mixture up to generation %d",
        run.name,
        run.id,
        max(checkpoint.generation for checkpoint in cells),
    )
    return mixture, picture


@contextmanager
def _scratch() -> Iterator[Blobs]:
    with tempfile.TemporaryDirectory() as folder:
        yield Blobs(Path(folder))
