"""Tables as people save them give the same rows, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from lipnode.node.config.schema import DataSettings, RunConfig
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from lipnode.node.data.source import InMemory
from lipnode.node.data.tables import reading, source
from lipnode.node.errors import InputError
from tests.tables.making import read, saved, trips

ROWS = [[1.5, -2], [3.25, 4000], [0.5, 7]]


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("a,b\n1.5,-2\n3.25,4e3\n.5,7\n", []),
        ("\ufeffa,b\r\n1.5,-2\r\n\r\n3.25,4e3\r\n,\r\n0.5,+7", []),
        ("a,b\r1.5,-2\r3.25,4000\r0.5,7\r", []),
        ("a;b\n1,5;-2\n3,25;4.000\n0,5;7", []),
        ('a\tb\n"1.5"\t-2\n3.25\t4,000\n0.5\t7\n', []),
        ('a, b\n1.5, "-2"\n3.25, "4,000"\n0.5,7,\n', []),
        ("a,b\n$1.50,(2)\n$3.25,4 000\n$0.50,7\n", []),
        ("Measurements,\na, b,\n 1.5, −2,\n3.25, 4000,\n0.5,7,\n", ["line 1"]),
        ("a,b,c\nm,kg,-\n1.5,-2,x\n3.25,4000,y\n0.5,7,x\n", ["line 2", "the column c"]),
        ("# a,b\n1.5,-2\n# checked\n3.25,4000\n0.5,7\n", ["line 3"]),
        ("a,b\n1.5,-2\n3.25,4000\na,b\n0.5,7\nSource: the lab\n", ["line 6"]),
        (",a,b\n0,1.5,-2\n1,3.25,4000\n2,0.5,7\n", ["the column 1"]),
        ("Unnamed: 0,a,b\n0,1.5,-2\n1,3.25,4000\n2,0.5,7\n", ["the column 1"]),
        ("index,a,b\n0,1.5,-2\n1,3.25,4000\n2,0.5,7\n", ["the column index"]),
        ("a\tb\n1\t1.5\t-2\n2\t3.25\t4000\n3\t0.5\t7\n", ["the column 1"]),
        ("c,a,b\nx,1.5,-2\nx,3.25,4000\nx,0.5,7\nTotal,5.25,4005\n", ["line 5", "the column c"]),
    ],
)
def test_a_table_is_found_on_its_page(tmp_path, text, left_out):
    found = read(saved(tmp_path, text), is_plain=True)
    assert (found.remarks.columns, found.stored.tolist()) == (("a", "b"), ROWS)
    assert [name for name, _ in found.remarks.left_out] == left_out


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1.5,?,0\n2.5,3,1\n3.5,4,2\n", ["x0", "x1", "x2"], 3),
        ("0,1\n2.5,3\n3.5,4\n", ["0", "1"], 2),
        ("land,2019,2020\nA,3.5,4\nA,1,2\n", ["land", "2019", "2020"], 2),
        ("a,b\n,\n,x\n1,x\n2,x\n", ["a", "b"], 3),
        ("Survey,\nsex,vote\nf,red\nm,red\nf,red\n", ["sex", "vote"], 3),
        ("f,red\nm,red\nf,red\nm,red\n", ["x0", "x1"], 4),
        ("a,a\n1,2\n3,4\n", ["a", "a (2)"], 2),
        ("n,tags\n1.5,x;y\n2.5,x;y\n3.5,x;y\n", ["n", "tags"], 3),
        ("knee,age\nTotal,60\nPartial,50\nPartial,55\nTotal,70\n", ["knee", "age"], 4),
    ],
)
def test_names_are_told_from_data(tmp_path, text, names, rows):
    found = read(saved(tmp_path, text))
    assert (list(found.kinds), len(found.stored)) == (names, rows)


def test_every_format_gives_the_same_rows(tmp_path):
    frame = trips(100)
    frame.to_csv(tmp_path / "t.csv", index=False)
    expected = read(tmp_path / "t.csv")
    for name in "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip":
        frame.to_csv(tmp_path / name, index=False)
    frame.to_csv(tmp_path / "t.tsv", sep="\t")
    frame.set_axis(list(range(200, 0, -2))).to_parquet(tmp_path / "t.parquet")
    options = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter", engine_kwargs=options) as book:
        pd.DataFrame({"about": ["taxis"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="trips", index=False, startrow=2, startcol=1)
    for data in *tmp_path.iterdir(), InMemory(frame):
        dataset = Dataset.open(pack(DataSettings(dataset="files"), data)[0])
        assert {each.name: each.kind for each in dataset.space.table.columns} == expected.kinds
        np.testing.assert_array_equal(dataset.samples, expected.stored, str(data))


def test_a_long_table_is_fitted_on_a_sample_of_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_SAMPLE_ROWS", 500)
    text = "n,half\n" + "".join(f"{n / 2},{'ab'[n // 5000]}\n" for n in range(10_000))
    whole = read(saved(tmp_path, text))
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 4096)
    found = read(tmp_path / "t.csv")
    np.testing.assert_array_equal(found.stored, whole.stored)
    assert found.table.columns[1].shares == pytest.approx((0.5, 0.5), abs=0.06)
    assert found.spelled()["half"] == ["a"] * 5000 + ["b"] * 5000
    with pytest.raises(InputError, match=r"line 9002, column n: 'oops'"):
        read(saved(tmp_path, text.replace("\n4500.0,", "\noops,")))


def test_other_networks_get_plain_numbers(tmp_path):
    path = saved(tmp_path, "a,b\n1.5,-2\n3.25,4000\n")
    dataset = Dataset.open(pack(RunConfig(name="a", dataset="files"), path)[0])
    assert (dataset.space.table, dataset.samples.tolist()) == (None, ROWS[:2])
    with pytest.raises(InputError, match=r"line 3, column b: the value is missing.*tabular"):
        read(saved(tmp_path, "a,b\n1,2\n3,\n"), is_plain=True)


MANY = "".join(f"{n},{n}\n" for n in range(2, 20))


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("t.csv", "a,b\n1,<5\n" + MANY, "line 2, column b: '<5' is not a number.*columns.b=int"),
        ("t.csv", "a,b\n1,1e99\n" + MANY, "line 2, column b"),
        ("t.csv", 'a,b\n"1,234",2\n3,4\n', "line 2: 1,234 is ambiguous.*decimal_mark"),
        ("t.csv", "a;b\n1.234;2\n3;4\n", "line 2: 1.234 is ambiguous"),
        ("t.csv", "a\n01/02/2024\n03/04/2024\n", "01/02/2024 is ambiguous.*%d/%m/%Y"),
        ("t.csv", "a,b\n1,2\n\n3,4,5\n" + MANY, "line 4 has 3 fields, and most lines have 2"),
        ("t.csv", "a,b\n" + MANY + "7", "line 20 has 1 fields"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("t.csv", ("a,b\n" + MANY * 200 + "1,é\n").encode("latin-1"), "UTF-8"),
        ("t.csv", "", "no usable samples"),
        ("t.csv", "a,b\n", "no usable samples"),
        ("t.csv", "1," * 20_000 + "\n" + "2," * 20_000, "the limit is 16384"),
        ("t.csv.gz", gzip.compress(("a,b\n" + MANY * 200).encode())[:-20], "cannot read"),
        ("t.xlsx", b"PK", "cannot read"),
        ("t.parquet", b"PAR1", "cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(saved(tmp_path, content, name))


def test_settings_settle_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, 'a,day\n"1,234",01/02/2024\n3,03/04/2024\n')
    point = read(path, decimal_mark="point", columns={"day": "%d/%m/%Y"}).table.columns
    comma = read(path, decimal_mark="comma", columns={"day": "%m/%d/%Y"}).table.columns
    assert (point[0].high, comma[0].low) == (1234, 1.234)
    assert point[1].low == pd.Timestamp("2024-02-01").timestamp()
    assert comma[1].low == pd.Timestamp("2024-01-02").timestamp()
