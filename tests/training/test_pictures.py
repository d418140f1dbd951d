"""The recipe for real pictures: its encoder, its densities, its networks and its fallback."""

import huggingface_hub
import numpy as np
import pytest
import torch
from skimage import data as photographs
from sklearn.datasets import load_digits

from lipnode.api.local_grid import LocalGrid
from lipnode.node.config.loading import load_config
from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset, Scaling
from lipnode.node.errors import InputError
from lipnode.node.gan import backbone
from lipnode.node.gan.augmentation import jitter, reoriented
from lipnode.node.gan.encoder import Encoder, EncoderSpec, feature_shapes
from lipnode.node.gan.networks import build_discriminator, build_generator
from lipnode.node.gan.stack import Layout
from lipnode.node.gan.trainer import Trainer, TrainingInput
from lipnode.node.mixture import file
from lipnode.node.scoring.codes import Codes, fit_density, is_chiral

SMALL = ["network.width=4", "training.batch_size=8", "score_samples=16", "mixture.snapshots=0"]


def patches(count, height, width):
    """Patches of two photographs, and which each is from."""
    rng, sources = np.random.default_rng(0), [photographs.astronaut(), photographs.coffee()]
    labels = np.arange(count) % 2
    corners = rng.integers(300, size=(count, 2))
    cut = [
        sources[label][top : top + height, left : left + width]
        for label, (top, left) in zip(labels, corners, strict=True)
    ]
    return np.stack(cut), labels


def grid_for(folder, *settings, size=(32, 32), device="cpu"):
    x, y = patches(48, *size)
    np.savez(folder / "patches.npz", x=x, y=y)
    config = load_config("images", [*SMALL, *settings])
    return LocalGrid(folder, config, folder / "patches.npz", device, lanes=1)


