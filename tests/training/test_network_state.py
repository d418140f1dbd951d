"""A plugin's buffers, frozen layers, tied weights and conditions, from training to the export."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import lipnode
from lipnode.api.local_grid import LocalGrid
from lipnode.node.cell.fitness import InferenceStack
from lipnode.node.config.loading import load_config
from lipnode.node.errors import InputError
from lipnode.node.gan import networks
from lipnode.node.gan.stack import Layout, Stack
from lipnode.node.mixture import file

SPECTRAL_NORMS = [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm]


def critic(network, shape):
    return nn.Sequential(SPECTRAL_NORMS[0](nn.Linear(*shape, 8)), nn.ReLU(), nn.Linear(8, 1))


def pretrained():
    with torch.random.fork_rng():
        torch.manual_seed(7)
        part = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        part(5 + torch.randn(50, 8))
    return part.requires_grad_(False)


def generator_with(spectral_norm):
    def build(network, shape):
        tied, again = nn.Linear(8, 8), nn.Linear(8, 8)
        again.weight = tied.weight
        first = nn.Linear(network.latent, 8)
        first.weight.data *= 1000
        layers = [spectral_norm(first), pretrained(), tied, nn.BatchNorm1d(8), nn.Tanh(), again]
        return nn.Sequential(*layers, nn.Linear(8, *shape))

    return build


@pytest.fixture
def grid_of(tmp_path, monkeypatch):
    labels = np.arange(400) % 2
    points = np.random.default_rng(0).normal(size=(400, 2)) * 0.1 + labels[:, None]
    np.savez(tmp_path / "points.npz", x=points, y=labels)

    def build(architecture, *settings):
        monkeypatch.setitem(networks.NETWORKS, "own", architecture)
        monkeypatch.setattr("lipnode.node.config.plugins.check", lambda *_: None)
        fixed = ["network.kind=own", "dataset=files", "grid=1x2", "samples_per_generation=5000"]
        return LocalGrid(
            tmp_path, load_config("ring8", [*fixed, *settings]), tmp_path / "points.npz"
        )

    return build


@pytest.mark.parametrize("spectral_norm", SPECTRAL_NORMS, ids=["parametrized", "hooked"])
def test_a_plugins_state_survives_training_exchange_checkpoints_and_export(grid_of, spectral_norm):
    grid = grid_of(lipnode.Architecture(generator_with(spectral_norm), critic))
    first = grid.cells[0].pair.generator.weights
    grid.advance(2)
    checkpoint = grid.serializer.checkpoint(grid.cells[0], ())
    restored = grid.serializer.restore(checkpoint)
    torch.testing.assert_close(restored.pair, grid.cells[0].pair, rtol=0, atol=0)
    centre = grid.serializer.read_centre(grid.serializer.publish(restored.centre), 0)
    assert torch.equal(centre.generator.weights, restored.pair.generator.weights)

    (exported,) = file.load(grid.blobs.path(checkpoint.snapshots[-1].generator)).generators
    latents, recipe = torch.randn(4000, 8), grid.resources.recipe
    scored = InferenceStack(recipe, 1).draw([restored.pair.average], latents[None])[0]
    assert (exported(latents) - scored).norm() < 0.1 * scored.norm()
    torch.testing.assert_close(exported[1].state_dict(), pretrained().state_dict(), rtol=0, atol=0)
    assert torch.equal(exported[2].weight, exported[5].weight)
    assert not torch.equal(exported[2].weight, recipe.generator.views(first)["2.weight"])


@pytest.mark.parametrize("cells", [1, 3])
def test_a_stack_has_the_values_and_gradients_of_networks_with_tied_weights(cells):
    def build():
        first, second = nn.Linear(4, 4), nn.Linear(4, 4)
        second.weight = first.weight
        return nn.Sequential(first, nn.Tanh(), second)

    layout, network, inputs = Layout(build), build(), torch.randn(5, 4)
    rows = layout.row_of(copy.deepcopy(network), torch.device("cpu")).repeat(cells, 1)
    stack = Stack(layout, rows, learns=True)
    found = torch.autograd.grad(stack(inputs.expand(cells, 5, 4))[0].sum(), stack.parameters)
    expected = torch.autograd.grad(network(inputs).sum(), network.parameters())
    torch.testing.assert_close([each[0] if cells > 1 else each for each in found], list(expected))


def test_a_conditional_plugin_learns_each_class(grid_of):
    class Told(nn.Sequential):
        def forward(self, inputs, conditions):
            return super().forward(torch.cat([inputs, conditions], 1))

    def generator(network, shape, condition):
        return Told(nn.Linear(network.latent + condition, 32), nn.ReLU(), nn.Linear(32, *shape))

    def discriminator(network, shape, condition):
        return Told(nn.Linear(shape[0] + condition, 32), nn.ReLU(), nn.Linear(32, 1))

    grid = grid_of(lipnode.Architecture(generator, discriminator, conditional=True))
    grid.advance(15)
    points, labels = grid.mixture().labelled_sample(400, seed=0)
    assert ((points.mean(1) > 0.5) == labels).float().mean() > 0.9


def test_a_counter_that_training_changes_is_refused(grid_of):
    class Counting(nn.Linear):
        def __init__(self, network, shape):
            super().__init__(network.latent, *shape)
            self.register_buffer("calls", torch.tensor(0))

        def forward(self, latents):
            self.calls += 1
            return super().forward(latents)

    with pytest.raises(InputError, match="buffer calls"):
        grid_of(lipnode.Architecture(Counting, critic))
