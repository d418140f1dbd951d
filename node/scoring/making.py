"""Makes a dataset's scorer once, and caches it by the data's hash so that its runs compare."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.share import Share
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import backbone
from lipnode.node.gan.adam import NetworkState, StackedAdam
from lipnode.node.gan.recipe import choose_dtype
from lipnode.node.gan.stack import Layout
from lipnode.node.scoring.clustering import k_means, squared_distances
from lipnode.node.scoring.extractors import Backbone, Clustered, ExtractorName, build_extractor
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.profile import Profile
from lipnode.node.scoring.scorer import VERSION, Scorer, ScorerSpec
from lipnode.node.store import atomic

_FEATURES = 64
_MOST_CLUSTERS = 25
_MOST_CLASSES = 2**14
_FITTED_SAMPLES = 5000
_BATCH = 100
_PEAK_RATE = 6e-3
_CPU = torch.device("cpu")


def scorer_for(
    dataset: Dataset, data_hash: str, name: str, cache: Path, device: torch.device = _CPU
) -> Scorer:
    kind = choose_scorer(name, dataset.named_space)
    path = cache / "scorers" / f"{kind}-{VERSION}-{data_hash}"
    with suppress(FileNotFoundError, DamagedError):
        return Scorer.load(path).to(device)
    if kind == "classifier":
        scorer = train_classifier(dataset)
        scorer.reference = scorer.to(device).measure(dataset)
    else:
        scorer = _fit_clustered(kind, dataset, device)
    with atomic.replacing(path) as file:
        file.writelines(scorer.encode())
    return scorer


def choose_scorer(name: str, space: Space, has_backbone: bool = True) -> ExtractorName:
    """The scorer that `name` means for data of this space, whose classes must all be named."""
    suitable: list[ExtractorName] = ["backbone", "random"] if space.is_image else ["fourier"]
    if space.is_image and 0 < len(space.classes) <= _MOST_CLASSES:
        # Trained on a few classes of photographs, a small classifier takes smears for pictures.
        is_simple = space.shape[-1] == 1 and space.size <= 32 * 32
        suitable.insert(0 if is_simple else 1, "classifier")
    if name == "auto":
        return next(kind for kind in suitable if has_backbone or kind != "backbone")
    for kind in suitable:
        if name == kind:
            return kind
    raise InputError(f"the scorer {name} does not suit this data; use {' or '.join(suitable)}")


def train_classifier(dataset: Dataset, seed: int = 0) -> Scorer:
    """Always on the CPU, where a seed gives the same weights each time."""
    assert dataset.labels is not None
    spec = ScorerSpec(
        kind="classifier",
        space=dataset.space,
        features=_FEATURES,
        classes=int(dataset.labels.max()) + 1,
        version=VERSION,
    )
    layout = Layout(partial(build_extractor, spec.kind, spec.space, spec.features, spec.classes))
    dtype = choose_dtype("auto", spec.space, _CPU)
    optimiser = StackedAdam(layout, 1, (0.9, 0.99), _CPU, dtype)
    optimiser.load([NetworkState.starting(layout.fresh(seed, _CPU), 0)])
    steps = min(max(200, 2 * len(dataset) // _BATCH), 1200)
    order = Share(torch.arange(len(dataset)), seed).read(0, steps * _BATCH)
    for step, rows in enumerate(order.view(steps, 1, _BATCH)):
        optimiser.learning_rates.fill_(_PEAK_RATE * min((step + 1) / 20, 1 - step / steps))
        _, logits = optimiser.network(dataset.batch(rows).to(dtype))
        optimiser.descend(cross_entropy(logits[0].float(), dataset.labels[rows[0]]))
    return Scorer(spec, layout.materialised(optimiser.weights[0]))


@torch.no_grad()
def _fit_clustered(kind: ExtractorName, dataset: Dataset, device: torch.device) -> Scorer:
    """A scorer on fixed features. Its classes are the pictures' own, or else clusters."""
    labels = dataset.labels
    if kind != "backbone" or len(dataset.classes) > _MOST_CLASSES:
        labels = None
    classes = min(max(2, len(dataset) // 100), _MOST_CLUSTERS)
    if labels is not None:
        classes = len(dataset.classes)
    spec = ScorerSpec(
        kind=kind, space=dataset.space, features=_FEATURES, classes=classes, version=VERSION
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build_extractor(kind, spec.space, spec.features, spec.classes).eval()
    assert isinstance(network, Clustered)
    if isinstance(network.body, Backbone):
        backbone.load_pretrained(network.body.trunk)
    body, rows = network.body.to(device).requires_grad_(False), dataset.some_rows(_FITTED_SAMPLES)
    outputs = torch.cat(list(dataset.through(lambda batch: body(batch.to(device)).cpu(), rows)))
    _fit_projection(network.projection, outputs)
    features = network.projection(outputs)
    if labels is None:
        _fit_clusters(network.head, features)
    else:
        _fit_classes(network.head, features, labels[rows])
    logits = network.head(features)
    scorer = Scorer(spec, network).to(device)
    if kind != "backbone":
        scorer.reference = scorer.measure(dataset)
        return scorer
    # A pass over all the data would take as long as a short run, so these pictures stand for it.
    scorer.reference = Reference(Profile.of([(features, logits)]))
    first, second = (Profile.of([(features[half::2], logits[half::2])]) for half in range(2))
    scorer.real_fid = Reference(first).fid(second)
    return scorer


def _fit_projection(projection: nn.Linear, outputs: Tensor) -> None:
    """The leading principal components, scaled so that the data's whole variance is 100."""
    values, vectors = torch.linalg.eigh(outputs.double().T.cov())
    variance = values[-projection.out_features :].sum()
    projection.weight.copy_(
        vectors[:, -projection.out_features :].T * (100 / variance if variance > 1e-9 else 1) ** 0.5
    )
    projection.bias.copy_(-projection.weight @ outputs.mean(0))


def _fit_clusters(head: nn.Linear, features: Tensor) -> None:
    """Make the logits minus the squared distance to each cluster, over the usual least one."""
    centres, _ = k_means(features, head.out_features)
    usual = squared_distances(features, centres).amin(1).mean().clamp(min=1e-2)
    head.weight.copy_(2 * centres / usual)
    head.bias.copy_(-centres.square().sum(1) / usual)


def _fit_classes(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Linear discriminant analysis."""
    counts = labels.bincount(minlength=head.out_features)
    sums = torch.zeros_like(head.weight).index_add_(0, labels, features)
    means = sums / counts.clamp(min=1)[:, None]
    within = (features - means[labels]).T.cov() + 0.05 * torch.eye(features.shape[1])
    head.weight.copy_(torch.linalg.solve(within, means.T).T)
    head.bias.copy_((counts + 0.01).log() - (head.weight * means).sum(1) / 2)
