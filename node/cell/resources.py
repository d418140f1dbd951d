"""What a device's cells share: the recipe, the data and each cell's part of it, and the scorer."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from lipnode.node.cell.inheritance import inherited_states
from lipnode.node.cell.state import Cell
from lipnode.node.config.schema import Section
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.share import Share, derive_seed
from lipnode.node.errors import DamagedError
from lipnode.node.gan import statedict
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.architecture import class_count
from lipnode.node.gan.density import Density
from lipnode.node.gan.encoder import Encoder
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.trainer import Pair
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.scorer import Scorer
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan

_NICHE_REFERENCE_SAMPLES = 4000
_MOST_REPEATS = 16
# What a seed is for.
_WEIGHTS, _SHARE, _GENERATION = range(3)


class RunResources:
    def __init__(self, plan: Plan, blobs: Blobs, device: torch.device) -> None:
        self.plan, self.config, self.device = plan, plan.config, device
        self._blobs = blobs
        encoder = Encoder.load(blobs.verified(plan.encoder)) if plan.encoder else None
        self.recipe = Recipe.of(plan.config, plan.space, device, encoder)
        self._has_all_data = plan.data.blob in blobs
        mapped = Dataset.mapped(plan.data, blobs)
        self.dataset = mapped.serving(device, resident=self._has_all_data)
        self.scorer = Scorer.load(blobs.verified(plan.scorer)).to(device)
        self._cells_in_niche = Counter(plan.cell_niches)
        self._shares: dict[int, Share] = {}
        # These three are by niche.
        self._origins: dict[int, Tensor] = {}
        self._densities: dict[int, Density] = {}
        self._references = {} if len(plan.niches) > 1 else {0: self.scorer.reference}

    def settle_data(self) -> bool:
        """Move the data to the device if the last of it has just arrived, and say if it has."""
        if self._has_all_data or self.plan.data.blob not in self._blobs:
            return False
        self._has_all_data = True
        self.dataset = Dataset.mapped(self.plan.data, self._blobs).serving(self.device)
        return True

    def seed(self, cell: Cell) -> int:
        """The source of all randomness in a cell's next generation."""
        return derive_seed(self.config.seed, _GENERATION, cell.number, cell.generation)

    def share(self, cell: int) -> Share:
        """The rows that a cell trains on."""
        if cell not in self._shares:
            seed = derive_seed(self.config.seed, _SHARE, cell)
            share = Share.part_of(self._niche(cell), self.config.data_fraction, seed, self.device)
            if self.config.network.conditional:
                share = Share(self._with_rare_classes_repeated(share.rows), seed)
            self._shares[cell] = share
        return self._shares[cell]

    def reference(self, cell: int) -> Reference:
        """The real data that a cell is scored against: its niche."""
        niche = self.plan.cell_niches[cell]
        if niche not in self._references:
            self._references[niche] = self.scorer.measure(self.dataset, self._typical_rows(cell))
        return self._references[niche]

    def density(self, cell: int) -> Density | None:
        """The density of the conditions in a cell's niche, if the networks take any."""
        niche, blob = self.plan.cell_niches[cell], self.plan.niche(cell).density
        if blob and niche not in self._densities:
            network = self.config.network
            _, tensors = statedict.decode(self._blobs.verified(blob), Section)
            classes = class_count(network, self.recipe.space)
            density = Density.from_tensors(tensors, network.code or 0, classes)
            self._densities[niche] = density.to(self.device)
        return self._densities.get(niche)

    def conditions(self, cell: int, count: int, seed: int) -> Tensor:
        """New conditions for a cell's generator, with no columns if it takes none."""
        if density := self.density(cell):
            return density.draw(count, torch.Generator().manual_seed(seed))
        return torch.zeros(count, 0, device=self.device)

    def origin(self, cell: int) -> Tensor | None:
        """In a centred recipe, the mean sample of a cell's niche."""
        niche = self.plan.cell_niches[cell]
        if self.recipe.centred and niche not in self._origins:
            rows = self._typical_rows(cell)
            sums = torch.stack(list(self.dataset.through(lambda batch: batch.sum(0), rows)))
            self._origins[niche] = sums.sum(0) / len(rows)
        return self._origins.get(niche)

    def recentred(self, pair: Pair, cell: int) -> Pair:
        """In a centred recipe, the pair with its generator moved to a cell's niche."""
        origin, recipe = self.origin(cell), self.recipe
        if origin is None:
            return pair
        weights = pair.generator.weights.clone()
        recipe.kind.recentre(origin, recipe.generator.views(weights), recipe.space)
        return pair._replace(generator=pair.generator._replace(weights=weights), average=weights)

    def are_kin(self, cell: int, other: int) -> bool:
        """Whether two cells average their weights. Across niches that would blur both."""
        evolution, niches = self.config.evolution, self.plan.cell_niches
        return evolution.averaging and evolution.exchange and niches[cell] == niches[other]

    def has_kin(self, cell: int) -> bool:
        return self.are_kin(cell, cell) and self._cells_in_niche[self.plan.cell_niches[cell]] > 1

    def initial_cell(self, cell: int) -> Cell:
        """A cell before its first generation. Kin start alike, or their mean would be nonsense."""
        eldest = next(each for each in range(cell + 1) if each == cell or self.are_kin(cell, each))
        inherited = inherited_states(self.plan, eldest, self._blobs)
        states = []
        for side, layout in enumerate((self.recipe.generator, self.recipe.discriminator)):
            row = layout.fresh(derive_seed(self.config.seed, _WEIGHTS, eldest, side), self.device)
            if side < len(inherited):
                layout.inherit(row, inherited[side])
            states.append(NetworkState.starting(row, self.config.training.learning_rate))
        return Cell(cell, 0, Pair(states[0], states[1], states[0].weights))

    def _with_rare_classes_repeated(self, rows: Tensor) -> Tensor:
        """Rows in which each class has about the square root of its share.

        The networks are told the class, so this changes what they practise but not what is drawn.
        """
        assert self.dataset.labels is not None
        counts = self.dataset.labels.bincount().clamp(min=1).to(rows.device)
        repeats = (counts.max() / counts).sqrt().round().clamp(max=_MOST_REPEATS).long()
        return rows.repeat_interleave(repeats[self.dataset.labels_at(rows)])

    def _typical_rows(self, cell: int) -> Tensor:
        rows = self._niche(cell)
        return rows[:: -(-len(rows) // _NICHE_REFERENCE_SAMPLES)]

    def _niche(self, cell: int) -> Tensor:
        blob = self.plan.niche(cell).rows
        if blob is None:
            return torch.arange(len(self.dataset))
        numbers = self._blobs.read(blob)
        rows = np.frombuffer(numbers, "<u4", len(numbers) // 4)
        if not len(rows) or len(numbers) % 4 or rows.max() >= len(self.dataset):
            raise DamagedError("the run's niches do not fit its data")
        return torch.from_numpy(rows.astype(np.int64))
