"""From a table to a mixture, its samples and its evaluation."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import lipnode
from lipnode.api.local_grid import LocalGrid
from lipnode.node.config.loading import load_config
from lipnode.node.data.tables import codec, writing
from lipnode.node.data.tables.expansion import Expansion
from lipnode.node.gan.tabular import TableGenerator, stages_of
from lipnode.node.mixture import file
from lipnode.node.mixture.table_evaluation import compare
from tests.mixtures.test_commands import run
from tests.tables.making import read, trips

QUICK = ["network.width=16", "training.batch_size=100", "training.learning_rate=0.01"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    for name, seed in ("real", 0), ("held-out", 1):
        frame = trips(seed=seed).rename(columns={"shared": "=shared"})
        frame.to_csv(folder / f"{name}.csv", index=False)
    config = load_config("table", [*QUICK, "samples_per_generation=20000"])
    grid = LocalGrid(folder, config, folder / "real.csv", lanes=1)
    grid.advance(1)
    (folder / "mixture").write_bytes(file.encode(grid.mixture()))
    return folder


def test_samples_keep_types_ranges_orders_and_trends(folder):
    real, made = trips(), lipnode.load(folder / "mixture").frame(4000, seed=0)
    assert "".join(kind.kind for kind in made.dtypes) == "iOMMOiffb"
    assert not set(made["trip_id"]) & set(real["trip_id"])
    assert b"Rider" not in (folder / "mixture").read_bytes()
    assert (made["start"] < made["end"]).all()
    assert made["fare"].between(real["fare"].min(), real["fare"].max()).all()
    assert made["passengers"].isna().mean() == pytest.approx(0.2, abs=0.04)
    assert (made["tip"] == 0).mean() == pytest.approx(0.7, abs=0.04)
    assert ((made["fare"] > 25) == (made["colour"] == "green")).mean() > 0.85


def test_the_command_writes_rows_that_meet_conditions_and_stay_text(folder):
    where = ["--where", "colour==1+1", "--where", "passengers=2", "--where", "passengers=3"]
    for out in "a.csv", "a.parquet":
        run("sample", folder / "mixture", "-n", 50, *where, "--out", folder / out)
    header, *rows = csv.reader((folder / "a.csv").read_text().splitlines())
    assert (header[-1], len(rows)) == ("'=shared", 50)
    assert {(row[4], row[5]) for row in rows} == {("'=1+1", "2"), ("'=1+1", "3")}
    typed = pd.read_parquet(folder / "a.parquet")
    assert set(typed["colour"]) == {"=1+1"}
    assert typed["fare"].tolist() == [float(row[6]) for row in rows]


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ({"color": "green"}, "no column color; there are colour"),
        ({"colour": "gren"}, "never gren; there are green"),
        ({"fare": 7}, "needs a category"),
        ({"rider": "Ada"}, "needs a category"),
    ],
)
def test_a_condition_that_cannot_be_met_is_refused(folder, where, complaint):
    with pytest.raises(lipnode.InputError, match=complaint):
        lipnode.load(folder / "mixture").frame(5, where=where)


@pytest.mark.parametrize(
    ("cell", "is_formula"),
    [
        *((cell, True) for cell in ("=1+1", " =A1", "@SUM(A1)", "+A1", "-1+A1", "\tx")),
        *((cell, False) for cell in ("-", "--", "-1.5", "+3", "<=50K", "a=b", "")),
    ],
)
def test_only_formulas_are_escaped(cell, is_formula):
    assert writing.as_text(cell) == "'" * is_formula + cell


def test_evaluate_reports_columns_pairs_and_closeness(folder):
    words = ["evaluate", folder / "mixture", "--data", folder / "real.csv", "-n", 2000]
    held_out = ["--held-out", folder / "held-out.csv"]
    found = json.loads(run(*words, *held_out, "--json", "--plot", folder / "plot.png"))
    assert (len(found["columns"]), len(found["pairs"])) == (9, 21)
    assert found["column_error"] < 0.05
    assert 0.4 < found["nearer_to_training"] < 0.6
    with Image.open(folder / "plot.png") as plot:
        assert plot.width > 600
    assert "colour × fare" in run(*words)


def test_evaluation_tells_copies_and_unrelated_columns_from_fresh_rows():
    found = read(trips(2400).drop(columns=["start", "end"]))
    real, held_out, fresh = np.split(codec.decode(found.table, found.stored), 3)
    shuffled = np.random.default_rng(0).permuted(fresh, axis=0)
    good, copied, unrelated = (
        compare(found.table, real, made, held_out) for made in (fresh, real, shuffled)
    )
    assert good.nearer_to_training == pytest.approx(0.5, abs=0.05)
    assert good.detection_auc == pytest.approx(0.5, abs=0.06)
    assert (copied.copies, copied.column_error, copied.pair_error) == (1, 0, 0)
    assert copied.nearer_to_training > 0.9
    assert unrelated.column_error == good.column_error
    assert unrelated.detection_auc > 0.65
    assert unrelated.pairs[0][:2] == ("colour", "fare")
    # With unrelated columns a green taxi's fare is low, or another's high, in 2 × 0.3 × 0.7.
    assert unrelated.pairs[0].error == pytest.approx(0.42, abs=0.05)


def test_the_generator_draws_rows_as_often_as_its_likelihood_says():
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(200) < 0.5, 0, rng.random(200))
    table = read(pd.DataFrame({"a": rng.choice(list("xyz"), 200), "b": amounts})).table
    torch.manual_seed(0)
    generator, expansion = TableGenerator(table, 8, 8).requires_grad_(False), Expansion(table)
    for weight in generator.parameters():
        weight.normal_(std=0.5)
    drawn = generator(torch.randn(100_000, 8))
    scores, step = torch.linspace(-12, 12, 2401), 0.01
    for flags in torch.eye(3):
        is_own = (drawn[:, :3] == flags).all(1)
        at_zero = torch.cat([flags, torch.tensor([1.0, 0, 0])])[None]
        chance = generator.log_likelihood(at_zero).exp().item()
        assert (is_own & (drawn[:, 3] == 1)).float().mean() == pytest.approx(chance, abs=0.006)
        on_curve = torch.cat([flags, torch.tensor([0.0, 1, 0])]).repeat(len(scores), 1)
        on_curve[:, -1] = scores
        density = generator.log_likelihood(on_curve).exp() / (2 * np.pi) ** 0.5
        below = is_own & (drawn[:, 4] == 1) & (expansion.split(drawn)[1][:, 0] < 0.5)
        expected = density[scores < 0.5].sum().item() * step
        assert below.float().mean() == pytest.approx(expected, abs=0.006)


def test_a_wide_table_trains_in_stages_and_alike_in_a_stack(tmp_path, device):
    stages = stages_of(100)
    assert sorted(column for stage in stages for column in stage) == list(range(100))
    assert not any(column + 1 in stage for stage in stages for column in stage)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 36)).round(2)).add_prefix("c")
    frame[["c3", "c20", "c30"]] = rng.choice(list("xyz"), (60, 3))
    frame.to_csv(tmp_path / "t.csv", index=False)
    settings = [*QUICK, "samples_per_generation=200", "score_samples=100", "grid=1x2"]
    weights = []
    for stacked in True, False:
        config = load_config("table", settings)
        grid = LocalGrid(tmp_path / str(stacked), config, tmp_path / "t.csv", device, stacked)
        weights.append(grid.step()[0].cell.pair.generator.weights)
    assert ((weights[0] - weights[1]).abs() < 1e-3).float().mean() > 0.99
    assert set(grid.mixture().frame(200, seed=0)["c20"]) == set("xyz")


def test_arrays_keep_the_perceptron(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(50, 3)))
    plan = LocalGrid(tmp_path, load_config("table"), tmp_path / "a.npy").resources.plan
    assert (plan.config.network.kind, plan.space.table) == ("perceptron", None)
