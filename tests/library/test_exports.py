"""Exported files run without lipnode, at any batch size, and give what the mixture gives."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import ndtr

import lipnode
from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.data.tables import codec
from lipnode.node.gan.networks import build_generator
from lipnode.node.mixture.manifest import Manifest, Member
from lipnode.node.mixture.model import Inputs, Mixture
from lipnode.node.mixture.table_program import TableDecoder
from tests.library.making import CLASSES, brightness_class, classed_mixture
from tests.mixtures.making import random_mixture
from tests.mixtures.test_commands import run, saved
from tests.tables.making import read, trips

WITHOUT_LIPNODE = """
import runpy, sys, torch
sys.modules["lipnode"] = None
program = torch.export.load("m.pt2").module()
torch.save([program(*inputs) for inputs in torch.load("inputs.pt")], "outputs.pt")
sys.argv = ["sample.py", "500", "folder.pt", "3"]
runpy.run_path("folder/sample.py", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(rows, columns, seed=0):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))


def own_samples(mixture, noise, components):
    """The mixture's samples where each row's (member, component) is given."""
    latents, conditions = torch.zeros(len(noise), 64), torch.zeros(len(noise), 64)
    for row, (index, component) in enumerate(components):
        member, density = mixture.manifest.members[index], mixture.densities[index]
        scaled, latent = member.truncation * noise[row, 1:], member.network.latent
        latents[row, :latent] = scaled[:latent]
        if density:
            code = scaled[None, latent : latent + (member.network.code or 0)]
            condition = density(torch.tensor([component]), code)[0]
            conditions[row, : len(condition)] = condition
    members = torch.tensor([index for index, _ in components])
    return mixture.decode(mixture.generate(Inputs(members, latents, conditions, members)))


def own_classed(noise, labels):
    """In order of class, the four components have 45, 25, 25 and 5 in a hundred of the samples."""
    uniform = ndtr(noise[:, 0].numpy())
    of_class = np.choose(labels.clamp(min=0).numpy(), [uniform > 45 / 70, 2, 3])
    chosen = np.where(labels.numpy() < 0, np.searchsorted([0.45, 0.7, 0.95], uniform), of_class)
    components = np.array([(0, 0), (0, 1), (1, 0), (0, 2)])[chosen].tolist()
    return own_samples(classed_mixture(), noise, components), np.array([0, 0, 1, 2])[chosen]


def assert_same_pictures(theirs, ours):
    """Another runtime may round a pixel the other way."""
    assert np.asarray(theirs).dtype == np.uint8
    np.testing.assert_allclose(np.asarray(theirs, int), np.asarray(ours, int), atol=1)


def test_a_mixture_with_classes_runs_under_onnxruntime_and_under_torch_alone(tmp_path):
    path = saved(classed_mixture(), tmp_path / "m")
    for out in "m.onnx", "m.pt2", "folder":
        run("export", path, "--out", out)
    session = onnxruntime.InferenceSession("m.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["lipnode.json"])
    assert (about["noise"], about["classes"]) == (6, list(CLASSES))
    inputs = [(noise(rows, 6), torch.arange(rows) % 4 - 1) for rows in (1, 2, 300)]
    torch.save(inputs, "inputs.pt")
    subprocess.run([sys.executable, "-c", WITHOUT_LIPNODE], check=True)

    for (values, labels), from_torch in zip(inputs, torch.load("outputs.pt"), strict=True):
        from_onnx = session.run(None, {"noise": values.numpy(), "labels": labels.numpy()})
        expected, classes = own_classed(values, labels)
        for samples, drawn in from_torch, from_onnx:
            assert_same_pictures(samples, expected)
            assert drawn.tolist() == classes.tolist() == brightness_class(samples).tolist()
    expected, _ = own_classed(noise(500, 6, seed=3), torch.full((500,), -1))
    assert_same_pictures(torch.load("folder.pt"), expected)

    (tmp_path / "folder/sample.py").write_text("# mine")
    with pytest.raises(lipnode.InputError, match="--overwrite"):
        run("export", path, "--out", "folder")


def test_convolutional_generators_without_classes_take_noise_alone():
    mixture = random_mixture([0.7, 0.3], Space(shape=(8, 8, 3)), ("projected", "dcgan"))
    for parameter in mixture.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))  # Some layers start at zero.
    session = onnxruntime.InferenceSession(lipnode.export(mixture, "m.onnx"))
    values = noise(50, 5)
    components = [(int(ndtr(first) > 0.7), 0) for first in values[:, 0].tolist()]
    (samples,) = session.run(None, {"noise": values.numpy()})
    assert_same_pictures(samples, own_samples(mixture, values, components))


def test_a_table_comes_out_in_its_own_units():
    space = read(trips(200)[["passengers", "tip"]]).remarks.space
    network = Network(kind="tabular", width=4, latent=16)
    torch.manual_seed(0)
    manifest = Manifest(space=space, members=[Member(network=network)])
    mixture = Mixture(manifest, [build_generator(network, space)])
    session = onnxruntime.InferenceSession(lipnode.export(mixture, "m.onnx"))
    values = noise(400, 17)
    (rows,) = session.run(None, {"noise": values.numpy()})
    ours = own_samples(mixture, values, [(0, 0)] * 400).numpy()
    # The generator scrambles its 32-bit noise, so runtimes differ in a rank's fifth digit.
    assert np.isclose(rows, ours, rtol=1e-12, equal_nan=True).mean() > 0.995
    assert np.isnan(rows[:, 0]).any()


def test_the_traceable_decoder_is_the_codec():
    table = read(trips()).table
    assert table.orders or any(column.follows is not None for column in table.columns)
    stored = codec.typical_rows(table, 2000)
    decoded = TableDecoder(table)(torch.from_numpy(stored))
    np.testing.assert_allclose(decoded, codec.decode(table, stored), rtol=1e-14)
