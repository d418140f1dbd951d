"""Copies a finished run from a daemon, or from a state directory, into a run folder."""

import logging
import time
from pathlib import Path
from typing import NamedTuple

from lipnode.api import account, run_folder, runs
from lipnode.api.client import Client
from lipnode.api.run_folder import GENERATORS, PICTURE, RunFolder
from lipnode.api.runs import Source
from lipnode.node.errors import InputError
from lipnode.node.store.formats import Plan, StoredRun
from lipnode.protocol.records import Result
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)

_FINISHING_SECONDS = 300


class Delivery(NamedTuple):
    """A mixture that has been written, and the plan of its run."""

    mixture: Path
    picture: Path
    plan: Plan
    generators: Path | None = None


def find_finished(source: Source, wanted: str | None) -> StoredRun:
    """Finds a run, and waits if it is finishing.

    `lipnode stop` followed at once by `lipnode result` means the run that was stopped.
    """
    stored = runs.find(source, wanted)
    if not isinstance(source, Client):
        return stored
    if wanted is None:
        finishing = [each for each in source.runs() if _is_finishing(each.run)]
        stored = finishing[-1] if finishing else stored
    deadline = time.monotonic() + _FINISHING_SECONDS
    while _is_finishing(stored.run) and time.monotonic() < deadline:
        time.sleep(0.5)
        stored = runs.find(source, stored.run.id)
    return stored


def _is_finishing(run: Run) -> bool:
    return run.is_open and run.ending


def newer_open(source: Source, run: Run) -> list[Run]:
    """The open runs that were submitted after this one."""
    others = (each.run for each in source.runs() if each.run.id != run.id)
    return [other for other in others if other.is_open and other.clock >= run.clock]


def is_provisional(stored: StoredRun) -> bool:
    """Whether all that can be had of a run is its best mixture so far."""
    run = stored.run
    has_earlier = any(stage != run.stage for stage in stored.results)
    return run.is_open and not has_earlier


def agreed(stored: StoredRun) -> Result:
    """The run's mixture or, if it is being extended, the one from before."""
    run = stored.run
    if stored.result and run.done:
        return stored.result
    if earlier := [result for stage, result in stored.results.items() if stage != run.stage]:
        logger.info(
            "%s was extended and has no newer mixture yet; this is the one from before", run.name
        )
        return earlier[-1]
    if run.failure:
        reason = f"has failed: {run.failure.message}"
    else:
        reason = "was cancelled" if run.cancelled else "is on no reachable node"
    raise InputError(f"{run.name} ({run.id}) {reason}")


def plan_of(source: Source, run: Run) -> Plan:
    assert run.plan
    return Plan.parse(source.blob(run.plan.blob))


def claim_folder(run: Run, out: Path | None) -> RunFolder:
    """The folder for a run that has trained."""
    owner = runs.owner_for(run)
    assert owner
    run_folder.check(out, run.request)
    return run_folder.claim(out, run.name, owner)


def deliver(source: Source, stored: StoredRun, result: Result, folder: RunFolder) -> Delivery:
    """Writes a result, with its picture, its log and the run's description."""
    plan = plan_of(source, stored.run)
    folder.keep_apart()
    folder.describe(plan, stored.run.limits, {})
    folder.merge_log(source.blob(result.log))
    folder.write(PICTURE, source.blob(result.picture))
    known = {each.mixture for each in stored.results.values()}
    mixture = folder.write_mixture(source.blob(result.mixture), replaceable=known)
    if stored.run.done:
        ended = account.of_stored(stored, plan, source.checkpoints(stored.run.id))
        account.save(folder.path, account.without_nodes(ended))
    if lost := plan.grid.size - result.cells:
        logger.warning("this mixture is not whole: %d of %d cells were lost", lost, plan.grid.size)
    return Delivery(mixture, folder.path / PICTURE, plan)


def deliver_generators(source: Source, run: Run, folder: RunFolder) -> Path:
    """Writes every cell's generator and snapshots, and returns their folder."""
    cells = source.checkpoints(run.id)
    for checkpoint in cells:
        for snapshot in checkpoint.snapshots:
            name = f"cell-{checkpoint.cell:03}-generation-{snapshot.generation:05}.safetensors"
            folder.write(f"{GENERATORS}/{name}", source.blob(snapshot.generator))
    if run.plan and len(cells) < run.plan.grid.size:
        logger.warning("only %d of %d cells are on reachable nodes", len(cells), run.plan.grid.size)
    return folder.path / GENERATORS


def previews(source: Source, run_id: str, plan: Plan) -> bytes:
    """A PNG of each cell's latest samples, in its place on the grid."""
    from lipnode.node.data import pictures

    found = {each.cell: source.blob(each.preview) for each in source.checkpoints(run_id)}
    return pictures.to_png(pictures.torus(found, plan.grid, plan.cell_niches))


def real_fid(mixture: Path) -> float | None:
    """What real pictures score on a mixture's scorer, if that is known. It needs no torch."""
    from safetensors import safe_open

    from lipnode.node.data.packed_file import METADATA_KEY
    from lipnode.node.mixture.manifest import Manifest

    with safe_open(mixture, "np") as file:
        score = Manifest.parse(file.metadata()[METADATA_KEY]).score
    return score.real_fid if score else None