@pytest.fixture
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("no route")

    local = backbone.pretrained_file()
    monkeypatch.delenv(backbone.LOCAL_FILE_VARIABLE, raising=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    return local


def test_a_generator_learns_to_draw_what_its_code_says(tmp_path, device):
    grid = grid_for(
        tmp_path,
        "samples_per_generation=160",
        "image_size=40x24",
        "network.code=64",
        "training.augment=false",
        size=(24, 40),
        device=device,
    )
    config = grid.resources.config
    assert (config.network.kind, config.scorer, config.grid.size) == ("projected", "backbone", 1)
    grid.advance(2)
    (tmp_path / "mixture.safetensors").write_bytes(file.encode(grid.mixture()))
    mixture = file.load(tmp_path)
    real = grid.coevolution.trainer.feed.batch(torch.arange(48)[None])
    samples, conditions = real.samples[0].float().cpu(), real.conditions[0].float().cpu()
    drawn = mixture.generators[0](torch.cat([torch.randn(48, 64), conditions], 1))
    assert (drawn - samples).abs().mean() < 0.7 * (drawn.roll(2, 0) - samples).abs().mean()
    assert mixture.only(["1"]).sample(3, 0).shape == (3, 24, 40, 3)
    # The file holds no picture's code.
    assert torch.cdist(mixture.densities[0].means, conditions[:, :64]).min() > 1


def test_a_small_set_is_augmented_and_its_codes_describe_the_pictures_as_they_are(tmp_path, device):
    grid = grid_for(tmp_path, "samples_per_generation=16", "training.symmetry=none", device=device)
    feed, rows = grid.coevolution.trainer.feed, torch.arange(16)[None]
    first, second = feed.batch(rows), feed.batch(rows)
    assert (first.samples - second.samples).abs().mean() > 0.3
    nearest = torch.cdist(first.conditions[0].float(), second.conditions[0].float()).argmin(1)
    assert (nearest.cpu() == rows[0]).float().mean() > 0.8
    assert not grid.step()[0].diverged


@pytest.mark.gpu
def test_a_captured_step_trains_like_the_plain_one(tmp_path):
    grid = grid_for(tmp_path, "samples_per_generation=320", "training.augment=false", device="cuda")
    resources, pair = grid.resources, grid.cells[0].pair
    given = TrainingInput(pair, resources.share(0).read(0, 320), seed=0)
    moved = []
    for capture in (True, False):
        (trained,) = Trainer(resources.recipe, resources.dataset, 1, capture).train([given])
        moved.append(trained.pair.generator.weights - pair.generator.weights)
    assert torch.cosine_similarity(*moved, dim=0) > 0.5


def test_without_the_backbone_a_run_says_so_and_trains_on_pixels(tmp_path, offline, caplog):
    grid = grid_for(tmp_path, "samples_per_generation=16")
    (outcome,) = grid.step()
    assert (grid.resources.config.network.backbone, outcome.diverged) == (False, False)
    assert "pixels alone" in caplog.text
    with pytest.raises(InputError, match=backbone.LOCAL_FILE_VARIABLE):
        grid_for(tmp_path, "network.backbone=true")


def test_a_local_file_stands_in_for_the_download(tmp_path, offline, monkeypatch):
    monkeypatch.setenv(backbone.LOCAL_FILE_VARIABLE, str(offline))
    spec = EncoderSpec(space=Space(shape=(64, 64, 3)), code=4, backbone=True)
    trunk, images = backbone.build_trunk(), torch.rand(2, 3, 64, 64) * 2 - 1
    backbone.load_pretrained(trunk)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = trunk(((images + 1) / 2 - mean) / deviation)
    found = Encoder(spec, pretrained=True).maps(images)[-1]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    monkeypatch.setenv(backbone.LOCAL_FILE_VARIABLE, __file__)
    with pytest.raises(InputError, match="is not the model"):
        Encoder(spec, pretrained=True)


@pytest.mark.parametrize(
    "shape", [(8, 8, 3), (32, 32, 1), (48, 64, 4), (20, 100, 2), (96, 96, 16), (288, 512, 3)]
)
def test_the_networks_fit_any_size_and_any_channels(shape):
    space = Space(shape=shape, opacity=shape[-1] == 4)
    network = Network(kind="projected", width=4, latent=3, code=5, backbone=True)
    with torch.device("meta"):
        samples = build_generator(network, space)(torch.zeros(2, 8))
        maps = Encoder(EncoderSpec(space=space, code=5, backbone=True)).maps(samples)
        scores = build_discriminator(network, space)(samples, 2, torch.zeros(2, 5), *maps)
    assert samples.shape == (2, *space.network_shape)
    assert [tuple(each.shape[1:]) for each in maps] == feature_shapes(space)
    assert len(scores) == 2


def test_a_larger_generator_starts_from_what_a_smaller_one_drew():
    network = Network(kind="projected", width=4, latent=3, code=5)
    small = build_generator(network, Space(shape=(32, 32, 3)))
    for colouring in small.colours:
        torch.nn.init.normal_(colouring.weight, std=0.2)
    layout = Layout(lambda: build_generator(network, Space(shape=(64, 64, 3))))
    row = layout.fresh(0, torch.device("cpu"))
    layout.inherit(row, small.state_dict())
    inputs = torch.randn(16, 8)
    shrunk = torch.nn.functional.avg_pool2d(layout.materialised(row)(inputs), 2)
    assert torch.cosine_similarity(shrunk.flatten(), small(inputs).flatten(), dim=0) > 0.8


def test_a_density_has_its_classes_shares_means_and_covariances():
    rng = torch.Generator().manual_seed(0)
    labels = (torch.arange(2002) >= 1500).long() + (torch.arange(2002) >= 2000)
    codes = torch.randn(2002, 3, generator=rng) @ torch.randn(3, 3, generator=rng)
    codes += 5 * labels[:, None]
    rows = torch.arange(2002)
    density = fit_density(Codes(rows, codes), rows, labels, 3, first_cluster=0)
    assert density.labels.bincount(density.shares) == pytest.approx(labels.bincount() / 2002)
    for label in range(2):
        drawn, real = density.draw(20_000, rng, label)[:, :3], codes[labels == label]
        torch.testing.assert_close(drawn.mean(0), real.mean(0), atol=0.1, rtol=0)
        torch.testing.assert_close(drawn.T.cov(), real.T.cov(), atol=0.2, rtol=0.1)
    # A class of two would give its pictures' codes away.
    assert torch.cdist(density.means, codes[-2:]).min() > 3


def test_digits_are_not_mirrored_and_patches_of_photographs_are():
    def dataset(images):
        space = Space(shape=images.shape[1:])
        return Dataset(space, torch.tensor(images), None, Scaling(space, torch.device("cpu")))

    assert is_chiral(dataset((load_digits().images[..., None] * 15).astype(np.uint8)))
    assert not is_chiral(dataset(patches(400, 32, 32)[0]))


@pytest.mark.parametrize(
    ("symmetry", "width", "poses"), [("none", 4, 1), ("mirror", 4, 2), ("any", 4, 8), ("any", 6, 4)]
)
def test_each_symmetry_gives_its_own_number_of_poses(symmetry, width, poses):
    torch.manual_seed(0)
    images = torch.rand(3, 4, width).expand(2, 100, -1, -1, -1)
    assert len(reoriented(images, symmetry).flatten(0, 1).unique(dim=0)) == poses


def test_a_jitter_is_a_shift_of_the_reflected_picture():
    torch.manual_seed(0)
    image = torch.rand(3, 48, 64)
    padded = torch.nn.functional.pad(image, (2, 2, 2, 2), "reflect")
    shifts = padded.unfold(1, 48, 1).unfold(2, 64, 1).flatten(1, 2).movedim(0, 1)
    matches = (jitter(image.expand(200, -1, -1, -1))[:, None] == shifts).flatten(2).all(2)
    assert (matches.any(1).all(), matches.any(0).all()) == (True, True)
