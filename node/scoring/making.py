"""Makes a dataset's scorer, once: it is cached by the data's hash, so that runs on the same data compare."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from lipnode.node.data.dataset import Dataset
from lipnode.node.data.share import Share
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan.learner import Learner, Trainee
from lipnode.node.gan.recipe import choose_dtype
from lipnode.node.gan.stack import Layout
from lipnode.node.scoring.clustering import k_means, squared_distances
from lipnode.node.scoring.extractors import Clustered, ExtractorName, build_extractor
from lipnode.node.scoring.scorer import Scorer, ScorerSpec
from lipnode.node.store import atomic

_FEATURES = 64
_CLUSTERS = 25
_BATCH = 100
_PEAK_RATE = 6e-3
_CPU = torch.device("cpu")


def scorer_for(dataset: Dataset, data_hash: str, name: str, cache: Path) -> Scorer:
    kind = _choose(name, dataset)
    path = cache / "scorers" / f"{kind}-{data_hash}"
    with suppress(FileNotFoundError, DamagedError):
        return Scorer.load(path)
    scorer = _train_classifier(dataset) if kind == "classifier" else _cluster(kind, dataset)
    scorer.reference = scorer.to(_CPU).measure(dataset)
    with atomic.replacing(path) as file:
        file.writelines(scorer.encode())
    return scorer


def _choose(name: str, dataset: Dataset) -> ExtractorName:
    suitable: list[ExtractorName] = ["classifier"] if dataset.space.is_image else ["fourier"]
    for kind in suitable:
        if name in ("auto", kind):
            return kind
    raise InputError(f"the scorer {name} does not suit this data; use {' or '.join(suitable)}")


def _train_classifier(dataset: Dataset) -> Scorer:
    assert dataset.labels is not None
    spec = ScorerSpec(kind="classifier", space=dataset.space, features=_FEATURES, classes=int(dataset.labels.max()) + 1)
    layout = Layout(partial(build_extractor, spec.kind, spec.space, spec.features, spec.classes))
    dtype = choose_dtype("auto", spec.space, _CPU)
    learner = Learner(layout, 1, (0.9, 0.99), _CPU, dtype)
    learner.load([Trainee.starting(layout.fresh(0, _CPU), 0)])
    steps = min(max(200, 2 * len(dataset) // _BATCH), 1200)
    order = Share(torch.arange(len(dataset)), 0).read(0, steps * _BATCH)
    for step, rows in enumerate(order.view(steps, 1, _BATCH)):
        learner.rates.fill_(_PEAK_RATE * min((step + 1) / 20, 1 - step / steps))
        _, logits = learner.network(dataset.batch(rows).to(dtype))
        learner.descend(cross_entropy(logits[0].float(), dataset.labels[rows[0]]))
    return Scorer(spec, layout.materialised(learner.weights[0]))


@torch.no_grad()
def _cluster(kind: ExtractorName, dataset: Dataset) -> Scorer:
    spec = ScorerSpec(kind=kind, space=dataset.space, features=_FEATURES, classes=min(_CLUSTERS, len(dataset)))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build_extractor(kind, spec.space, spec.features, spec.classes)
    assert isinstance(network, Clustered)
    features = torch.cat([network.body(batch) for batch in dataset.batches(dataset.some_rows(10_000))])
    _fit_head(network.head, features)
    return Scorer(spec, network)


def _fit_head(head: nn.Linear, features: torch.Tensor) -> None:
    """Logits are minus the squared distance to each centre, in units of the usual distance to the nearest."""
    centres, _ = k_means(features, head.out_features)
    usual = squared_distances(features, centres).amin(1).mean().clamp(min=1e-3)
    head.weight.copy_(2 * centres / usual)
    head.bias.copy_(-centres.square().sum(1) / usual)
