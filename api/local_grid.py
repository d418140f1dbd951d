"""A whole grid in one process, a generation at a time, for studying the algorithm alone."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from lipnode.node.cell.generation import Coevolution, Outcome
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer, is_worth_keeping, kept_snapshots
from lipnode.node.cell.state import Cell
from lipnode.node.config.schema import RunConfig
from lipnode.node.data.packing import pack
from lipnode.node.gan.adam import NetworkState
from lipnode.node.mixture import file
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.orders import Resolve
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan, Request, Snapshot
from lipnode.node.worker import proposal
from lipnode.node.worker.assigned import AssignedCell
from lipnode.node.worker.exchange import exchange_for
from lipnode.node.worker.resolution import resolve

logger = logging.getLogger(__name__)


class LocalGrid:
    """As in a worker, a CPU trains its cells in turn and a GPU trains them in one stack."""

    def __init__(
        self,
        folder: Path,
        config: RunConfig,
        data: Path | None = None,
        device: torch.device | str = "cpu",
        stacked: bool | None = None,
        lanes: int = 2,
    ) -> None:
        self.blobs = blobs = Blobs(folder / "blobs")
        path, packed = pack(config, data)
        if packed.blob not in blobs:
            blobs.put([path.read_bytes()], durable=False)
        request = blobs.put([Request(config=config, data=packed).encode()])
        task = Resolve(
            request=request,
            lanes=lanes,
            device=str(device),
            cache=folder,
            seconds=config.time_limit,
        )
        plan = Plan.parse(blobs.read(resolve(task, blobs).blob))
        self.resources = resources = RunResources(plan, blobs, torch.device(device))
        self.serializer = CellSerializer(resources, blobs, "0" * 12)
        self._assigned = {
            number: AssignedCell(0, resources.initial_cell(number))
            for number in range(plan.grid.size)
        }
        self._snapshots: dict[int, list[Snapshot]] = {number: [] for number in self._assigned}
        if stacked is None:
            stacked = resources.device.type == "cuda" and resources.recipe.kind.stackable
        self.coevolution = Coevolution(resources, plan.grid.size if stacked else 1)
        self._exchange = exchange_for(resources, self.serializer, self._assigned, logger.warning)

    @property
    def cells(self) -> list[Cell]:
        return [assigned.cell for assigned in self._assigned.values()]

    def put(self, cell: Cell) -> None:
        """Replace a cell, and forget its snapshots."""
        self._assigned[cell.number].cell = cell
        self._snapshots[cell.number] = []

    def ruin(self, number: int) -> None:
        """Wipe a cell's generator, as a collapse would."""
        cell = self.cells[number]
        zeros = torch.zeros_like(cell.pair.average)
        wiped = NetworkState.starting(zeros, cell.pair.generator.learning_rate)
        self.put(cell._replace(pair=cell.pair._replace(generator=wiped, average=zeros)))

    def step(self, numbers: Sequence[int] | None = None, progress: float = 0) -> list[Outcome]:
        """Train one generation of these cells, or of all, at this part of the way to the limit."""
        numbers = list(self._assigned) if numbers is None else numbers
        size, outcomes = self.coevolution.size, []
        for start in range(0, len(numbers), size):
            cells = [self._assigned[number].cell for number in numbers[start : start + size]]
            around = [self._exchange.around(cell) or [] for cell in cells]
            for outcome in self.coevolution.generation(cells, around, progress=lambda _: progress):
                self._move_on(outcome.cell)
                outcomes.append(outcome)
        return outcomes

    def advance(self, generations: int) -> list[Outcome]:
        """Train as a run with this limit would."""
        parts = [(generation + 0.5) / generations for generation in range(generations)]
        return [outcome for part in parts for outcome in self.step(progress=part)]

    def mixture(self) -> Mixture:
        """What the run's result would be if it ended now."""
        serializer = self.serializer
        checkpoints = [
            serializer.finalised(serializer.checkpoint(cell, self._snapshots[cell.number]))
            for cell in self.cells
            if cell.profile
        ]
        weights = proposal.solve(self.resources, self.blobs, checkpoints)
        return combine([(file.load(self.blobs.path(blob)), weights[blob]) for blob in weights])

    def _move_on(self, cell: Cell) -> None:
        self._exchange.advance(self._assigned[cell.number], cell)
        most = self.resources.config.mixture.snapshots
        if most and is_worth_keeping(cell):
            latest = self.serializer.snapshot(cell)
            earlier = kept_snapshots(self._snapshots[cell.number], latest, most)
            self._snapshots[cell.number] = [*earlier, latest]
