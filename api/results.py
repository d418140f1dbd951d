"""Copies a finished run from a daemon, or from a state directory, into a run folder."""

import logging
import shlex
import time
from typing import NamedTuple, Protocol

import click

from lipnode.api import client as clients
from lipnode.api.client import Client
from lipnode.api.run_folder import GENERATORS, MIXTURE, PICTURE, RunFolder
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.store.formats import Checkpoint, Checkpoints, Plan, RunList, StoredRun
from lipnode.node.store.state import StateDir
from lipnode.protocol.records import Result
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)

_FINISHING_SECONDS = 300


class Source(Protocol):
    def runs(self) -> list[StoredRun]: ...
    def checkpoints(self, run_id: str) -> list[Checkpoint]: ...
    def blob(self, blob: str) -> bytes: ...


class Cluster(NamedTuple):
    client: Client

    def runs(self) -> list[StoredRun]:
        return list(RunList.parse(self.client.read("/runs?scope=cluster")).runs)

    def checkpoints(self, run_id: str) -> list[Checkpoint]:
        return list(
            Checkpoints.parse(self.client.read(f"/runs/{run_id}/checkpoints?scope=cluster")).files
        )

    def blob(self, blob: str) -> bytes:
        return self.client.blob(blob)

    def previews(self, run_id: str, plan: Plan) -> bytes:
        """A PNG of each cell's latest samples."""
        from lipnode.node.data import pictures

        found = {files.cell: self.blob(files.preview) for files in self.checkpoints(run_id)}
        return pictures.to_png(pictures.torus(found, plan.grid, plan.cell_niches))


class Disk(NamedTuple):
    """What a daemon that is no longer running left behind."""

    state: StateDir

    def runs(self) -> list[StoredRun]:
        return [store.stored for store in self.state.runs.values()]

    def checkpoints(self, run_id: str) -> list[Checkpoint]:
        return list(self.state.runs[run_id].checkpoints().values())

    def blob(self, blob: str) -> bytes:
        return self.state.blobs.read(blob)


def open_source(options: NodeOptions) -> Source:
    if client := clients.find(options):
        return Cluster(client)
    if options.join or not (options.state_dir / "runs").is_dir():
        raise clients.unreachable(options)
    return Disk(StateDir(options.state_dir))


def wait_if_finishing(source: Source, wanted: str | None) -> StoredRun:
    """`lipnode stop` followed at once by `lipnode result` means the run that was stopped."""
    finishing = (
        [each for each in source.runs() if each.run.is_open and each.run.ending]
        if not wanted
        else []
    )
    stored = finishing[-1] if finishing and isinstance(source, Cluster) else find(source, wanted)
    deadline = time.monotonic() + _FINISHING_SECONDS
    while (
        isinstance(source, Cluster)
        and stored.run.is_open
        and stored.run.ending
        and time.monotonic() < deadline
    ):
        time.sleep(0.5)
        stored = find(source, stored.run.id)
    return stored


def find(source: Source, wanted: str | None) -> StoredRun:
    return choose(source.runs(), wanted)


def choose(stored: list[StoredRun], wanted: str | None, by_name: bool = True) -> StoredRun:
    """By the start of its id or by its name. Of several, the latest that has a mixture."""
    if wanted == "":
        raise InputError("the run's id is empty")
    matches = [each for each in stored if not wanted or each.run.id.startswith(wanted.lower())]
    if wanted and len(matches) > 1:
        raise InputError(
            f"{wanted} could be {' or '.join(each.run.id for each in matches)}; give more of the id"
        )
    matches = matches or [each for each in stored if by_name and each.run.name == wanted]
    if not matches:
        known = ", ".join(f"{each.run.id} ({each.run.name})" for each in stored[-10:]) or "none"
        raise InputError(
            f"no reachable node stores {f'the run {wanted}' if wanted else 'a run'}; stored runs: {known}"
        )
    return ([each for each in matches if each.results] or matches)[-1]


def agreed(stored: StoredRun) -> Result:
    run = stored.run
    if stored.result and run.done:
        return stored.result
    if earlier := [result for stage, result in stored.results.items() if stage != run.stage]:
        logger.info(
            "%s was extended and has no newer mixture yet; this is the one from before", run.name
        )
        return earlier[-1]
    if run.is_open:
        raise InputError(
            f"{run.name} ({run.id}) has no agreed mixture yet; wait, or end it now with `lipnode stop`"
        )
    raise InputError(
        f"{run.name} ({run.id}) {'was cancelled' if run.cancelled else 'is on no reachable node'}"
    )


def deliver(source: Source, run: Run, result: Result, folder: RunFolder) -> Plan:
    assert run.resolution
    plan = Plan.parse(source.blob(run.resolution.blob))
    folder.describe(plan, run.limits, {})
    folder.merge_log(source.blob(result.log))
    folder.write(PICTURE, source.blob(result.picture))
    folder.write(MIXTURE, source.blob(result.mixture))
    if result.cells < plan.grid.size:
        logger.warning(
            "this mixture is not whole: %d of %d cells were lost",
            plan.grid.size - result.cells,
            plan.grid.size,
        )
    return plan


def deliver_generators(source: Source, run: Run, folder: RunFolder) -> None:
    cells = source.checkpoints(run.id)
    for files in cells:
        for snapshot in files.snapshots:
            name = (
                f"{GENERATORS}/cell-{files.cell:03}-generation-{snapshot.generation:05}.safetensors"
            )
            folder.write(name, source.blob(snapshot.generator))
    if run.resolution and len(cells) < run.resolution.grid.size:
        logger.warning(
            "only %d of %d cells are on reachable nodes", len(cells), run.resolution.grid.size
        )


def announce(folder: RunFolder, plan: Plan) -> None:
    mixture, more = folder.path / MIXTURE, "more.png" if plan.data.space.is_image else "more.npy"
    click.echo(f"mixture: {mixture}\npicture: {folder.path / PICTURE}")
    click.echo(
        f"for more samples: {shlex.join(['lipnode', 'sample', str(mixture), '-n', '100', '--out', more])}"
    )
