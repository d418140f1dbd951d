"""Scorers that others published, for figures that compare with theirs. Runs never train with these."""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn

from lipnode.node.config.space import Space
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.scoring.extractors import PapersClassifier
from lipnode.node.scoring.scorer import Scorer, ScorerSpec


def load_state_dict(path: Path) -> dict[str, Tensor]:
    """A file of `torch.save`, read so that nothing in it can run."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path} is not a plain state_dict; save `model.state_dict()` with torch.save"
        ) from error
    if not isinstance(state, dict) or not all(
        isinstance(value, Tensor) for value in state.values()
    ):
        raise InputError(
            f"{path} holds more than tensors; save `model.state_dict()` alone with torch.save"
        )
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}


def papers_scorer(path: Path, space: Space) -> Scorer:
    if space.shape != (28, 28, 1):
        raise InputError(
            f"the scorer {path} takes grey 28×28 images, and the data's shape is {space.shape}"
        )
    network = PapersClassifier()
    try:
        statedict.assign(network, load_state_dict(path))
    except DamagedError as error:
        raise InputError(f"{path} is not the Lipizzaner papers' mnist_cnn.pkl") from error
    return Scorer(ScorerSpec(kind="papers", space=space, features=10, classes=10), network)


class _Inception(nn.Module):
    def __init__(self, extractor: nn.Module) -> None:
        super().__init__()
        self.extractor = extractor

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (images * 127.5 + 127.5).round().clamp(0, 255).byte().expand(-1, 3, -1, -1)
        # The network enlarges each image to 299×299, so a batch sized for small ones would not fit in memory.
        features, logits = zip(*map(self.extractor, pixels.split(50)), strict=True)
        return torch.cat(features), torch.cat(logits)


def inception_scorer(weights: Path | None, space: Space) -> Scorer:
    if not space.is_image:
        raise InputError("the scorer inception is for images")
    try:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
    except ImportError as error:
        raise InputError(
            "the scorer inception needs torch-fidelity: `pip install torch-fidelity`"
        ) from error
    if weights:
        load_state_dict(weights)  # torch-fidelity would unpickle anything.
    try:
        extractor = FeatureExtractorInceptionV3(
            "inception", ["2048", "logits_unbiased"], weights and str(weights)
        )
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:100]
        raise InputError(
            f"cannot load Inception's weights ({reason}); name the file: --scorer inception:PATH"
        ) from error
    return Scorer(
        ScorerSpec(kind="inception", space=space, features=2048, classes=1008),
        _Inception(extractor),
    )
