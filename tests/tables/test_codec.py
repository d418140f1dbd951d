"""Columns get their kinds, and whatever a network makes decodes to values that could be real."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ks_2samp

from lipnode.node.data.tables import cells, codec
from lipnode.node.data.tables.expansion import Expansion
from lipnode.node.errors import InputError
from tests.tables.making import read, saved, trips


def column_file(folder, texts, name="a"):
    return saved(folder, f"{name}\tother\n" + "".join(f"{text}\t1\n" for text in texts), "t.tsv")


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("integer", ["3", "-4", "NA"]),
        ("integer", ["3.0", "4.0", ""]),
        ("integer", ["1,234,567", "12", "-"]),
        ("number", ["1.50", "2.25", "?"]),
        ("number", ["1.5", "2.25", "3"]),
        ("number", ["1.234,5", "-0,5"]),
        ("number", ["$1.50", "-$2.25"]),
        ("number", ["12.5%", "3%"]),
        ("number", ["1700000000.1", "1700000000.2"]),
        ("number", ["1.5e-40", "2.5e-41"]),
        ("boolean", ["Yes", "No", "N/A"]),
        ("boolean", ["TRUE", "FALSE"]),
        ("category", ["F", "M"]),
        ("category", ["1", "2", "3+"]),
        ("category", ["007", "010"]),
        ("category", ["none", "some", "Zoë", "?"]),
        ("date", ["2024-03-01", "1899-12-31", ""]),
        ("date", ["20240301", "20231130"]),
        ("date", ["13/02/2024", "01/03/2024"]),
        ("date", ["02/13/24", "03/01/24"]),
        ("date", ["01.02.2024", "03.04.2024"]),
        ("date", ["01 Mar 2024", "12 Dec 2023"]),
        ("date", ["2024-03", "2023-11"]),
        ("datetime", ["2024-03-01 10:30", "2024-03-02 00:00"]),
        ("datetime", ["2024-03-01T10:30:00.125Z", "2024-03-02T11:00:01.500Z"]),
        ("datetime", ["2024-03-01 10:30:00+05:30", "2024-03-02 01:00:00+05:30"]),
        ("time", ["09:15", "23:59"]),
        ("time", ["09:15 AM", "11:59 PM"]),
    ],
)
def test_values_come_back_as_they_were_spelled(tmp_path, kind, texts):
    found = read(column_file(tmp_path, texts * 10))
    assert (found.kinds["a"], found.spelled()["a"]) == (kind, texts * 10)
    frame = cells.typed(found.table, codec.decode(found.table, found.stored))
    assert frame["a"].null_count == 10 * (texts[-1] in ("NA", "N/A", "", "-", "?"))


@pytest.mark.parametrize(
    ("name", "kind", "texts"),
    [
        ("PatientID", "identifier", [f"{n % 7 + 4321}" for n in range(60)]),
        ("last name", "identifier", ["Okafor", "Lindqvist"] * 30),
        ("doctor", "identifier", ["Okafor", "Lindqvist"] * 30),
        ("a", "identifier", [f"P{n % 25:03}" for n in range(100)]),
        ("a", "identifier", [f"Ada Okafor{chr(97 + n % 25)}" for n in range(100)]),
        ("a", "identifier", ["ada@example.org", "bo@example.org"] * 30),
        ("a", "identifier", [f"{731_000_000 + 977 * n}" for n in range(60)]),
        ("a", "identifier", [f"k{n % 1100}x" for n in range(4400)]),
        ("a", "text", [f"She said that room {n} was too cold" for n in range(60)]),
    ],
)
def test_identifiers_and_text_are_neither_stored_nor_reproduced(tmp_path, name, kind, texts):
    found = read(column_file(tmp_path, [*texts, ""], name))
    *made, missing = found.spelled()[name]
    assert (found.kinds[name], missing) == (kind, "")
    assert not set(made) & set(texts)
    assert not any(text in found.remarks.space.model_dump_json() for text in set(texts))
    assert name in found.remarks.warnings[0]


def test_flags_and_fractions_are_learned_whatever_their_name(tmp_path):
    found = read(saved(tmp_path, "Id,has_email\n0.25,yes\n0.5,no\n"))
    assert found.kinds == {"Id": "number", "has_email": "boolean"}


def test_a_word_that_occurs_once_is_not_stored(tmp_path):
    found = read(column_file(tmp_path, ["red", "blue"] * 20 + ["ask Ada Okafor"]))
    assert found.table.columns[0].labels == ("blue", "red")
    assert set(found.spelled()["a"]) == {"red", "blue"}


def test_the_config_overrides_kinds(tmp_path):
    choices = {"trip_id": "integer", "passengers": "category", "colour": "text", "tip": "drop"}
    kinds = read(trips(50), columns=choices).kinds
    assert {name: kinds.get(name, "drop") for name in choices} == choices
    found = read(column_file(tmp_path, ["1", "2", "<5"]), columns={"a": "integer"})
    assert found.spelled()["a"] == ["1", "2", ""]
    for choice, complaint in [
        ({"color": "drop"}, "has no column color"),
        ({"colour": "date"}, "colour .* holds no"),
        ({"colour": "number"}, "colour .* holds no"),
        ({"colour": "boolean"}, "colour .* holds no"),
        ({"rider": "category"}, "rider has at least 1,100 values, and the limit is 1,000"),
    ]:
        with pytest.raises(InputError, match=complaint):
            read(trips(1100), columns=choice)


def test_other_rows_take_a_mixtures_codec_by_name(tmp_path):
    first = read(saved(tmp_path, "day,size\n" + "13/02/2024,small\n01/03/2024,large\n" * 10))
    other = "size;extra;day\n" + "large;1;2024-02-13\nhuge;2;2024-03-01\n" * 2
    found = read(saved(tmp_path, other), table=first.table)
    assert (found.table.columns, found.table.rows) == (first.table.columns, 4)
    assert found.spelled()["day"] == ["13/02/2024", "01/03/2024"] * 2
    assert found.spelled()["size"][::2] == ["large"] * 2
    assert found.remarks.warnings[0].startswith("50% of size is outside")
    with pytest.raises(InputError, match="no column day"):
        read(saved(tmp_path, "size\nsmall\nlarge\n"), table=first.table)


def test_skew_modes_spikes_and_close_large_numbers_survive():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "skew": rng.lognormal(0, 2, 3000),
            "modes": rng.normal(rng.choice([0, 100, 105], 3000)),
            "spike": np.where(rng.random(3000) < 0.9, 0, rng.integers(100, 9000, 3000)),
            "round": rng.choice(np.arange(0, 200, 5), 3000),
            "time": 1_700_000_000 + np.arange(3000) / 10,
        }
    )
    found = read(frame)
    made = codec.decode(found.table, codec.typical_rows(found.table, 30_000))
    for index, name in enumerate(frame):
        assert ks_2samp(frame[name], made[:, index]).statistic < 0.01, name
    assert ((made[:, 1] > 10) & (made[:, 1] < 90)).mean() < 0.001
    assert (made[:, 2] == 0).mean() == pytest.approx((frame["spike"] == 0).mean(), abs=1e-4)
    assert set(made[:, 3]) == set(frame["round"])
    assert len(set(found.spelled()["time"])) == 3000


def test_unrelated_columns_decode_to_possible_rows():
    real = trips()
    found = read(real)
    assert {"start < end", "tip < fare"} <= set(found.remarks.details["orders"])
    values = codec.decode(found.table, codec.typical_rows(found.table, 5000))
    made = cells.typed(found.table, values).to_pandas()
    assert (made["end"] - made["start"]).dt.total_seconds().between(1, 3600).all()
    assert (made["tip"] < made["fare"]).all()
    for name in "start", "end", "passengers", "fare", "tip":
        assert made[name].dropna().between(real[name].min(), real[name].max()).all()
    assert (made["fare"] == made["fare"].round(2)).all()
    assert made["passengers"].isna().mean() == pytest.approx(real["passengers"].isna().mean(), 1e-2)
    assert made["trip_id"].is_unique


def test_networks_see_a_flag_for_each_column_and_lose_nothing():
    found = read(trips())
    expansion, stored = Expansion(found.table), torch.from_numpy(found.stored)
    seen = expansion.to_network(stored.view(2, 300, -1))
    assert seen.shape == (2, 300, found.table.width)
    assert (expansion.split(seen)[0].sum(-1) == len(found.table.columns)).all()
    torch.testing.assert_close(expansion.to_stored(seen).flatten(0, 1), stored, atol=2e-4, rtol=0)
