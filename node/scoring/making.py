"""Makes a dataset's scorer, once: it is cached by the data's hash, so that runs on the same data compare."""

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
from lipnode.node.gan.adam import NetworkState, StackedAdam
from lipnode.node.gan.recipe import choose_dtype
from lipnode.node.gan.stack import Layout
from lipnode.node.scoring.clustering import k_means, squared_distances
from lipnode.node.scoring.extractors import Backbone, Clustered, ExtractorName, build_extractor
from lipnode.node.scoring.scorer import Scorer, ScorerSpec
from lipnode.node.store import atomic

BACKBONE = "timm/resnet18.a1_in1k"

_FEATURES = 64
_MOST_CLUSTERS = 25
_MOST_CLASSES = 2**14
_BATCH = 100
_PEAK_RATE = 6e-3
_CPU = torch.device("cpu")


def scorer_for(
    dataset: Dataset, data_hash: str, name: str, cache: Path, device: torch.device = _CPU
) -> Scorer:
    kind = choose_scorer(name, dataset.space.model_copy(update={"classes": dataset.classes}))
    path = cache / "scorers" / f"{kind}-{data_hash}"
    with suppress(FileNotFoundError, DamagedError):
        return Scorer.load(path).to(device)
    scorer = train_classifier(dataset) if kind == "classifier" else _cluster(kind, dataset, device)
    scorer.reference = scorer.to(device).measure(dataset)
    with atomic.replacing(path) as file:
        file.writelines(scorer.encode())
    return scorer


def choose_scorer(name: str, space: Space, has_backbone: bool = True) -> ExtractorName:
    """The scorer that `name` means for data of this space, whose classes must all be named."""
    suitable: list[ExtractorName] = ["backbone", "random"] if space.is_image else ["fourier"]
    if space.is_image and 0 < len(space.classes) <= _MOST_CLASSES:
        suitable.insert(0, "classifier")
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
    )
    layout = Layout(partial(build_extractor, spec.kind, spec.space, spec.features, spec.classes))
    dtype = choose_dtype("auto", spec.space, _CPU)
    learner = StackedAdam(layout, 1, (0.9, 0.99), _CPU, dtype)
    learner.load([NetworkState.starting(layout.fresh(seed, _CPU), 0)])
    steps = min(max(200, 2 * len(dataset) // _BATCH), 1200)
    order = Share(torch.arange(len(dataset)), seed).read(0, steps * _BATCH)
    for step, rows in enumerate(order.view(steps, 1, _BATCH)):
        learner.learning_rates.fill_(_PEAK_RATE * min((step + 1) / 20, 1 - step / steps))
        _, logits = learner.network(dataset.batch(rows).to(dtype))
        learner.descend(cross_entropy(logits[0].float(), dataset.labels[rows[0]]))
    return Scorer(spec, layout.materialised(learner.weights[0]))


@torch.no_grad()
def _cluster(kind: ExtractorName, dataset: Dataset, device: torch.device) -> Scorer:
    classes = min(max(2, len(dataset) // 100), _MOST_CLUSTERS)
    spec = ScorerSpec(kind=kind, space=dataset.space, features=_FEATURES, classes=classes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build_extractor(kind, spec.space, spec.features, spec.classes).eval()
    assert isinstance(network, Clustered)
    if isinstance(network.body, Backbone):
        _load_backbone(network.body.trunk)
    body = network.body.to(device).requires_grad_(False)
    outputs = torch.cat(
        list(dataset.through(lambda batch: body(batch.to(device)).cpu(), dataset.some_rows(5000)))
    )
    _fit_projection(network.projection, outputs)
    _fit_head(network.head, network.projection(outputs))
    return Scorer(spec, network)


def _load_backbone(trunk: nn.Module) -> None:
    import huggingface_hub
    import safetensors.torch

    try:
        weights = safetensors.torch.load_file(
            huggingface_hub.hf_hub_download(BACKBONE, "model.safetensors")
        )
    except Exception as error:
        raise InputError(
            f"cannot download the scorer {BACKBONE} ({type(error).__name__}); "
            "to do without it, use scorer=random, whose seeded features need no download"
        ) from error
    trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})


def _fit_projection(projection: nn.Linear, outputs: Tensor) -> None:
    """The leading principal components, scaled so that the data's whole variance is 100."""
    values, vectors = torch.linalg.eigh(outputs.double().T.cov())
    variance = values[-projection.out_features :].sum()
    projection.weight.copy_(
        vectors[:, -projection.out_features :].T * (100 / variance if variance > 1e-9 else 1) ** 0.5
    )
    projection.bias.copy_(-projection.weight @ outputs.mean(0))


def _fit_head(head: nn.Linear, features: Tensor) -> None:
    """Logits are minus the squared distance to each centre, in units of the usual distance to the nearest."""
    centres, _ = k_means(features, head.out_features)
    usual = squared_distances(features, centres).amin(1).mean().clamp(min=1e-2)
    head.weight.copy_(2 * centres / usual)
    head.bias.copy_(-centres.square().sum(1) / usual)
