"""How cells get their neighbours' weights: the newest at hand, or in lockstep.

A neighbour on the same worker is read from memory, and any other from the blob that it published.
"""

from collections.abc import Callable, Collection, Mapping
from typing import ClassVar

from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer
from lipnode.node.cell.state import Cell, Centre
from lipnode.node.errors import DamagedError
from lipnode.node.worker.assigned import AssignedCell
from lipnode.protocol.runs import Limits

# The most training that a crash may cost, unless one generation is longer.
CHECKPOINT_SECONDS = 30


class Exchange:
    """The default policy: no cell ever waits, and each takes what has arrived."""

    # How many of a cell's latest generations its neighbours may ask for.
    generations_offered: ClassVar[int] = 1
    checkpoint_seconds: ClassVar[float] = CHECKPOINT_SECONDS

    def __init__(
        self,
        resources: RunResources,
        serializer: CellSerializer,
        assigned: Mapping[int, AssignedCell],
        warn: Callable[[str], None],
    ) -> None:
        self._resources = resources
        self._serializer = serializer
        self._assigned = assigned
        self._warn = warn
        self._offers: Mapping[int, Mapping[int, str]] = {}
        # By blob, with None for one that is damaged.
        self._decoded: dict[str, Centre | None] = {}
        self._initial: dict[int, Centre] = {}

    def offer(self, offers: Mapping[int, Mapping[int, str]]) -> None:
        """Note the blobs that are on this machine, by cell and generation."""
        self._offers = offers
        current = {blob for blobs in offers.values() for blob in blobs.values()}
        self._decoded = {blob: each for blob, each in self._decoded.items() if blob in current}

    def around(self, cell: Cell) -> list[Centre] | None:
        """The neighbours for a cell's next generation, or None if it must wait for them."""
        evolution = self._resources.config.evolution
        numbers = self._resources.plan.neighbours(cell.number)
        if evolution.exchange:
            return self._gather(numbers, cell.generation)
        if evolution.selection:
            return [self._initial_centre(number) for number in numbers]
        return []

    def advance(self, assigned: AssignedCell, cell: Cell) -> None:
        """Move a cell on to the generation that it has just trained."""
        assigned.cell = cell

    def must_publish(self, number: int, local: Collection[int]) -> bool:
        """Whether a process other than this one, which has the `local` cells, may want a cell."""
        return self._resources.config.evolution.exchange and self._is_read_elsewhere(number, local)

    def publish(self, centre: Centre) -> str:
        return self._serializer.publish(centre, durable=False)

    def kept_with_checkpoint(self, published: tuple[str, ...]) -> tuple[str, ...]:
        """Which of a cell's published blobs must outlive the worker."""
        return ()

    def counts_generations(self, limits: Limits) -> bool:
        """Whether a generation that was cut short must be trained again."""
        return limits.generations is not None

    def schedule_limits(self, limits: Limits) -> Limits:
        """The limits that a schedule, such as a decaying learning rate, may follow."""
        return limits

    def _gather(self, numbers: tuple[int, ...], generation: int) -> list[Centre] | None:
        newest = [self._centre(each, max(self._generations(each), default=0)) for each in numbers]
        return [centre for centre in newest if centre and centre.generation]

    def _is_read_elsewhere(self, number: int, local: Collection[int]) -> bool:
        return any(other not in local for other in self._resources.plan.neighbours(number))

    def _initial_centre(self, number: int) -> Centre:
        if number not in self._initial:
            self._initial[number] = self._resources.initial_cell(number).centre
        return self._initial[number]

    def _in_memory(self, number: int) -> dict[int, Centre]:
        assigned = self._assigned.get(number)
        if assigned is None:
            return {}
        centres = (assigned.previous, assigned.cell.centre)
        return {centre.generation: centre for centre in centres if centre}

    def _generations(self, number: int) -> list[int]:
        return [*self._in_memory(number), *self._offers.get(number, ())]

    def _centre(self, number: int, generation: int) -> Centre | None:
        in_memory = self._in_memory(number)
        if generation in in_memory:
            return in_memory[generation]
        blob = self._offers.get(number, {}).get(generation)
        if blob is None:
            return None
        if blob not in self._decoded:
            try:
                self._decoded[blob] = self._serializer.read_centre(blob, number)
            except DamagedError as error:
                self._decoded[blob] = None
                what = f"the weights of cell {number}, generation {generation}"
                self._warn(f"ignoring {what}: {error}")
        return self._decoded[blob]


class LockstepExchange(Exchange):
    """Each cell waits for its neighbours' weights of its own generation, so that a seed repeats.

    A neighbour may be one generation ahead, and may move or crash at any time. So every generation
    is published and checkpointed, together with the one before.
    """

    generations_offered = 2
    checkpoint_seconds = 0

    def advance(self, assigned: AssignedCell, cell: Cell) -> None:
        assigned.previous = assigned.cell.centre
        assigned.cell = cell

    def publish(self, centre: Centre) -> str:
        return self._serializer.publish(centre, durable=True)

    def kept_with_checkpoint(self, published: tuple[str, ...]) -> tuple[str, ...]:
        return published

    def counts_generations(self, limits: Limits) -> bool:
        return True

    def schedule_limits(self, limits: Limits) -> Limits:
        return Limits(limits.generations) if limits.generations else limits

    def _gather(self, numbers: tuple[int, ...], generation: int) -> list[Centre] | None:
        if generation == 0:
            return [self._initial_centre(number) for number in numbers]
        centres = []
        for number in numbers:
            # A neighbour has only later generations if this cell fell back to an old checkpoint.
            usable = [each for each in self._generations(number) if each >= generation]
            centre = self._centre(number, min(usable, default=generation))
            if centre is None:
                return None
            centres.append(centre)
        return centres

    def _is_read_elsewhere(self, number: int, local: Collection[int]) -> bool:
        return True


def exchange_for(
    resources: RunResources,
    serializer: CellSerializer,
    assigned: Mapping[int, AssignedCell],
    warn: Callable[[str], None],
) -> Exchange:
    policy = LockstepExchange if resources.config.lockstep else Exchange
    return policy(resources, serializer, assigned, warn)
