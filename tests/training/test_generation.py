import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

from lipnode.api.local_grid import LocalGrid
from lipnode.node.cell import operators
from lipnode.node.cell.averaging import averaged
from lipnode.node.cell.fitness import AllPairsFitness, InferenceStack, pair_losses
from lipnode.node.cell.serializer import is_worth_keeping, kept_snapshots
from lipnode.node.cell.state import Cell
from lipnode.node.config.loading import load_config, presets
from lipnode.node.config.schema import Evolution, Mutation
from lipnode.node.data.synthetic import RING8
from lipnode.node.errors import DamagedError
from lipnode.node.gan.batch import Batch
from lipnode.node.mixture import file
from lipnode.node.store.formats import Snapshot

SMALL = {
    "dataset": "ring8",
    "grid": "2x2",
    "samples_per_generation": 20_000,
    "network.width": 32,
    "network.latent": 4,
}
SMALL |= {"training.batch_size": 200, "score_samples": 500, "evolution.fitness_samples": 200}
SHAPES = {
    "dataset": "shapes",
    "samples_per_generation": 6000,
    "training.batch_size": 50,
    "training.learning_rate": 2e-3,
}


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")

    def build(preset="ring8", changes=None, **options):
        overrides = [f"{key}={value}" for key, value in (SMALL | (changes or {})).items()]
        return LocalGrid(folder, load_config(preset, overrides), **options)

    return build


def modes_found(samples, radius=0.25):
    distances = np.linalg.norm(samples.cpu().numpy()[:, None] - RING8, axis=2)
    return np.bincount(distances.argmin(1)[distances.min(1) < radius], minlength=8) / len(samples)


@pytest.mark.parametrize("preset", [name for name in presets() if name.startswith("paper-")])
def test_each_published_method_does_what_sets_it_apart(make, device, preset):
    grid = make(preset, {"samples_per_generation": 2000}, device=device)
    outcomes = grid.advance(4)
    inherits = any(outcome.parents != [outcome.cell.number] * 2 for outcome in outcomes)
    mutates = any(cell.pair.generator.learning_rate != 2e-4 for cell in grid.cells)
    assert inherits == mutates == (preset not in ("paper-spagan", "paper-independent"))
    assert len({outcome.loss for outcome in outcomes}) == (3 if preset == "paper-mustangs" else 1)
    shares = [set(grid.resources.share(cell).rows.tolist()) for cell in (0, 1)]
    assert (len(shares[0]), shares[0] == shares[1]) == (
        (50_000, False) if preset == "paper-dieting" else (100_000, True)
    )
    cells = {member.cell for member in grid.mixture().manifest.members}
    assert any(cells == {cell, *grid.resources.plan.neighbours(cell)} for cell in range(4))


def test_a_mutated_rate_is_the_step_that_the_optimiser_takes_and_differs_between_cells(
    make, device
):
    changes = {
        "samples_per_generation": 200,
        "evolution.mutation.scale": 0.3,
        "evolution.mutation.bound": 10,
    }
    changes |= {"training.centred": False, "training.weight_decay": 0}
    grid = make(
        changes=changes | {"evolution.exchange": False, "evolution.selection": False}, device=device
    )
    before, rates = grid.cells, set()
    for old, outcome in zip(before, grid.step(), strict=True):
        for was, now in zip(old.pair[:2], outcome.cell.pair[:2], strict=True):
            # Adam's first step moves each weight by exactly the rate.
            assert (now.weights - was.weights).abs().max().item() == pytest.approx(
                now.learning_rate, rel=1e-3
            )
            rates.add(now.learning_rate)
    assert len(rates) == 8


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("demo", {}), ("paper-lipizzaner", {"evolution.tournament": "all", "lockstep": False})],
)
def test_a_ruined_cell_recovers_from_its_neighbours(make, preset, changes):
    scores = {}
    for exchange in (True, False):
        grid = make(
            preset,
            SHAPES | changes | {"evolution.exchange": exchange, "evolution.selection": exchange},
        )
        grid.advance(5)
        grid.ruin(0)
        outcomes = [outcome for _ in range(3) for outcome in grid.step([0])]
        assert any(outcome.parents[0] != 0 for outcome in outcomes) == exchange
        scores[exchange] = outcomes[-1].cell.score
        assert not exchange or scores[True] < 2 * max(cell.score for cell in grid.cells[1:])
    assert scores[True] < 0.7 * scores[False]


