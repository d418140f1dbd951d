"""Draws a table's rows from a mixture: those that meet conditions, and as a data frame."""

import difflib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from lipnode.node.config.table import PRIVATE_KINDS, Table
from lipnode.node.data.share import derive_seed
from lipnode.node.data.tables import cells, codec
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture

# For each column, the value that it must have, or a list of those that it may have.
Where = Mapping[str, object]

_TRIAL_VALUES = 2**20
# A condition is refused if this many draws show that it would take more than the most.
_TELLING_DRAWS, _MOST_DRAWS_BEYOND_N = 200_000, 10**8
# These types keep whole numbers and booleans as they are beside missing values.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def table_of(mixture: Mixture) -> Table:
    if (table := mixture.manifest.space.table) is None:
        raise InputError("this mixture has no columns with kinds; train it with the preset table")
    return table


def frame(mixture: Mixture, n: int, seed: int, where: Where | None = None) -> Any:
    """`n` rows as a pandas DataFrame."""
    table = table_of(mixture)
    blocks = matching_blocks(mixture, n, seed, where) if where else mixture.blocks(n, seed)
    values = codec.decode(table, torch.cat(list(blocks)).cpu().numpy())
    return cells.typed(table, values).to_pandas(types_mapper=_NULLABLE.get, date_as_object=False)


def matching_blocks(mixture: Mixture, n: int, seed: int, where: Where) -> Iterator[Tensor]:
    """`n` stored rows that meet the conditions. Others are drawn and passed over."""
    table = table_of(mixture)
    wanted = dict(_wanted(table, name, value) for name, value in where.items())
    size = max(64, _TRIAL_VALUES // len(table.columns))

    def blocks() -> Iterator[Tensor]:
        found = 0
        for trial in itertools.count(1):
            stored = torch.cat(list(mixture.blocks(size, derive_seed(seed, trial)))).cpu()
            values = codec.decode(table, stored.numpy())
            matches = np.all([np.isin(values[:, i], wanted[i]) for i in wanted], 0)
            yield stored[matches][: n - found]
            found, drawn = found + int(matches.sum()), trial * size
            if found >= n:
                return
            is_hopeless = not found or n * drawn / found > 100 * n + _MOST_DRAWS_BEYOND_N
            if drawn >= _TELLING_DRAWS and is_hopeless:
                raise InputError(
                    f"--where: only {found} of {drawn:,} rows meet the conditions; "
                    "ask for fewer rows, or loosen them"
                )

    return blocks()


def _wanted(table: Table, name: str, value: object) -> tuple[int, list[float]]:
    """A column's index, and the values that a condition allows it."""
    if name not in table.names:
        raise InputError(f"--where: there is no column {name}; {_nearest(name, table.names)}")
    column = table.columns[table.names.index(name)]
    if column.kind in PRIVATE_KINDS or column.curve or column.follows is not None:
        raise InputError(
            f"--where needs a category, or a column with few values, and {name} is not one; "
            f"to make it one, train with --set columns.{name}=category"
        )
    levels = np.array([level for level in column.levels if level is not None])
    known = dict(zip(cells.written(column, levels), levels.tolist(), strict=True))
    # A data frame has True where the file had yes, and 3 where it had 3.0.
    alone = table.model_copy(update={"columns": (column,)})
    typed = cells.typed(alone, levels[:, None]).column(0).to_pylist()
    names = dict(zip(map(str, typed), levels.tolist(), strict=True)) | known
    choices = list(map(str, value if isinstance(value, list | tuple | set) else [value]))
    if unknown := [choice for choice in choices if choice not in names]:
        raise InputError(
            f"--where: {name} is never {unknown[0]}; {_nearest(unknown[0], list(known))}"
        )
    return table.names.index(name), [names[choice] for choice in choices]


def _nearest(word: str, choices: Sequence[str]) -> str:
    return "there are " + ", ".join(difflib.get_close_matches(word, choices, 10, cutoff=0))
