"""The commands that use mixtures, called in this process so that torch loads once."""

import csv
import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import lipnode
from lipnode.cli.main import lipnode as command
from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.data.synthetic import RING8
from lipnode.node.gan.networks import build_generator
from lipnode.node.mixture import file
from lipnode.node.scoring.extractors import PapersClassifier
from tests.mixtures.making import random_mixture

DIGITS = Space(shape=(28, 28, 1))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    result = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def saved(mixture, path):
    path.write_bytes(file.encode(mixture))
    return path


def test_proportions_are_exact_shuffled_and_repeatable_across_blocks(device):
    mixture = random_mixture([0.5, 0.3, 0.2]).to(device)
    samples = mixture.sample(150_000, seed=1).cpu()
    sources = (samples[:, 0] / 100).round().long()
    assert sources.bincount().tolist() == [75_000, 45_000, 30_000]
    assert (sources[-2000:].bincount() / 2000).tolist() == pytest.approx([0.5, 0.3, 0.2], abs=0.04)
    assert len(samples.unique(dim=0)) > 149_000
    assert torch.equal(samples, mixture.sample(150_000, seed=1).cpu())
    assert (
        mixture.sample(1000, 1, exact=False)[:, 0] / 100
    ).round().long().bincount().tolist() != [500, 300, 200]


def test_samples_in_every_form(tmp_path):
    images = saved(
        random_mixture([0.5, 0.5], Space(shape=(8, 8, 3)), ("dcgan", "perceptron")),
        tmp_path / "images",
    )
    for out in "a.npy", "sheet.PNG", "folder", "walk.gif":
        run("sample", images, "-n", 9, "--seed", 4, "--out", out)
    array = np.load("a.npy")
    assert np.array_equal(array, lipnode.load(images).sample(9, seed=4))
    assert np.array_equal(
        [Image.open(path) for path in sorted((tmp_path / "folder").iterdir())], array
    )
    assert (Image.open("walk.gif").n_frames, Image.open("sheet.PNG").mode) == (48, "RGB")
    with pytest.raises(lipnode.InputError, match="must end in"):
        run("sample", images, "--out", "a.csv")

    table = saved(random_mixture([1.0]), tmp_path / "table")
    run("sample", table, "-n", 5, "--out", "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == ["x", "y, m"]
    np.testing.assert_allclose(
        np.array(rows, float), lipnode.load(table).sample(5, seed=0), rtol=1e-6
    )


def perceptron_at(point, latent=4):
    """A state_dict as the original Lipizzaner saves them, of a generator that sits on a point."""
    network = build_generator(
        Network(latent=latent, width=5, batch_norm=False), Space(shape=(2,), shift=(0,), scale=(1,))
    )
    network[4].weight.data *= 0.01
    network[4].bias.data = torch.tensor(point * 2**0.5).float()
    return network.state_dict()


def test_assembling_from_sources_of_every_kind(tmp_path):
    (tmp_path / "pool").mkdir()
    for number, point in enumerate([*RING8[:7], RING8[0], np.zeros(2)]):
        torch.save(perceptron_at(point, 4 + number), f"pool/generator-{number}.pkl")
    (tmp_path / "old").mkdir()
    torch.save(perceptron_at(RING8[7]), "old/generator-127.0.0.1-5000.pkl")
    (tmp_path / "old/mixture.yml").write_text("generator-127.0.0.1-5000.pkl: 1.0\n")
    common = ("--data", "ring8", "--samples", 500)
    report = json.loads(
        run(
            "assemble",
            "pool",
            "old/mixture.yml",
            "pool/generator-1.pkl",
            *common,
            "--out",
            "m.safetensors",
            "--json",
        )
    )
    assert report["pool"] == 10
    nearest = np.linalg.norm(
        lipnode.load("m.safetensors").sample(800, 0).numpy()[:, None] - RING8, axis=2
    ).argmin(1)
    assert np.bincount(nearest) / 800 == pytest.approx(1 / 8, abs=0.03)

    again = lipnode.assemble(
        "m.safetensors", "ring8", "two.safetensors", objective="tvd", max_size=2, samples=500
    )
    assert len(again.generators) == len(lipnode.load("two.safetensors").generators) == 2
    assert "proven optimal" in run(
        "assemble", "pool", *common, "--size", 2, "--objective", "tvd", "--out", "x"
    )
    front = json.loads(
        run(
            "assemble",
            "old",
            "two.safetensors",
            *common,
            "--pareto",
            "f.png",
            "--pick",
            1,
            "--out",
            "p",
            "--json",
        ).splitlines()[0]
    )
    assert front["front"][1]["generators"] == len(lipnode.load("p").generators)
    assert Image.open("f.png").width > 500

    good, poor = map(
        json.loads,
        run(
            "evaluate",
            "m.safetensors",
            "two.safetensors",
            "--data",
            "ring8",
            "--split",
            "test",
            "-n",
            800,
            "--json",
            "--plot",
            "h.png",
        ).splitlines(),
    )
    assert good["fid"] < poor["fid"]
    assert good["inception_score"] > 2 * poor["inception_score"]
    assert "generator-1.pkl" in run("evaluate", "m.safetensors", "--data", "ring8", "-n", 100)


def test_the_papers_classifier_class_weights_and_named_networks(tmp_path):
    torch.manual_seed(0)
    torch.save(PapersClassifier().state_dict(), "mnist_cnn.pkl")
    np.save("digits.npy", np.random.default_rng(0).integers(256, size=(50, 28, 28), dtype=np.uint8))
    torch.save(
        build_generator(Network(kind="dcgan", width=4, latent=7), DIGITS).state_dict(), "conv.pt"
    )
    torch.save(perceptron_at(RING8[0]), "points.pkl")
    torch.save({"code": print}, "code.pkl")
    common = ("--data", "digits.npy", "--scorer", "mnist_cnn.pkl", "--samples", 50)
    named = ("conv.pt", "--network", "dcgan,width=4,latent=7")
    report = json.loads(
        run(
            "assemble",
            *named,
            *common,
            "--objective",
            "tvd",
            "--class-weights",
            ",".join("1" * 10),
            "--out",
            "m",
            "--json",
        )
    )
    assert (report["scorer"][:7], report["value"] > 0.5) == ("papers-", True)
    run("evaluate", "m", *common[:4], "-n", 20, "--nearest", "near.png")
    assert Image.open("near.png").height > 1000
    for words, complaint in [
        (["conv.pt"], "conv.pt is not the Lipizzaner perceptron"),
        (["points.pkl"], "points.pkl makes samples of 2 values"),
        (
            [saved(random_mixture([1.0]), tmp_path / "plane.safetensors")],
            r"plane.safetensors makes samples of shape \(2,\)",
        ),
        (["code.pkl"], "not a plain state_dict"),
        ([*named, "--max-fid", 1e-9], "leaves no generator"),
        ([*named, "--objective", "fid-tvd"], "weighted sum"),
    ]:
        with pytest.raises(lipnode.InputError, match=complaint):
            run("assemble", *words, *common, "--out", "never")
    assert not (tmp_path / "never").exists()
