"""Opens the data that mixtures are measured against, with its scorer.

Two machines, or two thread counts, do not make a scorer bit for bit alike. So a command that takes
delivery of a run keeps that run's scorer, and the same data is then measured by the same scorer.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from lipnode.api.meters import meter
from lipnode.api.runs import Source
from lipnode.node.config.loading import explain
from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data.packing import cache_dir, pack
from lipnode.node.data.source import InMemory
from lipnode.node.data.sources import dataset_and_data
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.store import atomic
from lipnode.node.store.formats import Plan
from lipnode.protocol.runs import short_hash

if TYPE_CHECKING:
    from lipnode.node.scoring.judging import Judge


def keep(source: Source, plan: Plan) -> None:
    """Puts a run's scorer in the cache. The run's result does not depend on it."""
    with suppress(OSError, InputError):
        path = _kept(plan.scorer_name, plan.data.blob)
        if not path.exists():
            atomic.write(path, source.blob(plan.scorer))


def open_judge(
    data: Path | str | InMemory,
    scorer: str,
    space: Space | None,
    split: str,
    device: str | None,
    trained_with: str | None = None,
) -> "Judge":
    """Packs a path, a dataset's name or data in memory in the form of `space`, and scores it.

    `trained_with` names a run's scorer. It is used on the run's data, if `scorer` allows.
    """
    from lipnode.node.data.dataset import Dataset
    from lipnode.node.gan.recipe import choose_device
    from lipnode.node.scoring.judging import Judge
    from lipnode.node.scoring.scorer import Scorer

    chosen = choose_device(device)
    packed = _packed(data, space, split)
    if trained_with and scorer in ("auto", trained_with.partition("-")[0]):
        with suppress(FileNotFoundError, DamagedError):
            kept = Scorer.load(_kept(trained_with, packed.stem))
            return Judge(Dataset.open(packed), kept.to(chosen), chosen)
    with meter("making the scorer"):
        return Judge.of(packed, scorer, cache_dir(), chosen)


def _packed(data: Path | str | InMemory, space: Space | None, split: str) -> Path:
    dataset, given = dataset_and_data(data)
    try:
        settings = DataSettings.model_validate({"dataset": dataset, "split": split})
    except ValidationError as error:
        raise InputError(explain(error, DataSettings)) from error
    with meter("packing") as advance:
        return pack(settings, given, advance, like=space)[0]


def _kept(scorer_name: str, data_hash: str) -> Path:
    """The scorer's name comes from a file or a peer, so it is not used as a path."""
    return cache_dir() / "scorers" / f"run-{short_hash(scorer_name)}-{data_hash}"
