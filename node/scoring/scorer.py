"""A scorer maps samples to features and classes, and carries the profile of its own data."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from lipnode.node.config.added import added
from lipnode.node.config.schema import Section
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset
from lipnode.node.errors import DamagedError
from lipnode.node.gan import statedict
from lipnode.node.scoring.extractors import ExtractorName, build_extractor
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.profile import Profile

# Raised whenever a scorer would be made or run differently. It is part of its name and its cache.
VERSION = 2
MAX_FEATURES = 2048
# More real samples than this change no figure, and only cost time.
MAX_REFERENCE_SAMPLES = 60_000


class ScorerSpec(Section):
    kind: ExtractorName
    space: Space
    features: Annotated[int, Field(ge=1, le=MAX_FEATURES)]
    classes: Annotated[int, Field(ge=1, le=2**16)]
    version: Annotated[int, Field(ge=1, le=VERSION)] = added(1)


class ProfileMeta(Section):
    scorer: str


class Scorer:
    def __init__(self, spec: ScorerSpec, network: nn.Module) -> None:
        self.spec = spec
        self.network = network.eval().requires_grad_(False)
        self.reference: Reference
        # The FID between two halves of the data, which is about the best that samples can score.
        self.real_fid: float | None = None
        digest = hashlib.sha256()
        for chunk in statedict.encode(spec, network.state_dict()):
            digest.update(chunk)
        self.name = f"{spec.kind}-{digest.hexdigest()[:12]}"
        self._device = torch.device("cpu")

    @classmethod
    def load(cls, path: Path) -> Self:
        spec, tensors = statedict.decode(path, ScorerSpec)
        with torch.device("meta"):
            network = build_extractor(spec.kind, spec.space, spec.features, spec.classes)
        statedict.assign(network, statedict.section("network", tensors))
        scorer = cls(spec, network)
        scorer.reference = Reference(scorer.parse_profile(statedict.section("real", tensors)))
        if "real_fid" in tensors:
            scorer.real_fid = tensors["real_fid"].item()
        return scorer

    def encode(self) -> Iterator[bytes]:
        tensors = statedict.prefixed("network", self.network.state_dict())
        tensors |= statedict.prefixed("real", self.reference.real.tensors())
        if self.real_fid is not None:
            tensors["real_fid"] = torch.tensor(self.real_fid)
        return statedict.encode(self.spec, tensors)

    def to(self, device: torch.device) -> Self:
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device = device
        return self

    def __call__(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits of samples as networks see them, under any leading dimensions."""
        leading = samples.shape[: -len(self.spec.space.shape)]
        flat = samples.flatten(0, len(leading) - 1).to(self._device)
        parts = [
            self.network(part.float())
            for part in flat.split(self.spec.space.batch_on(self._device.type))
        ]
        features, logits = (
            torch.cat(outputs).unflatten(0, leading) for outputs in zip(*parts, strict=True)
        )
        return features, logits

    def profile(self, batches: Iterable[Tensor]) -> Profile:
        return Profile.of(map(self, batches))

    def measure(self, dataset: Dataset, rows: Tensor | None = None) -> Reference:
        rows = dataset.some_rows(MAX_REFERENCE_SAMPLES) if rows is None else rows
        return Reference(Profile.of(dataset.through(self, rows)))

    def features(self, dataset: Dataset, rows: Tensor) -> Tensor:
        return torch.cat(list(dataset.through(lambda batch: self(batch)[0].cpu(), rows)))

    def parse_profile(self, tensors: dict[str, Tensor]) -> Profile:
        return Profile.from_tensors(tensors, self.spec.features, self.spec.classes)

    def encode_profile(self, profile: Profile) -> Iterator[bytes]:
        return statedict.encode(ProfileMeta(scorer=self.name), profile.tensors())

    def load_profile(self, path: Path) -> Profile:
        meta, tensors = statedict.decode(path, ProfileMeta)
        if meta.scorer != self.name:
            raise DamagedError(
                f"the profile belongs to the scorer {meta.scorer!r:.40}, not {self.name}"
            )
        return self.parse_profile(tensors)
