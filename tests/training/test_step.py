"""Every fast way of running the step, against ordinary modules and torch's own Adam."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from lipnode.node.config.loading import load_config
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset, Scaling
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.architecture import Facts
from lipnode.node.gan.losses import LOSSES, WGAN_CLIP
from lipnode.node.gan.products import use_fastest
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.trainer import Pair, Trainer, TrainingInput
from lipnode.node.resolver import resolve_config

BATCH, STEPS = 16, 4
SPACE = Space(shape=(8, 8, 3))
SMALL = [
    "network.width=8",
    "network.latent=4",
    f"training.batch_size={BATCH}",
    f"samples_per_generation={BATCH * STEPS}",
]


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def prepare(device, *overrides, precision="fp32"):
    small = [
        each
        for each in SMALL
        if not any(other.startswith(each.split("=")[0]) for other in overrides)
    ]
    config = load_config("mnist", [*small, f"training.precision={precision}", *overrides])
    samples = torch.randint(
        256,
        (BATCH * STEPS, *SPACE.shape),
        dtype=torch.uint8,
        generator=torch.Generator().manual_seed(0),
    )
    space = SPACE.model_copy(update={"classes": ("a", "b", "c")})
    if not config.network.conditional:
        space = SPACE
    config = resolve_config(config, Facts(space, samples=10**9))
    dataset = Dataset(space, samples, torch.arange(len(samples)) % 3, Scaling(space, device))
    return Recipe.of(config, space, device), dataset.serving(device)


def training_input(recipe, seed, rate=1e-3, loss=0):
    layouts = (recipe.generator, recipe.discriminator)
    sides = [NetworkState.starting(layout.fresh(seed, recipe.device), rate) for layout in layouts]
    rivals = [
        [layout.fresh(seed + 10 + n, recipe.device) for n in range(1 + seed)] for layout in layouts
    ]
    rows = torch.arange(BATCH * STEPS, device=recipe.device).roll(seed)
    origin = torch.full(SPACE.network_shape, seed / 4, device=recipe.device)
    return TrainingInput(Pair(*sides, sides[0].weights), rows, seed, loss, *rivals, origin)


def movement(before, after):
    return torch.cat(
        [new.weights - old.weights for old, new in zip(before[:2], after[:2], strict=True)]
    )


def assert_moved_alike(moved, expected, tolerance=0.02):
    assert expected.norm() > 0
    assert (moved - expected).norm() / expected.norm() < tolerance


@pytest.mark.parametrize("kind", ["perceptron", "dcgan"])
@pytest.mark.parametrize("every", [1, 2])
def test_the_step_is_an_ordinary_gan_step(device, kind, every):
    recipe, dataset = prepare(
        device,
        f"network.kind={kind}",
        f"training.discriminator_every={every}",
        "training.weight_decay=1",
        "training.betas=[0.5, 0.9]",
    )
    origin = torch.linspace(-1, 1, SPACE.size, device=device).view(SPACE.network_shape) * (
        kind == "perceptron"
    )
    given = training_input(recipe, 0)._replace(origin=origin)
    (trained,) = Trainer(recipe, dataset, 1).train([given])

    layouts = (recipe.generator, recipe.discriminator)
    networks = [
        copy.deepcopy(layout.materialised(side.weights))
        for layout, side in zip(layouts, given.pair, strict=False)
    ]
    generator, discriminator = networks
    optimisers = [
        torch.optim.AdamW(network.parameters(), 1e-3, (0.5, 0.9), weight_decay=decay)
        for network, decay in zip(networks, (0, 1), strict=True)
    ]
    latents = torch.randn(
        STEPS, BATCH, 4, generator=torch.Generator(device).manual_seed(0), device=device
    )
    ones = torch.ones(BATCH, device=device)
    for step, rows in enumerate(given.rows.split(BATCH)):
        if step % every == 0:
            optimisers[1].zero_grad()
            real, fake = dataset.batch(rows) - origin, generator(latents[step]).detach() - origin
            (bce(discriminator(real), ones) + bce(discriminator(fake), 0 * ones)).backward()
            optimisers[1].step()
        optimisers[0].zero_grad()
        bce(discriminator(generator(latents[step]) - origin), ones).backward()
        optimisers[0].step()
    rows = [
        layout.row(dict(network.named_parameters()), device)
        for layout, network in zip(layouts, networks, strict=True)
    ]
    assert_moved_alike(
        movement(given.pair, trained.pair),
        movement(given.pair, [NetworkState.starting(row, 0) for row in rows]),
    )
    assert (trained.pair.generator.steps, trained.pair.discriminator.steps) == (
        STEPS,
        STEPS // every,
    )


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["network.kind=dcgan", "training.augment=true"],
        ["network.kind=residual", "network.conditional=true"],
        ["training.opponent=random", "network.conditional=true"],
        ["training.loss=[minimax, wgan, relativistic]"],
        ["training.loss=[began, began, began]"],
    ],
    ids=str,
)
def test_a_stack_trains_each_cell_as_it_would_train_alone(device, overrides):
    recipe, dataset = prepare(device, *overrides)
    if recipe.augmentation:  # A stack draws other random numbers, so it gets a fixed change.
        recipe = dataclasses.replace(recipe, augmentation=lambda x: x.roll(1, -1) * 0.5)
    inputs = [
        training_input(recipe, seed, 1e-3 * (1 + seed), seed % len(recipe.training.loss))
        for seed in range(3)
    ]
    stack, single = Trainer(recipe, dataset, 3), Trainer(recipe, dataset, 1, capture=False)
    stack.train(inputs[::-1])  # Nothing may linger from the cells that had the rows before.
    for given, together in zip(inputs, stack.train(inputs), strict=True):
        (alone,) = single.train([given])
        assert_moved_alike(movement(given.pair, together.pair), movement(given.pair, alone.pair))
        assert_moved_alike(
            together.pair.average - given.pair.average, alone.pair.average - given.pair.average
        )
        assert together.generator_loss == pytest.approx(alone.generator_loss, rel=1e-3, abs=1e-5)


def test_onednn_layers_have_the_values_and_the_first_and_second_gradients_of_torchs_own(
    monkeypatch,
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    plain = nn.Sequential(
        nn.Linear(192, 256), nn.Tanh(), nn.Linear(256, 200, bias=False), nn.Tanh()
    )
    fast, inputs, results = copy.deepcopy(plain), torch.randn(17, 192, requires_grad=True), []
    use_fastest(fast, inputs)
    assert nn.Linear not in map(type, fast)
    for network in (plain, fast):
        outputs = network(inputs)
        (slope,) = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        penalised = outputs.mean() + slope.square().mean()
        results.append([outputs, slope, *torch.autograd.grad(penalised, network.parameters())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", ["perceptron", "dcgan"])
def test_bf16_follows_fp32(device, kind):
    moved = []
    for precision in ("bf16", "fp32"):
        recipe, dataset = prepare(device, f"network.kind={kind}", precision=precision)
        given = training_input(recipe, 0)
        moved.append(movement(given.pair, Trainer(recipe, dataset, 1).train([given])[0].pair))
    assert torch.cosine_similarity(*moved, dim=0) > 0.9


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_takes_bounded_steps_in_a_stack(device, loss):
    recipe, dataset = prepare(
        device, f"training.loss={loss}", "network.kind=dcgan", precision="auto"
    )
    inputs = [training_input(recipe, seed) for seed in range(2)]
    for given, trained in zip(inputs, Trainer(recipe, dataset, 2).train(inputs), strict=True):
        assert (
            0 < (trained.pair.generator.weights - given.pair.generator.weights).abs().max() < 0.01
        )
        assert (trained.pair.discriminator.weights.abs().max() <= WGAN_CLIP) == (loss == "wgan")


def test_an_interrupted_generation_says_how_far_it_got(device):
    recipe, dataset = prepare(device)
    recipe = dataclasses.replace(recipe, steps=48)
    given = training_input(recipe, 0)
    (trained,) = Trainer(recipe, dataset, 1).train(
        [given._replace(rows=given.rows.repeat(12))], lambda: True
    )
    assert 0 < trained.steps == trained.pair.generator.steps < 48
