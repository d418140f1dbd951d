"""Fetches a run into its folder: what `lipnode result` does."""

import logging
from pathlib import Path

from lipnode.api import results, runs, scorers
from lipnode.api.results import Delivery
from lipnode.api.runs import Source
from lipnode.node.options import NodeOptions

logger = logging.getLogger(__name__)


def fetch(options: NodeOptions, wanted: str | None, out: Path | None, generators: bool) -> Delivery:
    """Writes a run's agreed mixture or, while it is open, its best so far."""
    return runs.reading(options, lambda source: _fetch(source, wanted, out, generators))


def _fetch(source: Source, wanted: str | None, out: Path | None, generators: bool) -> Delivery:
    stored = results.find_finished(source, wanted)
    run = stored.run
    logger.info("fetching %s (%s)", run.name, run.id)
    for other in results.newer_open(source, run):
        logger.warning(
            "the newer run %s (%s) is still open; `lipnode result %s` fetches that one",
            other.name,
            other.id,
            other.id,
        )
    if results.is_provisional(stored):
        from lipnode.api import so_far  # It imports torch, which a finished run does not need.

        delivery, folder = so_far.deliver(source, run, out)
    else:
        mixture = results.agreed(stored)
        folder = results.claim_folder(run, out)
        delivery = results.deliver(source, stored, mixture, folder)
        scorers.keep(source, delivery.plan)
    if generators:
        return delivery._replace(generators=results.deliver_generators(source, run, folder))
    return delivery
