"""Everything that a device's cells share: the recipe, the data and each cell's part of it, and the scorer."""

import numpy as np
import torch

from lipnode.node.cell.state import Cell, StateMeta
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.share import Share, derive_seed
from lipnode.node.errors import DamagedError
from lipnode.node.gan import networks, statedict
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.trainer import Pair
from lipnode.node.mixture import file as mixture_file
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.scorer import Scorer
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan

_NICHE_REFERENCE_SAMPLES = 4000
_WEIGHTS, _SHARE, _GENERATION = range(3)


class RunResources:
    def __init__(self, plan: Plan, blobs: Blobs, device: torch.device) -> None:
        self.plan, self.config, self.device = plan, plan.config, device
        self._blobs = blobs
        self.recipe = Recipe.of(plan.config, plan.data.space, device)
        self._has_all_data = plan.data.blob in blobs
        mapped = Dataset.mapped(plan.data, blobs)
        self.dataset = mapped.serving(device, resident=self._has_all_data)
        self.scorer = Scorer.load(blobs.verified(plan.scorer)).to(device)
        self._shares: dict[int, Share] = {}
        self._origins: dict[int, torch.Tensor] = {}
        self._references = {} if len(plan.niches) > 1 else {0: self.scorer.reference}

    def settle_data(self) -> bool:
        """Once the last of the data has arrived it can move to the device. Returns whether that just happened."""
        if self._has_all_data or self.plan.data.blob not in self._blobs:
            return False
        self._has_all_data, self.dataset = (
            True,
            Dataset.mapped(self.plan.data, self._blobs).serving(self.device),
        )
        return True

    def seed(self, cell: Cell) -> int:
        """The source of all chance in a cell's next generation."""
        return derive_seed(self.config.seed, _GENERATION, cell.number, cell.generation)

    def share(self, cell: int) -> Share:
        if cell not in self._shares:
            seed = derive_seed(self.config.seed, _SHARE, cell)
            self._shares[cell] = Share.part_of(
                self._niche(cell), self.config.data_fraction, seed, self.device
            )
        return self._shares[cell]

    def reference(self, cell: int) -> Reference:
        """The real data that a cell is scored against: its niche."""
        niche = self.plan.cell_niches[cell]
        if niche not in self._references:
            self._references[niche] = self.scorer.measure(self.dataset, self._typical_rows(cell))
        return self._references[niche]

    def origin(self, cell: int) -> torch.Tensor | None:
        """In a centred recipe, the mean sample of a cell's niche."""
        niche = self.plan.cell_niches[cell]
        if self.recipe.centred and niche not in self._origins:
            rows = self._typical_rows(cell)
            sums = torch.stack(list(self.dataset.through(lambda batch: batch.sum(0), rows)))
            self._origins[niche] = sums.sum(0) / len(rows)
        return self._origins.get(niche)

    def settled(self, pair: Pair, cell: int) -> Pair:
        """In a centred recipe, the pair with its generator moved to a cell's niche."""
        if (origin := self.origin(cell)) is None:
            return pair
        weights = pair.generator.weights.clone()
        networks.start_at(origin, self.recipe.generator.views(weights), self.recipe.space)
        return pair._replace(generator=pair.generator._replace(weights=weights), average=weights)

    def are_kin(self, cell: int, other: int) -> bool:
        """Whether two cells average their weights. Across niches that would blur both."""
        evolution, niches = self.config.evolution, self.plan.cell_niches
        return evolution.averaging and evolution.exchange and niches[cell] == niches[other]

    def newborn(self, cell: int) -> Cell:
        """Kin start from the same weights, or their average would mean nothing."""
        eldest = next(
            other for other in range(cell + 1) if other == cell or self.are_kin(cell, other)
        )
        inherited, sides = self._inheritance(eldest), []
        for side, layout in enumerate((self.recipe.generator, self.recipe.discriminator)):
            if side < len(inherited):
                weights = layout.row(inherited[side], self.device)
            else:
                weights = layout.fresh(
                    derive_seed(self.config.seed, _WEIGHTS, eldest, side), self.device
                )
            sides.append(NetworkState.starting(weights, self.recipe.learning_rate))
        return Cell(cell, 0, Pair(sides[0], sides[1], sides[0].weights))

    def _inheritance(self, cell: int) -> list[dict[str, torch.Tensor]]:
        """In a run that starts from an earlier one: a generator's parameters, and a discriminator's if it has any."""
        if not self.plan.ancestors:
            return []
        ancestor = self.plan.ancestors[cell % len(self.plan.ancestors)]
        path = self._blobs.verified(ancestor.blob)
        if ancestor.kind == "generator":
            return [dict(mixture_file.load(path).generators[0].named_parameters())]
        _, tensors = statedict.decode(path, StateMeta)
        return [
            statedict.section(prefix, tensors) for prefix in ("average", "discriminator.weights")
        ]

    def _typical_rows(self, cell: int) -> torch.Tensor:
        rows = self._niche(cell)
        return rows[:: -(-len(rows) // _NICHE_REFERENCE_SAMPLES)]

    def _niche(self, cell: int) -> torch.Tensor:
        if (blob := self.plan.niche(cell).rows) is None:
            return torch.arange(len(self.dataset))
        numbers = self._blobs.read(blob)
        if (
            not numbers
            or len(numbers) % 4
            or (rows := np.frombuffer(numbers, "<u4")).max() >= len(self.dataset)
        ):
            raise DamagedError("the run's niches do not fit its data")
        return torch.from_numpy(rows.astype(np.int64))
