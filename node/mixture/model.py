"""A mixture of generators, and drawing from it."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, FiniteFloat, model_validator
from torch import Tensor, nn

from lipnode.node.config.schema import Network, PartName, Section
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Scaling
from lipnode.node.data.share import derive_seed
from lipnode.node.store.documents import Document
from lipnode.protocol.records import Cell, Id, Label, Natural

MAX_MEMBERS = 2**15
# Samples are shuffled within blocks of about this many values, which is what bounds the memory.
_BLOCK_VALUES = 2**24


class Member(Section):
    network: Network
    weight: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    # Where it came from.
    run: Id | None = None
    cell: Cell | None = None
    generation: Natural | None = None
    source: Label | None = None


class Score(Section):
    """Figures on samples that no solver saw."""

    scorer: Label
    samples: Natural
    fid: FiniteFloat
    tvd: FiniteFloat


class Manifest(Document):
    TITLE = "mixture"

    space: Space
    members: Annotated[tuple[Member, ...], Field(min_length=1, max_length=MAX_MEMBERS)]
    dataset: PartName | None = None
    run: Id | None = None
    score: Score | None = None
    # The cells that had nothing to offer, and the part of the data in niches that no member covers.
    missing_cells: tuple[Cell, ...] = ()
    missing_data: FiniteFloat = 0

    @model_validator(mode="after")
    def _weights_sum_to_one(self) -> Self:
        if abs(sum(member.weight for member in self.members) - 1) > 1e-6:
            raise ValueError("the weights do not sum to 1")
        return self


class Mixture(nn.Module):
    """Each sample comes from one of the generators, in proportion to their weights."""

    def __init__(self, manifest: Manifest, generators: Sequence[nn.Module]) -> None:
        super().__init__()
        self.manifest = manifest
        self.generators = nn.ModuleList(generators)
        self.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def parts(self) -> list[tuple["Mixture", float]]:
        """Each generator as a mixture of its own, with its weight in this one."""
        about = {"space": self.manifest.space, "dataset": self.manifest.dataset}
        return [
            (
                Mixture(
                    Manifest.model_validate(
                        {"members": [each.model_copy(update={"weight": 1.0})], **about}
                    ),
                    [generator],
                ),
                each.weight,
            )
            for each, generator in zip(self.manifest.members, self.generators, strict=True)
        ]

    def sample(self, n: int, seed: int | None = None, exact: bool = True) -> Tensor:
        """uint8 N×H×W×C for images, or float32 N×D in the data's units. See `blocks`."""
        return torch.cat(
            list(self.blocks(n, int(torch.randint(2**62, ())) if seed is None else seed, exact))
        )

    forward = sample

    def blocks(self, n: int, seed: int, exact: bool = True) -> Iterator[Tensor]:
        """Shuffled samples as data is stored. Unless `exact` is off, each generator's count is its share, rounded."""
        space, device = self.manifest.space, self.device
        scaling, size = Scaling(space, device), max(64, _BLOCK_VALUES // max(space.size, 256))
        weights = np.array([member.weight for member in self.manifest.members])
        weights /= weights.sum()
        rng = np.random.default_rng(seed)
        left = _apportion(weights, n) if exact else rng.multinomial(n, weights)
        for block, start in enumerate(range(0, max(n, 1), size)):
            counts = _apportion(left / max(1, left.sum()), min(size, n - start))
            left -= counts
            samples = torch.empty(
                counts.sum(), *space.shape, device=device, dtype=scaling.stored_dtype
            )
            filled = 0
            for index in np.flatnonzero(counts).tolist():
                for batch in self.draw(index, int(counts[index]), derive_seed(seed, block, index)):
                    samples[filled : filled + len(batch)] = scaling.to_stored(batch)
                    filled += len(batch)
            # Gathering copies whole rows, where scattering would copy each value alone.
            order = torch.from_numpy(rng.permutation(len(samples)).argsort()).to(device)
            yield samples.flatten(1).index_select(0, order).view(samples.shape)

    def draw(self, index: int, n: int, seed: int) -> Iterator[Tensor]:
        """One generator's samples in batches, as networks see them. The latents are the same on every device."""
        source, device = torch.Generator().manual_seed(seed), self.device
        latents = torch.randn(n, self.manifest.members[index].network.latent, generator=source).to(
            device
        )
        return map(self.generators[index], latents.split(self.manifest.space.batch_on(device.type)))

    def network_batches(self, n: int, seed: int) -> Iterator[Tensor]:
        """The samples that `blocks` gives, as a scorer takes them."""
        return map(Scaling(self.manifest.space, self.device).to_network, self.blocks(n, seed))


def combine(parts: Sequence[tuple[Mixture, float]], **about: object) -> Mixture:
    """One mixture from several, each with a weight. `about` fills the rest of the manifest."""
    total = sum(weight for _, weight in parts)
    members = [
        member.model_copy(update={"weight": member.weight * weight / total})
        for mixture, weight in parts
        for member in mixture.manifest.members
    ]
    manifest = Manifest.model_validate(
        {"space": parts[0][0].manifest.space, "members": members, **about}
    )
    return Mixture(
        manifest, [generator for mixture, _ in parts for generator in mixture.generators]
    )


def _apportion(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in proportion to the weights, by largest remainder."""
    counts: np.ndarray = np.floor(weights * total).astype(np.int64)
    counts[np.argsort(counts - weights * total, kind="stable")[: total - counts.sum()]] += 1
    return counts
