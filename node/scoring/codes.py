"""Fits what conditions are made of: the encoder to the data, and a density to each niche."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from lipnode.node.data.dataset import Dataset
from lipnode.node.gan.augmentation import reoriented
from lipnode.node.gan.density import Density
from lipnode.node.gan.encoder import Affine, Encoder, EncoderSpec
from lipnode.node.scoring.clustering import k_means, squared_distances

_FITTED_PICTURES = 4096
# Every class gets this many of the fitted pictures, if it has them.
_PICTURES_A_CLASS = 64
_STANDARDISED_VALUES = 2**22
_MOST_CLUSTERS = 64
# No cluster is much smaller than this, so that none gives a picture's own code away.
_CLUSTER_SIZE = 48
# A class with fewer pictures borrows the mean and the covariance of all the codes.
_FEWEST_OWN = 5
# A cluster's covariance is shrunk towards the usual one, as if by this many more pictures.
_PRIOR_PICTURES = 4
# The part of held-out pictures that must be told from their mirror images.
_CHIRAL_ACCURACY = 0.75


class Codes(NamedTuple):
    """The codes of some of the dataset's rows."""

    rows: Tensor
    values: Tensor


def is_chiral(dataset: Dataset) -> bool:
    """Whether pictures differ in layout from their mirror images, as digits and chest X-rays do."""
    if not dataset.space.is_image:
        return False
    rows = dataset.some_rows(1000)
    parts = dataset.through(lambda batch: adaptive_avg_pool2d(batch.mean(1), 8), rows)
    thumbnails = torch.cat(list(parts)).double()
    differences = (thumbnails - thumbnails.flip(-1)).flatten(1)
    fitted, held_out = differences[::2], differences[1::2]
    moment = fitted.T @ fitted / len(fitted)
    ridge = (0.1 * moment.diag().mean() + 1e-12) * torch.eye(len(moment))
    direction = torch.linalg.solve(moment + ridge, fitted.mean(0))
    return bool((held_out @ direction > 0).double().mean() > _CHIRAL_ACCURACY)


@torch.no_grad()
def fit_encoder(
    spec: EncoderSpec, dataset: Dataset, symmetry: str, device: torch.device
) -> tuple[Encoder, Codes]:
    """An encoder whose maps are standardised, and whose codes are principal components."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = Encoder(spec, pretrained=True).to(device)
        few = dataset.some_rows(max(16, min(256, _STANDARDISED_VALUES // spec.space.size)))
        unscaled = encoder.maps(dataset.batch(few).to(device))
        for stage, maps in zip(encoder.stages, unscaled, strict=True):
            assert isinstance(stage, Affine)
            # The extra tenth keeps a channel that is nearly dead from being blown up.
            stage.standardise(maps.mean((0, 2, 3)), maps.std((0, 2, 3)) + 0.1 * maps.std() + 1e-6)
        rows, parts = _fitted_rows(dataset), []
        for part in rows.split(spec.space.batch_on(device.type)):
            images = reoriented(dataset.batch(part), symmetry).to(device)
            parts.append(encoder.descriptions(images, tuple(encoder.maps(images))))
    content, layout = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
    encoder.cpu()
    if spec.backbone:
        encoder.content.standardise(content.mean(0), content.std(0) + 1e-3)
    of_content = spec.code // 2 if spec.backbone else 0
    direction = normalize(encoder.content(content))
    halves = _components(direction, of_content), _components(layout, spec.code - of_content)
    encoder.projection.weight.copy_(torch.block_diag(*halves))
    means = torch.cat([direction, layout], 1).mean(0)
    encoder.projection.bias.copy_(-encoder.projection.weight @ means)
    return encoder, Codes(rows, encoder.codes(content, layout))


def fit_density(
    codes: Codes, members: Tensor, labels: Tensor | None, classes: int, first_cluster: int
) -> Density:
    """A Gaussian for each cluster of a niche's codes, within each class.

    `members` are the niche's rows. `labels` are the whole dataset's, and count if `classes` is not
    0.
    """
    if labels is None or not classes:
        labels = torch.zeros(int(max(members.max(), codes.rows.max())) + 1, dtype=torch.long)
    present, counts = labels[members].unique(return_counts=True)
    is_member = torch.isin(codes.rows, members)
    clusters, shares, cluster_labels = [], [], []
    for label, share in zip(present.tolist(), (counts / len(members)).tolist(), strict=True):
        own = codes.values[is_member & (labels[codes.rows] == label)]
        if len(own) < _FEWEST_OWN:
            own = codes.values
        for cluster in _clusters(own, min(len(own) // _CLUSTER_SIZE, int(_MOST_CLUSTERS * share))):
            clusters.append(cluster)
            shares.append(share * len(cluster) / len(own))
            cluster_labels.append(label)
    means = torch.stack([cluster.mean(0) for cluster in clusters])
    scatters = [(own - mean).T @ (own - mean) for own, mean in zip(clusters, means, strict=True)]
    sizes = torch.tensor([len(cluster) for cluster in clusters])[:, None, None]
    usual = torch.stack(scatters).sum(0) / sizes.sum()
    covariances = (torch.stack(scatters) + _PRIOR_PICTURES * usual) / (sizes + _PRIOR_PICTURES)
    variances, axes = torch.linalg.eigh(covariances)
    # Without codes there is nothing to tell a niche's clusters apart.
    numbers = torch.arange(len(clusters)) * bool(means.shape[1])
    return Density(
        shares=torch.tensor(shares),
        labels=torch.tensor(cluster_labels),
        clusters=first_cluster + numbers,
        means=means,
        roots=(axes * variances.clamp(min=0).sqrt()[:, None]).contiguous(),
        classes=classes,
    )


def _fitted_rows(dataset: Dataset) -> Tensor:
    """A random choice of rows, topped up so that rare classes are there too."""
    order = torch.randperm(len(dataset))
    chosen = [order[:_FITTED_PICTURES]]
    if dataset.labels is not None:
        sorted_labels, places = dataset.labels[order].sort(stable=True)
        rank = torch.arange(len(order)) - torch.searchsorted(sorted_labels, sorted_labels)
        most = max(_FEWEST_OWN, min(_PICTURES_A_CLASS, _FITTED_PICTURES // len(dataset.classes)))
        chosen.append(order[places[rank < most]])
    rows: Tensor = torch.cat(chosen).unique()
    return rows


def _components(values: Tensor, count: int) -> Tensor:
    """The leading principal axes as rows, half whitened, and scaled to give a variance of 1."""
    weights = torch.zeros(count, values.shape[1])
    if count:
        variances, axes = torch.linalg.eigh(values.double().T.cov())
        variances, axes = variances.flip(0)[:count].clamp(min=0), axes.flip(1)[:, :count]
        # With a fixed sign, the same pictures get much the same codes at another size.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        gains = (variances + 1e-6 * variances[0] + 1e-20) ** -0.25
        spread = ((variances * gains**2).sum() / count).sqrt()
        weights[: len(gains)] = (axes * gains / (spread + 1e-20)).T
    return weights


def _clusters(codes: Tensor, count: int) -> list[Tensor]:
    """The codes in so many clusters of like size. Duplicates may leave fewer."""
    if count < 2 or not codes.shape[1]:
        return [codes]
    centres, prices = k_means(codes, count, tolerance=1.5)
    nearest = (squared_distances(codes, centres) + prices).argmin(1)
    clusters = [codes[nearest == number] for number in range(count)]
    return [cluster for cluster in clusters if len(cluster) >= _FEWEST_OWN]
