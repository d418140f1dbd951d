"""Small tables, and the way from a file to its codec and back to text."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lipnode.node.data.source import Remarks
from lipnode.node.data.tables import cells, codec, source
from lipnode.node.data.tables.opening import Form


class Read(NamedTuple):
    stored: np.ndarray
    remarks: Remarks

    @property
    def table(self):
        return self.remarks.space.table

    @property
    def kinds(self):
        return {column.name: column.kind for column in self.table.columns}

    def spelled(self, stored=None):
        """Stored rows as text, by column."""
        values = codec.decode(self.table, self.stored if stored is None else stored)
        return {
            column.name: cells.written(column, values[:, index])
            for index, column in enumerate(self.table.columns)
        }


def read(data, **form):
    remarks = Remarks()
    blocks = source.blocks(data, Form(**form), lambda *_: None, remarks)
    return Read(np.concatenate([rows for rows, _ in blocks]), remarks)


def saved(folder, content, name="t.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def trips(count=600, seed=0):
    """A table with every kind of column, in which a fare depends on the taxi's colour."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(3 * 10**7, size=count), "s")
    colour = rng.choice(["yellow", "green", "=1+1"], count, p=[0.6, 0.3, 0.1])
    fare = (rng.lognormal(2, 0.3, count) + 30 * (colour == "green")).round(2)
    return pd.DataFrame(
        {
            "trip_id": np.arange(count) + 1000 * seed + 5000,
            "rider": [f"Rider{seed} Number{number}" for number in range(count)],
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(60, 3600, count), "s"),
            "colour": colour,
            "passengers": pd.Series(rng.integers(1, 5, count), dtype="Int64").mask(
                rng.random(count) < 0.2
            ),
            "fare": fare,
            "tip": np.where(rng.random(count) < 0.7, 0, fare * rng.random(count) / 2).round(1),
            "shared": rng.random(count) < 0.25,
        }
    )