def test_a_cell_that_regrows_from_another_niche_starts_on_its_own(make, device):
    grid = make(
        changes={"grid": "1x8", "samples_per_generation": 200}, device=device, stacked=False
    )
    outcomes = grid.step()
    assert sum(outcome.parents[0] != outcome.cell.number for outcome in outcomes) == 7
    recipe, latents = grid.resources.recipe, torch.randn(1, 500, 4, device=device)
    origins = torch.stack([grid.resources.origin(cell) for cell in range(8)])
    means = torch.cat(
        [
            InferenceStack(recipe, 1).draw([cell.pair.average], latents).mean(1)
            for cell in grid.cells
        ]
    )
    assert torch.cdist(means, origins).argmin(1).tolist() == list(range(8))


def test_the_automatic_guards_keep_a_discriminator_from_memorising_scant_data(tmp_path):
    seen, unseen = np.random.default_rng(0).normal(size=(2, 100, 30)).astype(np.float32)
    np.save(tmp_path / "x.npy", seen)
    settings = [
        "dataset=files",
        "grid=1x1",
        "training.batch_size=50",
        "training.learning_rate=4e-3",
    ]
    settings += ["samples_per_generation=40000", "network.latent=32"]

    def preference_for_seen(*changes):
        grid = LocalGrid(tmp_path, load_config("ring8", [*settings, *changes]), tmp_path / "x.npy")
        weights = grid.step()[0].cell.pair.discriminator.weights
        critic = grid.resources.recipe.discriminator.materialised(weights)
        scaling = grid.resources.dataset.scaling
        first, second = (critic(scaling.to_network(torch.tensor(x))) for x in (seen, unseen))
        return (first.mean() - second.mean()).item()

    assert 0 < preference_for_seen() < 0.7 * preference_for_seen("training.weight_decay=0")


def test_four_collapsed_generators_make_a_mixture_with_all_four_modes(make):
    grid = make(changes={"niches": 1, "mixture.snapshots": 0, "samples_per_generation": 200})
    grid.step()
    layout, scaling = grid.resources.recipe.generator, grid.resources.dataset.scaling
    for number, mode in enumerate(RING8[::2]):
        row = torch.zeros(layout.size)
        layout.views(row)["4.bias"].copy_(scaling.to_network(torch.tensor(mode)))
        cell = grid.cells[number]
        grid.put(cell._replace(pair=cell.pair._replace(average=row)))
    shares = modes_found(grid.mixture().sample(4000, seed=0), radius=0.01)
    assert (shares[::2].sum(), shares[::2].min() > 0.15) == (pytest.approx(1), True)


def test_without_labels_a_niche_keeps_its_size_though_its_samples_pass_for_another_class(make):
    grid = make(
        changes=SHAPES | {"scorer": "random", "samples_per_generation": 500, "mixture.snapshots": 0}
    )
    grid.step()
    plan, members = grid.resources.plan, grid.mixture().manifest.members
    assert [member.weight for member in members] == pytest.approx(
        [plan.niche(m.cell).size for m in members], rel=0.25
    )


def test_a_cell_with_no_neighbours_keeps_improving_under_selection(make):
    grid = make("paper-lipizzaner", {"grid": "1x1", "training.learning_rate": 2e-3})
    outcomes = grid.advance(15)
    assert outcomes[-1].cell.pair.generator.steps == 15 * 100
    assert min(outcome.cell.score for outcome in outcomes[-3:]) < outcomes[0].cell.score / 2


