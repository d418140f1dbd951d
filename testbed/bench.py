"""A whole grid in one process, generation by generation, for tests and benchmarks of the algorithm alone."""

import torch

from lipnode.node.cell.generation import Coevolution
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer, is_milestone
from lipnode.node.data.packing import pack
from lipnode.node.gan.adam import NetworkState
from lipnode.node.mixture import file
from lipnode.node.mixture.model import combine
from lipnode.node.orders import Resolve
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan, Request
from lipnode.node.worker import proposal
from lipnode.node.worker.assigned import AssignedCell
from lipnode.node.worker.exchange import exchange_for
from lipnode.node.worker.resolution import resolve

CPU = torch.device("cpu")


class Bench:
    """As in a worker, a CPU trains its cells in turn and a GPU trains them in one stack."""

    def __init__(self, folder, config, data=None, device=CPU, stacked=None):
        self.blobs = blobs = Blobs(folder / "blobs")
        path, packed = pack(config, data)
        if packed.blob not in blobs:
            blobs.put([path.read_bytes()], durable=False)
        request = blobs.put([Request(config=config, data=packed).encode()])
        resolution = resolve(
            Resolve(request=request, lanes=2, device=str(device), cache=folder), blobs
        )
        self.resources = RunResources(Plan.parse(blobs.read(resolution.blob)), blobs, device)
        self.serializer = CellSerializer(self.resources, blobs, "0" * 12)
        self.tenants = {
            number: AssignedCell(0, self.resources.newborn(number))
            for number in range(resolution.grid.size)
        }
        stacked = device.type == "cuda" if stacked is None else stacked
        self.coevolution = Coevolution(self.resources, len(self.tenants) if stacked else 1)
        self._neighbours = exchange_for(self.resources, self.serializer, self.tenants, print)
        self._history = {number: [] for number in self.tenants}

    @property
    def cells(self):
        return [tenant.cell for tenant in self.tenants.values()]

    def step(self, numbers=None):
        numbers, size, outcomes = (
            list(self.tenants) if numbers is None else numbers,
            self.coevolution.size,
            [],
        )
        for start in range(0, len(numbers), size):
            cells = [self.tenants[number].cell for number in numbers[start : start + size]]
            outcomes += self.coevolution.generation(
                cells, [self._neighbours.around(cell) for cell in cells]
            )
            for cell in (outcome.cell for outcome in outcomes[start:]):
                tenant = self.tenants[cell.number]
                tenant.previous, tenant.cell = tenant.cell.centre, cell
                kept = [old for old in self._history[cell.number] if is_milestone(old.generation)]
                self._history[cell.number] = [*kept, cell][
                    -1 - self.resources.config.mixture.snapshots :
                ]
        return outcomes

    def ruin(self, number):
        """Wipe a cell's generator, and its snapshots with it."""
        cell = self.tenants[number].cell
        wiped = NetworkState.starting(torch.zeros_like(cell.pair.average), cell.pair.generator.rate)
        self.tenants[number].cell = cell._replace(
            pair=cell.pair._replace(generator=wiped, average=wiped.weights)
        )
        self._history[number] = []

    def advance(self, generations):
        return [outcome for _ in range(generations) for outcome in self.step()]

    def mixture(self):
        """What the run's result would be if it ended now."""
        checkpoints = []
        for history in filter(None, self._history.values()):
            earlier = [self.serializer.snapshot(cell) for cell in history[:-1]]
            checkpoints.append(
                self.serializer.finalised(self.serializer.checkpoint(history[-1], earlier))
            )
        weights = proposal.solve(self.resources, self.blobs, checkpoints)
        return combine(
            [(file.load(self.blobs.path(blob)), weight) for blob, weight in weights.items()]
        )
