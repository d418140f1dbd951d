"""Choosing classes and clusters, and moving through a mixture's inputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import lipnode
from lipnode.node.config.space import Space
from tests.library.making import CLASSES, brightness_class, classed_mixture
from tests.mixtures.making import random_mixture
from tests.mixtures.test_commands import run, saved


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(classed_mixture(), tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    ("choice", "counts"),
    [
        ([], [42, 15, 3]),
        (["--balanced"], [20, 20, 20]),
        (["--class", "../light"], [0, 0, 60]),
        (["--class", "../light", "--class", "grey"], [0, 50, 10]),
        (["--class", "../light", "--class", "grey", "--balanced"], [0, 30, 30]),
        (["--from-cluster", 1, "--from-cluster", 3], [30, 30, 0]),
    ],
)
def test_an_archive_has_the_classes_asked_for_and_their_labels(choice, counts):
    run("sample", "m.safetensors", "-n", 60, "--out", "more.npz", *choice)
    with np.load("more.npz") as archive:
        assert archive["classes"].tolist() == list(CLASSES)
        assert np.bincount(archive["y"], minlength=3).tolist() == counts
        assert brightness_class(archive["x"]).tolist() == archive["y"].tolist()


def test_a_folder_loads_as_a_dataset_and_is_topped_up_class_by_class(tmp_path):
    Path("more/grey").mkdir(parents=True)
    Image.new("L", (8, 8), 128).save("more/grey/mine.png")
    run("sample", "m.safetensors", "-n", 2, "--out", "more")
    assert ImageFolder("more").classes == ["dark", "grey"]
    run("sample", "m.safetensors", "-n", 6, "--out", "more", "--balanced")
    run("sample", "m.safetensors", "-n", 5, "--out", "more", "--class", "../light")
    dataset = ImageFolder("more", np.array)
    assert dataset.classes == ["%2E.%2Flight", "dark", "grey"]
    found = [(label, int(brightness_class(picture[None]))) for picture, label in dataset]
    assert found == [(0, 2)] * 5 + [(1, 0)] * 2 + [(2, 1)] * 3
    assert not (tmp_path / "light").exists()


def test_classes_and_clusters_can_be_seen_and_a_wrong_one_is_named(tmp_path):
    assert run("classes", "m.safetensors", "--out", "c.png").split()[2:4] == ["dark", "70.0%"]
    assert Image.open("c.png").height > 3 * 64
    within = run("classes", "m.safetensors", "--clusters", "--class", "dark").split()
    assert within == ["cluster", "share", "0", "64.3%", "1", "35.7%"]
    plain = saved(random_mixture([0.75, 0.25]), tmp_path / "plain")
    assert run("classes", plain, "--out", "c.png").split()[2:] == ["0", "75.0%", "1", "25.0%"]
    run("sample", plain, "--from-cluster", 1, "--out", "far.npz")
    with np.load("far.npz") as archive:
        assert (archive.files, archive["x"][:, 0].min() > 90) == (["x"], True)
    for words, complaint in [
        (["m.safetensors", "--class", "gray"], "no class 'gray'; there are .*grey"),
        (["m.safetensors", "--from-cluster", 9], "no cluster 9"),
        (["m.safetensors", "--truncation", "nan"], "truncation cannot be"),
        ([plain, "--class", 1], "not told any classes"),
    ]:
        with pytest.raises(lipnode.InputError, match=complaint):
            run("sample", *words, "--out", "never.npy")


def test_truncation_narrows_the_samples():
    spreads = []
    for truncation in 0, 0.5, 1:
        choice = ("--from-cluster", 0, "--truncation", truncation)
        run("sample", "m.safetensors", *choice, "--out", "x.npy")
        spreads.append(np.load("x.npy").std(0).mean())
    assert 0 == spreads[0] < spreads[1] < spreads[2]


def test_evaluate_reports_each_class_by_name():
    samples, labels = classed_mixture().only(balanced=True).labelled_sample(90, seed=1)
    # The data calls the two brighter classes by each other's names.
    names = np.array(["dark", "../light", "grey"])[labels.numpy()]
    found = lipnode.evaluate(classed_mixture(), samples, names, scorer="random", n=60)
    by_name = {each.name: each[1:] for each in found.classes}
    assert by_name["dark"] == pytest.approx((1 / 3, 0.7, 1, 1))
    assert by_name["grey"] == pytest.approx((1 / 3, 0.05, 0, 1))

    lipnode.write_samples(classed_mixture(), 40, "real")
    judged = ("m.safetensors", "--data", "real", "--scorer", "random", "-n", 40)
    row = json.loads(run("evaluate", *judged, "--json", "--plot", "shares.png"))
    assert [each["data_share"] for each in row["classes"]] == [0.05, 0.7, 0.25]
    assert "dark 70.0% 70.0% 100% 100%" in " ".join(run("evaluate", *judged).split())


def test_assemble_says_when_the_pool_cannot_reach_the_balance(tmp_path, caplog):
    pool = saved(random_mixture([1.0]), tmp_path / "one.safetensors")
    classes = len(lipnode.evaluate(pool, "ring8", n=10).histogram)
    asked = {"objective": "tvd", "samples": 200}
    lipnode.assemble(pool, "ring8", **asked)
    assert "balance" not in caplog.text
    lipnode.assemble(pool, "ring8", class_weights=[1] * classes, **asked)
    assert "the pool cannot reach the balance asked for" in caplog.text


def test_gradients_reach_the_latents_and_the_conditions():
    mixture = classed_mixture()
    inputs = mixture.inputs(20, seed=0)
    assert brightness_class(mixture.decode(mixture.generate(inputs))).equal(inputs.labels)

    def brightness(latents, conditions):
        return mixture.generate(inputs._replace(latents=latents, conditions=conditions)).sum()

    values = [inputs.latents.requires_grad_(), inputs.conditions.requires_grad_()]
    gradients = torch.autograd.grad(brightness(*values), values)
    stepped = [value + 1e-4 * gradient for value, gradient in zip(values, gradients, strict=True)]
    expected = 1e-4 * sum(gradient.square().sum() for gradient in gradients)
    gain = brightness(*stepped) - brightness(*values)
    assert gain.item() == pytest.approx(expected.item(), rel=0.05)


def test_variations_and_walks_start_from_the_pictures_given():
    mixture = random_mixture([1.0], Space(shape=(8, 8, 3)))
    mixture.generators[0][-3].weight.data *= 10
    first, last = mixture.sample(2, seed=5)
    Image.fromarray(first.numpy()).resize((16, 16), Image.Resampling.NEAREST).save("first.png")

    def distance(samples, picture):
        return (samples.float() - picture.float()).abs().mean((1, 2, 3))

    unrelated = distance(mixture.sample(100, seed=0), first).mean()
    near, far = (lipnode.variations(mixture, first, 30, strength=s) for s in (0, 0.8))
    assert distance(near, first).mean() < unrelated / 3
    assert distance(near, first).mean() < distance(far, first).mean() / 2
    steps = lipnode.walk(mixture, first.numpy(), Image.fromarray(last.numpy()), 5)
    assert (distance(steps, first).argmin(), distance(steps, last).argmin()) == (0, 4)
    likeness = mixture.decode(mixture.generate(lipnode.invert(mixture, "first.png")))
    assert distance(likeness, first) < unrelated / 2
