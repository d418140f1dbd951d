"""Measures a table's mixture against its real rows, and against rows that were held out."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from lipnode.api.meters import meter
from lipnode.node.config.table import Table
from lipnode.node.data import pictures
from lipnode.node.data.source import InMemory
from lipnode.node.data.tables import codec, plots, source
from lipnode.node.data.tables.opening import is_table
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture
from lipnode.node.mixture.rows import table_of
from lipnode.node.mixture.table_evaluation import TableEvaluation, compare

Data = Path | str | InMemory | None

_FEWEST_SAMPLES, _MOST_SAMPLE_VALUES = 10_000, 2**26


class Measured(NamedTuple):
    evaluation: TableEvaluation
    panels: list[plots.Panel]


def measure(mixture: Mixture, data: Data, held_out: Data, n: int | None, seed: int) -> Measured:
    """By default on as many samples as there are real rows, and at least 10,000."""
    table = table_of(mixture)
    most = _MOST_SAMPLE_VALUES // len(table.columns)
    if n and n > most:
        raise InputError(f"-n {n} is too many to compare; this table's limit is {most:,}")
    with meter("reading the table"):
        real = _values(data, table, "--data")
        unseen = None if held_out is None else _values(held_out, table, "--held-out")
    with meter("comparing rows"):
        count = n or min(most, max(len(real), _FEWEST_SAMPLES))
        made = codec.decode(table, torch.cat(list(mixture.blocks(count, seed))).cpu().numpy())
        return Measured(compare(table, real, made, unseen), plots.panels(table, real, made))


def _values(data: Data, table: Table, option: str) -> codec.Values:
    given = Path(data).expanduser() if isinstance(data, str | Path) else data
    if isinstance(given, Path) and not given.exists():
        raise InputError(f"{option} {given} does not exist")
    if not is_table(given):
        raise InputError(f"name a table to compare with as {option}: CSV, Parquet or a workbook")
    return source.values_like(given.samples if isinstance(given, InMemory) else given, table)


def as_row(name: str, evaluation: TableEvaluation) -> dict[str, Any]:
    """An evaluation as JSON has it."""
    return {
        "mixture": name,
        **evaluation._asdict(),
        "columns": [each._asdict() for each in evaluation.columns],
        "pairs": [each._asdict() for each in evaluation.pairs],
    }


def plot(found: list[Measured]) -> bytes:
    """A PNG of real against made for each column, with several mixtures' side by side."""
    image = plots.draw(found[0].panels)
    for each in found[1:]:
        image = pictures.side_by_side(image, plots.draw(each.panels))
    return pictures.to_png(image)
