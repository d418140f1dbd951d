from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_fidelity
from scipy.optimize import check_grad
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_isc import isc_features_to_metric
from torch_fidelity.metric_kid import kid_features_to_metric
from torch_fidelity.metric_prc import prc_features_to_metric

from lipnode.api.scorers import open_judge
from lipnode.node.assembly.objective import Objective
from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from lipnode.node.data.synthetic import GRID25
from lipnode.node.errors import InputError
from lipnode.node.gan.augmentation import distort, nudge
from lipnode.node.mixture.evaluation import Evaluator
from lipnode.node.mixture.weights import minimise_on_simplex
from lipnode.node.scoring import clustering, foreign, neighbours
from lipnode.node.scoring.making import scorer_for
from lipnode.node.scoring.metrics import Reference, inception_score
from lipnode.node.scoring.profile import Profile
from tests.mixtures.making import random_mixture, random_pool


def features(count, width, shift=0.0, seed=0):
    source = torch.Generator().manual_seed(seed)
    return (
        torch.randn(count, width, generator=source).double()
        @ torch.randn(width, width, generator=source).double()
        + shift
    )


def profile(points):
    return Profile.of((part, part) for part in points.split(37))


@pytest.mark.parametrize("count", [500, 10])
def test_fid_agrees_with_torch_fidelity_even_with_fewer_samples_than_features(count):
    real, fake = features(count, 24), features(count, 24, 0.5, seed=1)
    (expected,) = fid_statistics_to_metric(
        *map(fid_features_to_statistics, (real, fake)), verbose=False
    ).values()
    assert Reference(profile(real).unbiased()).fid(profile(fake).unbiased()) == pytest.approx(
        expected, rel=1e-5
    )
    assert Reference(profile(real)).fid(profile(real)) == pytest.approx(0, abs=1e-4)


def test_the_other_figures_agree_with_torch_fidelity():
    real, fake = features(1500, 6), features(1500, 6, 0.5, seed=1)
    assert inception_score(profile(fake)) == pytest.approx(
        isc_features_to_metric(fake, splits=1)["inception_score_mean"]
    )
    kid = kid_features_to_metric(real, fake, kid_subsets=1, kid_subset_size=1500, verbose=False)
    assert neighbours.kernel_distance(real, fake) == pytest.approx(
        kid["kernel_inception_distance_mean"], rel=1e-6
    )
    theirs = prc_features_to_metric(fake, real, verbose=False)
    assert neighbours.precision_and_recall(real, fake) == pytest.approx(
        (theirs["precision"], theirs["recall"]), abs=2e-3
    )


def test_a_mixtures_profile_is_that_of_its_samples_together():
    first, second = features(300, 5), features(100, 5, 2, seed=1)
    mixed = Profile.pool([profile(first), profile(second)]).mixed(np.array([0.75, 0.25]))
    for found, expected in zip(mixed[1:], profile(torch.cat([first, second]))[1:], strict=True):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("term", ["fid", "tvd", "is"])
def test_slopes_are_the_derivatives(term):
    pool, reference = random_pool(6, seed=0)
    smooth = Objective(pool, reference, {term: 2}).smooth
    assert (
        check_grad(lambda w: smooth(pool, w)[0], lambda w: smooth(pool, w)[1], np.full(6, 1 / 6))
        < 1e-4
    )


@pytest.mark.parametrize("floors", [0, 0.3, 0.95])
def test_weights_reach_the_optimum_even_where_no_weight_at_all_would_score_better(floors):
    for seed in (*range(40), 163, 303, 444, 505):
        rng = np.random.default_rng(seed)
        means = rng.normal(size=(12, 4)) + 3 * rng.normal(size=4)

        def distance(weights, means=means):
            return np.square(weights @ means).sum(), 2 * means @ (weights @ means)

        even = np.full(12, 1 / 12)
        weights = minimise_on_simplex(distance, even, floors * even)
        slope = distance(weights)[1]
        # A convex function lies above its tangent plane, which bounds what any other weights could
        # gain.
        assert (
            slope @ (weights - floors * even) - (1 - floors) * slope.min()
            < 1e-3 * distance(even)[0]
        ), seed
        assert weights.sum() == pytest.approx(1)


def test_one_wide_blob_does_not_pass_for_25_modes():
    scorer, rng = (
        open_judge("grid25", "auto", None, "train", "cpu").scorer,
        np.random.default_rng(1),
    )
    modes, blob = (
        GRID25[rng.integers(25, size=5000)] + rng.normal(0, 0.05, (5000, 2)),
        rng.normal(0, 8**0.5, (5000, 2)),
    )
    good, bad = (
        scorer.reference.fid(scorer.profile([torch.tensor(points / 8**0.5)]))
        for points in (modes, blob)
    )
    assert bad > 30 * good