def test_niches_cover_the_ring_with_neighbours_side_by_side(make, device):
    grid = make(changes={"grid": "1x8"}, device=device)
    resources = grid.resources
    centres = [
        resources.dataset.samples[resources.share(cell).rows].median(0).values.cpu().numpy()
        for cell in range(8)
    ]
    assert sorted(np.linalg.norm(np.array(centres)[:, None] - RING8, axis=2).argmin(1)) == list(
        range(8)
    )
    grid.advance(6)
    assert modes_found(grid.mixture().sample(4000, seed=0)) == pytest.approx(1 / 8, abs=0.04)


def test_spare_cells_share_a_niche_and_average_only_within_it(make):
    grid = make(changes={"niches": 2, "samples_per_generation": 1000}, stacked=True)
    grid.advance(3)
    niches, weights = (
        grid.resources.plan.cell_niches,
        [cell.pair.generator.weights for cell in grid.cells],
    )
    assert sorted(niches) == [0, 0, 1, 1]
    for cell in range(1, 4):
        assert (torch.dist(weights[0], weights[cell]) < 1) == (niches[0] == niches[cell])


def test_a_checkpoint_goes_on_exactly_as_the_cell_would_have(make, device):
    grid = make(
        "paper-lipizzaner",
        {"grid": "1x1", "training.average_decay": 0.9, "samples_per_generation": 2000},
        device=device,
    )
    grid.advance(2)
    restored = grid.serializer.restore(grid.serializer.checkpoint(grid.cells[0], ()))
    (expected,) = grid.step()
    grid.put(restored)
    (again,) = grid.step()
    torch.testing.assert_close(again.cell.pair, expected.cell.pair, rtol=0, atol=0)
    assert again.cell.position == expected.cell.position == 6000


def test_a_neighbours_weights_are_checked_before_use(make):
    grid, wider = make(), make(changes={"network.width": 33})
    centre = grid.cells[1].centre
    assert torch.equal(
        grid.serializer.read_centre(grid.serializer.publish(centre), 1).generator.weights,
        centre.generator.weights,
    )
    poisoned = centre._replace(
        generator=centre.generator._replace(weights=centre.generator.weights * torch.nan)
    )
    for blob, complaint in [
        (grid.serializer.publish(grid.cells[2].centre), "cell 2"),
        (grid.serializer.publish(poisoned), "not finite"),
        (wider.serializer.publish(wider.cells[1].centre), "shapes"),
    ]:
        with pytest.raises(DamagedError, match=complaint):
            grid.serializer.read_centre(blob, 1)


