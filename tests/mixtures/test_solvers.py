import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize_scalar

from lipnode.node.assembly import genetic, methods
from lipnode.node.assembly.objective import Objective, Size
from tests.mixtures.making import random_pool, simplex


def objective(size, seed, term="tvd", **options):
    return Objective(*random_pool(size, seed, **options), {term: 1})


def least_tvd(goal, members, floor):
    """By another formulation than the product's: the surplus of each class alone."""
    count, classes = len(members), len(goal.target)
    return linprog(
        np.r_[np.zeros(count), np.ones(classes)],
        np.c_[goal.pool.histogram[list(members)].T, -np.eye(classes)],
        goal.target,
        [np.r_[np.ones(count), np.zeros(classes)]],
        [1],
        [(floor, 1)] * count + [(0, 1)] * classes,
    ).fun


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(3, 7), st.integers(1, 3), st.booleans())
def test_exact_tvd_equals_brute_force(seed, pool, most, fixed):
    goal, size = objective(pool, seed), Size(most, fixed)
    found = methods.solve(goal, "exact", size)
    best = min(
        least_tvd(goal, members, size.floor)
        for members in itertools.combinations(range(pool), most)
    )
    assert found.value == pytest.approx(best, abs=1e-6) == goal(found.members, found.weights)
    assert found.is_proven
    assert len(found.members) == most if fixed else len(found.members) <= most


def test_highs_proves_what_is_too_large_to_list():
    goal = objective(28, seed=1)
    found = methods.solve(goal, "exact", Size(2), seconds=120)
    assert found.is_proven
    assert found.value == pytest.approx(
        min(least_tvd(goal, pair, 0) for pair in itertools.combinations(range(28), 2)), abs=1e-6
    )


@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(1, 4))
def test_exact_fid_is_at_least_as_good_as_a_fine_grid(seed, most):
    goal = objective(4, seed, "fid")
    found = methods.solve(goal, "exact", Size(most))
    grid = min(
        goal(range(4), weights) for weights in simplex(4, 16) if np.count_nonzero(weights) <= most
    )
    assert grid - 0.05 < found.value <= grid + 1e-6
    assert found.is_proven


def test_exact_fid_proves_the_best_of_hundreds_of_pairs():
    goal = objective(24, 2, "fid")
    found = methods.solve(goal, "exact", Size(2))
    lines = (
        minimize_scalar(lambda part, pair=pair: goal(pair, [part, 1 - part]), bounds=(0, 1))
        for pair in itertools.combinations(range(24), 2)
    )
    assert found.value == pytest.approx(min(line.fun for line in lines), rel=1e-6)
    assert found.is_proven


@pytest.mark.parametrize("size", [Size(99), Size(1)])
def test_among_tvd_ties_the_lower_fid_wins(size):
    goal = objective(6, seed=3)
    goal.pool.histogram[:] = goal.target
    found, by_fid = methods.solve(goal, "exact", size), goal.with_terms({"fid": 1})
    assert by_fid(found.members, found.weights) == pytest.approx(
        methods.solve(by_fid, "exact", size).value, rel=0.05
    )


@pytest.mark.parametrize("term", ["tvd", "fid", "is"])
@pytest.mark.parametrize(
    ("method", "size"),
    [
        ("reo", Size(3, True)),
        ("random", Size(3, True)),
        *((m, Size(3)) for m in ("nreo", "greedy", "random-greedy", "random", "uniform", "es")),
    ],
)
def test_every_method_keeps_its_budget_and_size_and_never_beats_exact(term, method, size):
    goal = objective(9, 0, term)
    found = methods.solve(goal, method, size, evaluations=300)
    assert goal.evaluations <= 300
    assert len(found.members) == 3 if size.fixed else 1 <= len(found.members) <= 3
    assert found.value == pytest.approx(goal(found.members, found.weights))
    assert not found.is_proven
    assert found.value >= methods.solve(objective(9, 0, term), "exact", size).value - 1e-6


@pytest.mark.parametrize(("method", "size"), [("reo", Size(5, True)), ("nreo", Size(8))])
def test_evolution_beats_random_search(method, size):
    def median(name):
        return np.median(
            [
                methods.solve(objective(60, 0, classes=10), name, size, 3000, seed=seed).value
                for seed in range(5)
            ]
        )

    assert median(method) < 0.8 * median("random")


@given(
    st.sampled_from([genetic.Restricted, genetic.NonRestricted]),
    st.sampled_from([(1, 1), (5, 5), (30, 4), (120, 100)]),
    st.integers(),
)
def test_variation_keeps_a_genome_valid(kind, sizes, seed):
    coding = kind(*sizes, random.Random(seed))
    children = coding.cross(coding.create(), coding.create())
    for genome in (*children, *map(coding.mutate, children * 3)):
        active = genome.weights[: genome.size]
        assert (sum(active), min(active) > 0, len(set(genome.generators))) == (100, True, sizes[1])


def test_no_point_of_the_front_is_beaten_and_it_repeats():
    front, again = (methods.pareto_front(objective(7, 2), [10] * 7, 3) for _ in range(2))
    assert front == again
    assert {point.parameters for point in front} == {10, 20, 30}
    assert not any(
        all(map(float.__le__, map(float, a[:3]), map(float, b[:3])))
        for a, b in itertools.permutations(front, 2)
    )
