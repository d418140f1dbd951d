"""Finds the centres around a cell: in memory for the worker's own cells, and in blobs for the rest."""

from collections.abc import Callable, Mapping

from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer
from lipnode.node.cell.state import Cell, Centre
from lipnode.node.errors import DamagedError
from lipnode.node.worker.writer import AssignedCell


class Neighbours:
    def __init__(
        self,
        resources: RunResources,
        serializer: CellSerializer,
        tenants: Mapping[int, AssignedCell],
        warn: Callable[[str], None],
    ) -> None:
        self._resources, self._serializer, self._tenants, self._warn = (
            resources,
            serializer,
            tenants,
            warn,
        )
        self._offers: Mapping[int, Mapping[int, str]] = {}
        self._read: dict[str, Centre | None] = {}
        self._initial: dict[int, Centre] = {}

    def offer(self, offers: Mapping[int, Mapping[int, str]]) -> None:
        self._offers = offers
        current = {blob for blobs in offers.values() for blob in blobs.values()}
        self._read = {blob: centre for blob, centre in self._read.items() if blob in current}

    def around(self, cell: Cell) -> list[Centre] | None:
        """The newest that are at hand. In lockstep, those of the cell's own generation, or None until all are here."""
        config, numbers = self._resources.config, self._resources.plan.neighbours(cell.number)
        if not config.evolution.exchange:
            return [self._first(number) for number in numbers] if config.evolution.selection else []
        if not config.lockstep:
            return self._newest(numbers)
        centres = [self._at(number, cell.generation) for number in numbers]
        return (
            None
            if any(centre is None for centre in centres)
            else [centre for centre in centres if centre]
        )

    def _newest(self, numbers: tuple[int, ...]) -> list[Centre]:
        centres = (
            self._get(number, max(self._generations(number), default=0)) for number in numbers
        )
        return [centre for centre in centres if centre and centre.generation]

    def _at(self, number: int, generation: int) -> Centre | None:
        """A neighbour is further on only when this cell fell back to an old checkpoint, and then that must do."""
        if generation == 0:
            return self._first(number)
        return self._get(
            number,
            min((g for g in self._generations(number) if g >= generation), default=generation),
        )

    def _first(self, number: int) -> Centre:
        if number not in self._initial:
            self._initial[number] = self._resources.newborn(number).centre
        return self._initial[number]

    def _in_memory(self, number: int) -> dict[int, Centre]:
        tenant = self._tenants.get(number)
        return (
            {
                centre.generation: centre
                for centre in (tenant.previous, tenant.cell.centre)
                if centre
            }
            if tenant
            else {}
        )

    def _generations(self, number: int) -> list[int]:
        return [*self._in_memory(number), *self._offers.get(number, ())]

    def _get(self, number: int, generation: int) -> Centre | None:
        blob = self._offers.get(number, {}).get(generation)
        if (centre := self._in_memory(number).get(generation)) or blob is None:
            return centre
        if blob not in self._read:
            try:
                self._read[blob] = self._serializer.read_centre(blob, number)
            except DamagedError as error:
                self._read[blob] = None
                self._warn(
                    f"ignoring the weights of cell {number}, generation {generation}: {error}"
                )
        return self._read[blob]
