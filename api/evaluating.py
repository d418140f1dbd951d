"""Measures mixtures against data: `lipnode.evaluate`, and what the command does."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lipnode.api import loading, scorers
from lipnode.api.meters import meter
from lipnode.api.python_calls import PathLike, as_data, check_count, python_call
from lipnode.node.data import pictures, synthetic
from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError
from lipnode.node.mixture.evaluation import Evaluation, Evaluator
from lipnode.node.mixture.model import Mixture

if TYPE_CHECKING:
    from lipnode.node.mixture.table_evaluation import TableEvaluation


def evaluate(
    mixture: Mixture | PathLike,
    data: object = None,
    labels: object = None,
    *,
    held_out: object = None,
    split: str = "train",
    scorer: str = "auto",
    n: int | None = None,
    seed: int = 0,
    device: str | None = None,
    state_dir: PathLike | None = None,
    plugins: Sequence[PathLike] = (),
    progress: bool = True,
) -> "Evaluation | TableEvaluation":
    """Measures a mixture against data, on fresh samples.

    Args:
        mixture: A mixture, or whatever `lipnode.load` opens.
        data, labels: As `lipnode.train` takes them, or a dataset's name.
        held_out: For a table, rows that the run did not train on, to measure closeness by.
        split: "test" for the held-out part of data that has one.
        scorer: By default the run's own if this is its data, and else one made from the data.
        n: How many samples to draw. By default as many as the data has, from 1,000 to 10,000.

    Raises:
        InputError: An argument, the mixture or the data cannot be used.
    """
    with python_call(progress):
        check_count("n", n, least=2)
        check_count("seed", seed, least=0)
        if isinstance(mixture, str | os.PathLike):
            mixture = loading.open_mixture(mixture, loading.asking_options(state_dir, plugins))
        elif not isinstance(mixture, Mixture):
            raise InputError("`mixture` comes first, and is a lipnode.Mixture or a path")
        if are_tables([mixture], held_out, split, scorer):
            from lipnode.api import evaluating_tables

            real, unseen = as_data(data), as_data(held_out)
            return evaluating_tables.measure(mixture, real, unseen, n, seed).evaluation
        named = {"the mixture": mixture}
        evaluator = open_evaluator(named, as_data(data, labels), split, scorer, device)
        home = mixture.device
        try:
            return measure(evaluator, mixture, n, seed)
        finally:
            mixture.to(home)


def are_tables(
    mixtures: Iterable[Mixture], held_out: object, split: str, scorer: str, nearest: object = None
) -> bool:
    """Whether the mixtures are measured by column. Refuses the options that do not suit them."""
    have_codecs = {mixture.manifest.space.table is not None for mixture in mixtures}
    if len(have_codecs) > 1:
        raise InputError("mixtures of the tabular network compare only with each other")
    if True in have_codecs and (split != "train" or scorer != "auto" or nearest):
        raise InputError("a table takes no --split, --scorer or --nearest; see --held-out")
    if False in have_codecs and held_out is not None:
        raise InputError("--held-out is for tables; for other data use --split test")
    return True in have_codecs


def open_evaluator(
    mixtures: Mapping[str, Mixture],
    data: Path | str | InMemory | None,
    split: str,
    scorer: str,
    device: str | None,
) -> Evaluator:
    """One evaluator for all the mixtures, which are given by name. The first sets its form."""
    first = next(iter(mixtures.values())).manifest
    if data is None:
        if first.dataset not in synthetic.DRAWN:
            raise InputError("name the data to compare with --data")
        data = str(first.dataset)
    trained_with = first.score.scorer if first.score else None
    judge = scorers.open_judge(data, scorer, first.space, split, device, trained_with)
    expected = judge.dataset.space.shape
    for name, mixture in mixtures.items():
        shape = mixture.manifest.space.shape
        if shape != expected:
            raise InputError(f"{name} makes samples of shape {shape}, and the data's is {expected}")
    return Evaluator(judge)


def measure(evaluator: Evaluator, mixture: Mixture, n: int | None, seed: int) -> Evaluation:
    with meter("scoring samples") as advance:
        samples = n or evaluator.suitable_samples
        whole = evaluator.figures(mixture, samples, seed, advance)
        return whole._replace(classes=evaluator.by_class(mixture, samples, seed))


def as_row(name: str, mixture: Mixture, evaluation: Evaluation) -> dict[str, Any]:
    """An evaluation as JSON has it, with the mixture's generators."""
    members = mixture.manifest.members
    return {
        "mixture": name,
        **evaluation._asdict(),
        "classes": [each._asdict() for each in evaluation.classes],
        "generators": [member.model_dump(mode="json", exclude_none=True) for member in members],
    }


def nearest_sheet(evaluator: Evaluator, mixtures: Mapping[str, Mixture], seed: int) -> bytes:
    """A PNG of each mixture's samples beside the real images that are nearest to them."""
    with meter("finding the nearest images"):
        sheets = [evaluator.nearest_picture(mixture, seed) for mixture in mixtures.values()]
    return pictures.to_png(pictures.tile(sheets, len(sheets), gap=16))
