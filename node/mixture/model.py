"""A mixture of generators, and drawing from it."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lipnode.node.data import pictures
from lipnode.node.data.dataset import Scaling
from lipnode.node.data.share import derive_seed
from lipnode.node.data.tables import codec
from lipnode.node.errors import InputError, naming_arguments
from lipnode.node.gan.architecture import condition_length
from lipnode.node.gan.density import Density
from lipnode.node.mixture.manifest import Manifest

if TYPE_CHECKING:
    from pandas import DataFrame

# Samples are shuffled within blocks of about this many values, which is what bounds the memory.
_BLOCK_VALUES = 2**24
NO_LABEL = -1


class Inputs(NamedTuple):
    """All that decides N samples. A generator that takes fewer columns reads the first ones."""

    members: Tensor  # N: which generator draws each sample
    latents: Tensor  # N × the longest latent
    conditions: Tensor  # N × the longest condition
    labels: Tensor  # N: an index into `Mixture.classes`, or −1


class _Stratum(NamedTuple):
    """The samples of one class that one member draws, and their share of the mixture."""

    member: int
    label: int
    share: float


class Mixture(nn.Module):
    """Generators with weights. Each sample comes from one of them, in proportion to its weight.

    A generator that takes conditions comes with the density that they are drawn from.
    """

    def __init__(
        self,
        manifest: Manifest,
        generators: Sequence[nn.Module],
        densities: Sequence[Density | None] = (),
    ) -> None:
        super().__init__()
        self.manifest = manifest
        self.generators = nn.ModuleList(generators)
        self.densities = list(densities) or [None] * len(generators)
        self._densities = nn.ModuleList(filter(None, densities))  # so that `to` moves them
        self.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class by label, or nothing unless every generator is told the class."""
        is_told = all(density and density.classes for density in self.densities)
        return self.manifest.space.classes if is_told else ()

    def class_shares(self) -> dict[str, float]:
        """The part of the samples that each class has, by name."""
        shares = dict.fromkeys(self.classes, 0.0)
        for stratum in self._strata() if shares else ():
            shares[self.classes[stratum.label]] += stratum.share
        return shares

    def cluster_shares(self) -> dict[int, float]:
        """The part of the samples that each cluster has: of codes, or else the run's niches."""
        shares: Counter[int] = Counter()
        for index in range(len(self.generators)):
            for cluster, share in zip(self._clusters(index), self._shares(index), strict=True):
                shares[int(cluster)] += share.item()
        return dict(sorted(shares.items()))

    def only(
        self,
        classes: Sequence[str] = (),
        clusters: Sequence[int] = (),
        balanced: bool = False,
        truncation: float | None = None,
    ) -> "Mixture":
        """The mixture that draws just these classes and clusters, or all if none is named.

        `balanced` gives each class an equal share; without classes, each cluster. A `truncation`
        under 1 trades variety for quality. The generators are shared with this mixture.
        """
        indexes = range(len(self.generators))
        shares = [self._shares(index) for index in indexes]
        labels = [self._labels(index) for index in indexes]
        numbers = [self._clusters(index) for index in indexes]
        if classes:
            names = [classes] if isinstance(classes, str) else classes
            wanted = [self._label_of(str(name)) for name in names]
            shares = [s * np.isin(own, wanted) for s, own in zip(shares, labels, strict=True)]
        if clusters:
            known = list(self.cluster_shares())
            if unknown := set(clusters) - set(known):
                raise InputError(f"there is no cluster {min(unknown)}; there are {known}")
            shares = [s * np.isin(own, clusters) for s, own in zip(shares, numbers, strict=True)]
        if not np.concatenate(shares).any():
            raise InputError("the mixture draws no sample of those classes and clusters")
        if balanced:
            groups = labels if self.classes else numbers
            totals = np.bincount(np.concatenate(groups), np.concatenate(shares)).clip(min=1e-300)
            shares = [share / totals[own] for share, own in zip(shares, groups, strict=True)]
        if truncation is not None and not 0 <= truncation <= 2:
            raise InputError(f"the truncation cannot be {truncation}; it runs from 0 to 2")
        return self._reweighted(shares, truncation)

    def parts(self) -> list[tuple["Mixture", float]]:
        """Each generator as a mixture of its own, with its weight in this one."""
        space, dataset, parts = self.manifest.space, self.manifest.dataset, []
        for index, member in enumerate(self.manifest.members):
            alone = member.model_copy(update={"weight": 1.0})
            manifest = Manifest(space=space, members=(alone,), dataset=dataset)
            part = Mixture(manifest, [self.generators[index]], [self.densities[index]])
            parts.append((part, member.weight))
        return parts

    def sample(self, n: int, seed: int | None = None, exact: bool = True) -> Tensor:
        """N×H×W×C images or N×D vectors, in the data's units. See `blocks`."""
        return self.labelled_sample(n, seed, exact)[0]

    forward = sample

    def labelled_sample(
        self, n: int, seed: int | None = None, exact: bool = True
    ) -> tuple[Tensor, Tensor]:
        """What `sample` gives, and each sample's index into `classes`, or −1."""
        if not (isinstance(n, int | np.integer) and n >= 0):
            raise InputError(f"`n` must be a whole number, not {n!r}")
        samples, labels = zip(*self.labelled_blocks(n, _or_random(seed), exact), strict=True)
        return self._in_units(torch.cat(samples)), torch.cat(labels)

    def stored_sample(self, n: int, seed: int) -> Tensor:
        """Samples as a packed dataset has them: what `sample` gives, but for a table's ranks."""
        return torch.cat(list(self.blocks(n, seed)))

    def frame(
        self, n: int, seed: int | None = None, where: Mapping[str, object] | None = None
    ) -> "DataFrame":
        """A table's rows, with `where` giving the value or values that some columns must have."""
        from lipnode.node.mixture import rows

        with naming_arguments():
            frame: DataFrame = rows.frame(self, n, _or_random(seed), where)
        return frame

    def blocks(self, n: int, seed: int, exact: bool = True) -> Iterator[Tensor]:
        """Shuffled samples as data is stored, a block at a time.

        Each class, and then each generator, has its share of `n`, rounded. If `exact` is off, they
        are drawn at random.
        """
        return (samples for samples, _ in self.labelled_blocks(n, seed, exact))

    def labelled_blocks(
        self, n: int, seed: int, exact: bool = True
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """What `blocks` gives, with each block's labels."""
        space, device, strata = self.manifest.space, self.device, self._strata()
        scaling, size = Scaling(space, device), max(64, _BLOCK_VALUES // max(space.size, 256))
        rng = np.random.default_rng(seed)
        left = _counts(strata, n, None if exact else rng)
        for block, start in enumerate(range(0, max(n, 1), size)):
            counts = _apportion(left / max(1, left.sum()), min(size, n - start))
            left -= counts
            shape = (int(counts.sum()), *space.shape)
            samples = torch.empty(shape, device=device, dtype=scaling.stored_dtype)
            filled = 0
            for index in np.flatnonzero(counts).tolist():
                member, label, _ = strata[index]
                own_seed = derive_seed(seed, block, index)
                for batch in self.draw(member, int(counts[index]), own_seed, label):
                    samples[filled : filled + len(batch)] = scaling.to_stored(batch)
                    filled += len(batch)
            labels = torch.from_numpy(np.repeat([stratum.label for stratum in strata], counts))
            # Gathering copies whole rows, where scattering would copy each value alone.
            order = torch.from_numpy(rng.permutation(len(samples)).argsort())
            shuffled = samples.flatten(1).index_select(0, order.to(device))
            yield shuffled.view(samples.shape), labels[order]

    def draw(self, index: int, n: int, seed: int, label: int = NO_LABEL) -> Iterator[Tensor]:
        """One generator's samples in batches, as networks see them."""
        inputs = torch.cat(self._draw_inputs(index, n, seed, label), 1)
        size = self.manifest.space.batch_on(self.device.type)
        return map(self.generators[index], inputs.split(size))

    def network_batches(self, n: int, seed: int) -> Iterator[Tensor]:
        """The samples that `blocks` gives, as a scorer takes them."""
        return map(Scaling(self.manifest.space, self.device).to_network, self.blocks(n, seed))

    def inputs(self, n: int, seed: int | None = None) -> Inputs:
        """Draw the inputs of `n` samples, for `generate`."""
        seed, strata, space = _or_random(seed), self._strata(), self.manifest.space
        networks = [member.network for member in self.manifest.members]
        latents = torch.zeros(n, max(each.latent for each in networks), device=self.device)
        conditions = latents.new_zeros(n, max(condition_length(each, space) for each in networks))
        chosen = np.repeat(np.arange(len(strata)), _counts(strata, n))
        np.random.default_rng(seed).shuffle(chosen)
        for index in np.unique(chosen).tolist():
            rows, (member, label, _) = np.flatnonzero(chosen == index), strata[index]
            drawn = self._draw_inputs(member, len(rows), derive_seed(seed, index), label)
            for target, values in zip((latents, conditions), drawn, strict=True):
                target[rows, : values.shape[1]] = values
        members, labels = torch.tensor([stratum[:2] for stratum in strata])[chosen].T
        return Inputs(members, latents, conditions, labels)

    def generate(self, inputs: Inputs) -> Tensor:
        """The samples of `inputs` as networks see them: N×C×H×W from −1 to 1, or N×D.

        Gradients flow back to the latents and the conditions.
        """
        space = self.manifest.space
        samples = torch.empty(len(inputs.members), *space.network_shape, device=self.device)
        for index in inputs.members.unique().tolist():
            rows, network = inputs.members == index, self.manifest.members[index].network
            latents = inputs.latents[rows, : network.latent]
            conditions = inputs.conditions[rows, : condition_length(network, space)]
            samples[rows] = self.generators[index](torch.cat([latents, conditions], 1))
        return samples

    def decode(self, samples: Tensor) -> Tensor:
        """What `generate` gave, in the form that `sample` gives."""
        return self._in_units(Scaling(self.manifest.space, self.device).to_stored(samples.detach()))

    def _in_units(self, stored: Tensor) -> Tensor:
        if (table := self.manifest.space.table) is None:
            return stored
        return torch.from_numpy(codec.decode(table, stored.cpu().numpy())).to(stored.device)

    def _repr_png_(self) -> bytes:
        """A notebook shows a mixture as a picture of its samples."""
        space = self.manifest.space
        samples = self.stored_sample(64 if space.is_image else 5000, seed=0)
        return pictures.to_png(pictures.picture(samples.cpu().numpy(), space))

    def _draw_inputs(self, index: int, n: int, seed: int, label: int) -> tuple[Tensor, Tensor]:
        """One generator's latents and conditions, which are the same on every device."""
        member, density = self.manifest.members[index], self.densities[index]
        rng = torch.Generator().manual_seed(seed)
        latents = member.truncation * torch.randn(n, member.network.latent, generator=rng)
        conditions = torch.zeros(n, 0)
        if density:
            wanted = None if label == NO_LABEL else label
            conditions = density.draw(n, rng, wanted, member.truncation)
        return latents.to(self.device), conditions.to(self.device)

    def _strata(self) -> list[_Stratum]:
        members = self.manifest.members
        if not self.classes:
            return [_Stratum(index, NO_LABEL, each.weight) for index, each in enumerate(members)]
        return [
            _Stratum(index, label, share)
            for index in range(len(members))
            for label, share in enumerate(np.bincount(self._labels(index), self._shares(index)))
            if share > 0
        ]

    # A generator without a density counts as one component in these three.

    def _shares(self, index: int) -> NDArray[np.float64]:
        density = self.densities[index]
        shares = density.shares.cpu().double().numpy() if density else np.ones(1)
        return np.asarray(self.manifest.members[index].weight * shares / shares.sum())

    def _labels(self, index: int) -> NDArray[np.int64]:
        density = self.densities[index]
        return density.labels.cpu().numpy() if density else np.array([0])

    def _clusters(self, index: int) -> NDArray[np.int64]:
        density, member = self.densities[index], self.manifest.members[index]
        if density:
            return density.clusters.cpu().numpy()
        return np.array([index if member.niche is None else member.niche])

    def _label_of(self, name: str) -> int:
        if not self.classes:
            raise InputError(
                "this mixture's generators were not told any classes; choose clusters instead, "
                "or train on labelled data"
            )
        if name not in self.classes:
            listed = difflib.get_close_matches(name, self.classes, 10, cutoff=0)
            raise InputError(f"there is no class {name!r}; there are {', '.join(sorted(listed))}")
        return self.classes.index(name)

    def _reweighted(self, shares: list[NDArray[np.float64]], truncation: float | None) -> "Mixture":
        """This mixture with other shares for each member's components."""
        total, members, generators, densities = np.concatenate(shares).sum(), [], [], []
        for index in np.flatnonzero([own.any() for own in shares]).tolist():
            member, density = self.manifest.members[index], self.densities[index]
            changes = {"weight": float(shares[index].sum() / total)}
            if truncation is not None:
                changes["truncation"] = truncation
            members.append(member.model_copy(update=changes))
            generators.append(self.generators[index])
            densities.append(density and density.reweighted(torch.from_numpy(shares[index])))
        manifest = self.manifest.model_copy(update={"members": tuple(members), "score": None})
        return Mixture(manifest, generators, densities)


def combine(parts: Sequence[tuple[Mixture, float]], **about: object) -> Mixture:
    """One mixture from several, each with a weight. `about` fills the rest of the manifest."""
    total = sum(weight for _, weight in parts)
    members = [
        member.model_copy(update={"weight": member.weight * weight / total})
        for mixture, weight in parts
        for member in mixture.manifest.members
    ]
    told = [m.manifest.space for m, _ in parts if any(d and d.classes for d in m.densities)]
    if len({space.classes for space in told}) > 1:
        raise InputError("generators that were told different classes cannot share a mixture")
    space = told[0] if told else parts[0][0].manifest.space
    return Mixture(
        Manifest.model_validate({"space": space, "members": members, **about}),
        [generator for mixture, _ in parts for generator in mixture.generators],
        [density for mixture, _ in parts for density in mixture.densities],
    )


def _or_random(seed: int | None) -> int:
    return int(torch.randint(2**62, ())) if seed is None else seed


def _counts(
    strata: Sequence[_Stratum], n: int, rng: np.random.Generator | None = None
) -> NDArray[np.int64]:
    """How many of `n` samples each stratum gives: at random, or else exact for every class."""
    shares = np.array([stratum.share for stratum in strata])
    shares /= shares.sum()
    if rng:
        return rng.multinomial(n, shares)
    _, classes = np.unique([stratum.label for stratum in strata], return_inverse=True)
    counts = np.zeros(len(strata), np.int64)
    for label, total in enumerate(_apportion(np.bincount(classes, shares), n)):
        own = classes == label
        counts[own] = _apportion(shares[own] / shares[own].sum(), total)
    return counts


def _apportion(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in proportion to the weights, by largest remainder."""
    counts: np.ndarray = np.floor(weights * total).astype(np.int64)
    counts[np.argsort(counts - weights * total, kind="stable")[: total - counts.sum()]] += 1
    return counts