def test_the_classifier_learns_the_shapes_and_is_cached():
    judge = open_judge("shapes", "auto", None, "train", "cpu")
    rows = judge.dataset.some_rows(1000)
    assert (
        judge.scorer(judge.dataset.batch(rows))[1].argmax(1) == judge.dataset.labels[rows]
    ).float().mean() > 0.99
    assert open_judge("shapes", "classifier", None, "train", "cpu").scorer.name == judge.scorer.name


def test_threads_change_no_bit_of_a_scorer(tmp_path):
    shapes = Dataset.open(pack(DataSettings(dataset="shapes"), None)[0])
    one, three = (
        scorer_for(replace(shapes, threads=n), str(n), "random", tmp_path).encode() for n in (1, 3)
    )
    assert b"".join(one) == b"".join(three)


def test_balanced_clusters_are_of_comparable_size():
    points = torch.cat([features(1800, 3).float() * 0.1, features(200, 3, 9, seed=1).float()])
    centres, prices = clustering.k_means(points, 4, tolerance=1.3)
    sizes = (clustering.squared_distances(points, centres) + prices).argmin(1).bincount()
    assert 500 / 1.4 < sizes.min() <= sizes.max() < 500 * 1.4


def test_augmentation_shifts_blanks_and_passes_gradients():
    torch.manual_seed(0)
    images = torch.zeros(2, 200, 3, 16, 16)
    images[..., 8, 8] = 100
    out = distort(images.requires_grad_())
    peaks = out.sum(2).flatten(2).max(2)
    places = {divmod(place, 16) for place in peaks.indices[peaks.values > 50].tolist()}
    assert places == {(row, column) for row in range(6, 11) for column in range(6, 11)}
    assert 0.25 < (out == 0).float().mean() < 0.35
    assert torch.autograd.grad(out.square().sum(), images)[0].abs().sum() > 0


def test_a_nudge_only_shifts_and_blanks_what_comes_in():
    torch.manual_seed(0)
    image = torch.rand(3, 28, 24)
    padded = torch.nn.functional.pad(image, (2, 2, 2, 2))
    shifts = torch.stack(
        [padded[:, top : top + 28, left : left + 24] for top in range(5) for left in range(5)]
    )
    matches = (nudge(image.expand(2, 150, -1, -1, -1))[:, :, None] == shifts).flatten(3).all(3)
    assert matches.any(2).all()
    assert matches.flatten(0, 1).any(0).all()


def test_inception_gives_torch_fidelitys_own_figures(tmp_path, monkeypatch):
    """On random weights, which take the same path as the published ones."""
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        patch.setattr(torch, "load", lambda *_, **__: {})
        network = FeatureExtractorInceptionV3("inception", ["2048"], "none")
    for weight in (each for each in network.parameters() if each.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    torch.save(network.state_dict(), weights := tmp_path / "inception.pth")
    mixture = random_mixture([1.0], Space(shape=(32, 32, 3)))
    real = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8)
    np.save(tmp_path / "real.npy", real.numpy())
    found = Evaluator(
        open_judge(tmp_path / "real.npy", f"inception:{weights}", None, "train", "cpu")
    ).figures(mixture, 6, 0)
    ours, theirs = (
        fid_features_to_statistics(network(x.permute(0, 3, 1, 2))[0].double())
        for x in (mixture.sample(6, 0), real)
    )
    expected = fid_statistics_to_metric(ours, theirs, verbose=False)[torch_fidelity.KEY_METRIC_FID]
    assert found.fid == pytest.approx(expected, rel=1e-3)


def test_without_a_download_the_error_names_the_way_out(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    np.save(
        tmp_path / "x.npy",
        np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8),
    )
    with pytest.raises(InputError, match="LIPNODE_BACKBONE"):
        open_judge(tmp_path / "x.npy", "auto", None, "train", "cpu")
    assert open_judge(
        tmp_path / "x.npy", "random", None, "train", "cpu"
    ).scorer.reference.variance == pytest.approx(95, rel=0.01)


def test_copies_are_found_through_noise_and_mirrors_and_new_pictures_are_none():
    real, new = torch.rand(2, 100, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    made = torch.cat([real[:10] + 0.05 * new[:10], real[90:].flip(-1), new[20:]])
    assert neighbours.copies(made, real.split(30)) == pytest.approx(0.2)


def test_dinov2_gives_the_published_models_class_token():
    from transformers import AutoImageProcessor

    pixels = torch.randint(256, (2, 3, 112, 112), dtype=torch.uint8)
    scorer = foreign.dinov2_scorer(Space(shape=(112, 112, 3)))
    processor = AutoImageProcessor.from_pretrained(foreign.DINOV2)
    inputs = processor(pixels, do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = scorer.network.model(**inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(scorer(pixels / 127.5 - 1)[0], expected, atol=1e-2, rtol=1e-2)