def test_an_exported_generator_draws_what_the_cell_draws(make):
    grid = make(changes={"network.batch_norm": True, "grid": "1x1"})
    cell = grid.advance(2)[-1].cell
    exported = file.load(grid.blobs.path(grid.serializer.snapshot(cell).generator))
    latents = torch.randn(1, 5000, 4)
    expected = InferenceStack(grid.resources.recipe, 1).draw([cell.pair.average], latents)[0]
    assert (exported.generators[0](latents[0]) - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize(
    ("mode", "combine"), [("average", np.mean), ("worst", np.max), ("best", np.min)]
)
def test_fitness_is_all_pairs_however_uneven_the_stack(make, mode, combine):
    grid = make("paper-lipizzaner")
    recipe, centres = grid.resources.recipe, [cell.centre for cell in grid.cells]
    real, latents = torch.randn(2, 50, 2), torch.randn(2, 50, 4)
    contest, hoods = (
        AllPairsFitness(
            InferenceStack(recipe, 2), Evolution(fitness=mode, measure="bce"), Batch(real), latents
        ),
        [centres[:3], centres[2:3]],
    )
    contest.enter(*([[each[side] for each in hood] for hood in hoods] for side in (2, 3)))
    fitness = contest.enter([[centres[3].generator]] * 2, [[centres[3].discriminator]] * 2)
    for cell, hood in enumerate([*hood, centres[3]] for hood in hoods):
        fakes = [
            recipe.generator.materialised(each.generator.weights)(latents[cell]) for each in hood
        ]
        critics = [recipe.discriminator.materialised(each.discriminator.weights) for each in hood]
        fooled = np.array([[-d(x).sigmoid().log().mean().item() for x in fakes] for d in critics])
        erred = [
            [-(d(real[cell]).sigmoid() * (1 - d(x).sigmoid())).log().mean().item() for x in fakes]
            for d in critics
        ]
        assert fitness[0][cell] == pytest.approx(combine(fooled, 0), rel=1e-4)
        assert fitness[1][cell] == pytest.approx(combine(erred, 1), rel=1e-4)


def test_rank_fitness_is_the_same_whatever_scale_a_loss_gives_the_scores():
    real, fake = torch.randn(2, 80).round(decimals=1)
    expected = mannwhitneyu(fake, real).statistic / 80**2
    for rescaled in (lambda x: x, lambda x: 100 * x - 7, torch.sigmoid):
        assert pair_losses(rescaled(real), rescaled(fake), "rank")[1].item() == pytest.approx(
            expected
        )


def test_a_tournament_of_two_picks_by_rank():
    rng, fitness = np.random.default_rng(0), np.array([3.0, 0, 4, 1, 2])
    wins = np.bincount(
        [operators.select(fitness, range(5), 2, rng) for _ in range(5000)], minlength=5
    )
    assert wins / 5000 == pytest.approx([0.1, 0.4, 0, 0.3, 0.2], abs=0.02)


def test_gaussian_mutation_has_the_spread_of_one_for_each_batch_and_stays_bounded():
    rng, mutation = (
        np.random.default_rng(0),
        Mutation(kind="gaussian", probability=0.5, scale=2e-8, bound=10),
    )
    assert np.std(
        [operators.mutate(2e-4, 2e-4, mutation, 600, rng) for _ in range(3000)]
    ) == pytest.approx(2e-8 * 300**0.5, rel=0.05)
    wild = [
        operators.mutate(2e-4, 2e-4, mutation.model_copy(update={"scale": 1}), 600, rng)
        for _ in range(50)
    ]
    assert (min(wild), max(wild)) == pytest.approx((2e-5, 2e-3))


def test_the_best_generation_is_kept_however_early_or_odd_it_was():
    scores = {generation: 60 + generation % 7 for generation in range(1, 61)} | {23: 16}
    kept = []
    for generation, score in scores.items():
        latest = Snapshot(generation=generation, score=score, generator="0" * 64, profile="0" * 64)
        kept = [*kept_snapshots(kept, latest, 4), latest]
    assert [each.generation for each in kept] == [23, 48, 52, 56, 60]
    assert is_worth_keeping(Cell(0, 23, None, score=16, best_score=16))
    assert not is_worth_keeping(Cell(0, 25, None, score=64, best_score=16))


def test_averaging_with_late_weights_undoes_no_progress(make):
    grid = make(changes={"niches": 1, "grid": "1x2", "samples_per_generation": 1000})
    grid.step()
    late = grid.cells[0].centre._replace(cell=1)
    grid.put(grid.cells[1]._replace(generation=0))
    (outcome,) = grid.step([0])
    merged = averaged(outcome.cell, [late], grid.resources.recipe)
    torch.testing.assert_close(merged.pair.generator.weights, outcome.cell.pair.generator.weights)


def test_the_learning_rate_falls_over_the_last_part_of_the_run(make):
    changes = {"grid": "1x1", "samples_per_generation": 200, "training.rate_decay": 0.5}
    changes |= {"evolution.mutation.kind": "none", "training.centred": False}
    for progress, expected in (0.3, 1e-3), (0.75, 5e-4):
        grid = make(changes=changes)
        before = grid.cells[0].pair.generator.weights
        after = grid.step(progress=progress)[0].cell.pair.generator
        assert (after.weights - before).abs().max().item() == pytest.approx(expected, rel=1e-3)
        assert after.learning_rate == 1e-3
