"""Scorers that others published, for figures that compare with theirs. No run trains with one."""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lipnode.node.config.space import Space
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.gan.backbone import SCALE, SHIFT, as_colour
from lipnode.node.scoring.extractors import PapersClassifier
from lipnode.node.scoring.scorer import Scorer, ScorerSpec

DINOV2 = "facebook/dinov2-small"
_DINOV2_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"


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
    def __init__(self, extractor: nn.Module, space: Space) -> None:
        super().__init__()
        self._space = space
        self.extractor = extractor

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (as_colour(images, self._space) * 127.5 + 127.5).round().clamp(0, 255).byte()
        # The network enlarges each image to 299×299, so a batch for small ones would not fit.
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
        _Inception(extractor, space),
    )


class _Dinov2(nn.Module):
    """The class token. It has no classes, so its one logit is always 0."""

    def __init__(self, model: nn.Module, space: Space) -> None:
        super().__init__()
        self.model = model
        self._space = space
        self._side = 112 if max(space.shape[:2]) <= 128 else 224

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shift, scale = images.new_tensor([SHIFT, SCALE])[..., None, None]
        parts = []
        for part in as_colour(images, self._space).split(32):
            enlarged = interpolate(part, self._side, mode="bicubic", antialias=True)
            parts.append(self.model((enlarged.clamp(-1, 1) - shift) / scale).pooler_output)
        return torch.cat(parts), images.new_zeros(len(images), 1)


def dinov2_scorer(space: Space) -> Scorer:
    """Features whose Fréchet distance agrees with people's judgement (Stein et al. 2023)."""
    if not space.is_image:
        raise InputError("the scorer dinov2 is for images")
    try:
        from transformers import Dinov2Model
    except ImportError as error:
        raise InputError("the scorer dinov2 needs `pip install transformers`") from error
    try:
        model = Dinov2Model.from_pretrained(DINOV2, revision=_DINOV2_REVISION)
    except OSError as error:
        raise InputError(f"cannot download the scorer {DINOV2}; choose another --scorer") from error
    spec = ScorerSpec(kind="dinov2", space=space, features=model.config.hidden_size, classes=1)
    return Scorer(spec, _Dinov2(model, space))
