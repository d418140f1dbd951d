"""A dataset with its scorer, for commands that measure mixtures after the fact."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from lipnode.node.config.schema import SCORER_NAMES
from lipnode.node.data.dataset import Dataset, Scaling
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.gan import statedict
from lipnode.node.scoring import foreign
from lipnode.node.scoring.making import scorer_for
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.scorer import MAX_REFERENCE_SAMPLES, ProfileMeta, Scorer
from lipnode.node.store import atomic

# A core takes minutes over this many.
_DINOV2_PICTURES = 5000


@dataclass(frozen=True)
class Judge:
    dataset: Dataset
    scorer: Scorer
    device: torch.device

    @classmethod
    def of(cls, packed: Path, name: str, cache: Path, device: torch.device) -> Self:
        """Open a packed dataset, which is named by its hash, with a scorer.

        `name` is a built-in scorer, `dinov2`, `inception[:WEIGHTS]`, or the papers' file.
        """
        dataset, (kind, _, weights) = Dataset.open(packed), name.partition(":")
        if name in SCORER_NAMES:
            return cls(dataset, scorer_for(dataset, packed.stem, name, cache, device), device)
        if kind == "inception":
            scorer = foreign.inception_scorer(
                Path(weights).expanduser() if weights else None, dataset.space
            )
        elif name == "dinov2":
            scorer = foreign.dinov2_scorer(dataset.space)
        elif Path(name).expanduser().is_file():
            scorer = foreign.papers_scorer(Path(name).expanduser(), dataset.space)
        else:
            raise InputError(
                f"--scorer {name} is not a file, dinov2, inception, "
                f"or one of {', '.join(SCORER_NAMES)}"
            )
        path = cache / "profiles" / f"{scorer.name}-{packed.stem}"
        scorer.to(device)
        with suppress(FileNotFoundError, DamagedError):
            scorer.reference = Reference(scorer.load_profile(path))
            return cls(dataset, scorer, device)
        most = _DINOV2_PICTURES if name == "dinov2" else MAX_REFERENCE_SAMPLES
        scorer.reference = scorer.measure(dataset, dataset.some_rows(most))
        with atomic.replacing(path) as file:
            file.writelines(
                statedict.encode(ProfileMeta(scorer=scorer.name), scorer.reference.real.tensors())
            )
        return cls(dataset, scorer, device)

    def batches(self, blocks: Iterable[Tensor]) -> Iterator[Tensor]:
        """Stored samples as the scorer takes them: in this data's scaling, not a generator's."""
        scaling = Scaling(self.dataset.space, self.device)
        size = self.dataset.space.batch_on(self.device.type)
        return (scaling.to_network(part) for block in blocks for part in block.split(size))
