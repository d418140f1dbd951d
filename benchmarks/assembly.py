"""The table of the paper on assembling (Toutouh, Hemberg and O'Reilly 2020), on a pool that lipnode
trains.

usage: python -m benchmarks.assembly --mnist FOLDER --scorer mnist_cnn.pkl --out FOLDER [--seeds 30]

Methods search one set of profiles and are judged on a second, from other samples. The pool and
profiles are kept.
"""

import argparse
import statistics
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lipnode.api.assembling import Criteria, profile_pool
from lipnode.node.assembly import methods, pool
from lipnode.node.assembly.objective import Objective, Size
from lipnode.node.data import idx
from lipnode.node.data.packing import cache_dir
from testbed.lab import Lab, settings

POOL = 220
RANDOM = ("reo", "nreo", "random", "random-greedy", "es")
SEPARATE = {
    "niches": 1,
    "evolution.exchange": "false",
    "evolution.selection": "false",
    "score_samples": 200,
}
SEPARATE |= {"samples_per_generation": 7200}
# Three GANs of each of these kinds see all the data, and keep many snapshots.
FAMILIES = [
    {"network.width": 128, "training.loss": "non-saturating", "training.learning_rate": 2e-3},
    {"network.width": 128, "training.loss": "hinge", "network.latent": 16},
    {"network.width": 96, "training.loss": "least-squares", "network.latent": 64},
    {"network.width": 160, "training.loss": "heuristic", "network.latent": 24},
]
FAMILY = {
    "grid": "1x3",
    "generations": 160,
    "mixture.snapshots": 22,
    "training.learning_rate": 1.5e-3,
}
FAMILY |= {"training.betas": "[0.5, 0.99]", "training.centred": "false", "training.weight_decay": 0}
# GANs that see the same data favour the same digits, which no mixture can undo. So each of these
# sees a draw of the data that keeps a random part of each digit, and at least this much.
TILTS = [0.5] * 16 + [0.2] * 8
ALONE = {
    "grid": "1x1",
    "generations": 96,
    "mixture.snapshots": 6,
    "network.width": 160,
    "scorer": "random",
}


def tilted(mnist, seed, path):
    images, labels = idx.read_files(*idx.find_files(mnist, "MNIST", "train"))
    rng = np.random.default_rng(seed)
    np.save(path, images[rng.random(len(labels)) < rng.uniform(TILTS[seed], 1, 10)[labels]])
    return path


def train_pool(arguments):
    def trained(name, run, seed, data):
        node = lab.loner(name)
        if not (node.out / "generators").is_dir():
            words = settings(SEPARATE | run | {"seed": seed, "dataset": "files"})
            node.train("mnist", "--data", data(), *words, workers=arguments.workers, seconds=7200)
            node.run("result", "--all", "--out", node.out)
        return node.out / "generators"

    with Lab(arguments.out) as lab:
        for seed, family in enumerate(FAMILIES):
            yield trained(f"family-{seed}", FAMILY | family, seed, lambda: arguments.mnist)
        for seed in range(len(TILTS)):
            yield trained(
                f"tilted-{seed}",
                ALONE,
                seed,
                partial(tilted, arguments.mnist, seed, lab.root / "draw.npy"),
            )


def row(searched, fresh, method, size, seeds, curves):
    found, seconds = [], []
    for seed in range(seeds if method in RANDOM else 1):
        goal, started = searched.with_terms(searched.terms), time.process_time()
        found.append(methods.solve(goal, method, size, 10_000, seed=seed))
        seconds.append(time.process_time() - started)
        if size == Size(8) and goal.history:
            steps, values = np.array(goal.history).T
            curves.setdefault(method, []).append(
                values[np.searchsorted(steps, np.arange(1, 10_001), "right") - 1]
            )
    tvd, fid = (
        statistics.median(fresh.with_terms({term: 1})(*each[1:3]) for each in found)
        for term in ("tvd", "fid")
    )
    value = statistics.median(each.value for each in found)
    figures = f"{value:.4f} | {tvd:.4f} | {fid:.1f} | {statistics.median(seconds):.2f}"
    note = "proven" if found[0].is_proven else ""
    if method == "nreo":
        note = "sizes " + ", ".join(
            f"{n} (×{times})"
            for n, times in Counter(len(each.members) for each in found).most_common(3)
        )
    print(
        f"| {'' if size.fixed else '≤ '}{size.most} | {method} | {figures} | {note} |", flush=True
    )
    return min(each.value for each in found)


def timings(searched):
    rng = np.random.default_rng(0)
    # A larger pool is made of noisy copies, since only its size matters here.
    large = searched.pool.pick(rng.integers(searched.size, size=3000))
    large = large._replace(
        histogram=np.array([rng.dirichlet(2000 * row + 1) for row in large.histogram])
    )
    for profiles, term, names in (
        (searched.pool, "tvd", ("exact", "nreo")),
        (large, "tvd", ("exact", "nreo")),
        (searched.pool, "fid", ("exact",)),
    ):
        for method in names:
            started = time.perf_counter()
            found = methods.solve(
                Objective(profiles, searched.reference, {term: 1}), method, Size(8)
            )
            seconds = time.perf_counter() - started
            print(
                f"{method} for {term}, at most 8 of {len(profiles.mean)}: "
                f"{found.value:.4g} in {seconds:.1f} s",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mnist", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--scorer", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    options = {
        "scorer": arguments.scorer,
        "objective": "tvd",
        "max_fid": 40,
        "samples": arguments.samples,
    }
    sources = list(train_pool(arguments))
    with profile_pool(sources, arguments.mnist, Criteria(**options)) as profiled:
        chosen = (
            np.linspace(0, len(profiled.candidates) - 1, min(POOL, len(profiled.candidates)))
            .round()
            .astype(int)
        )
        second, _ = pool.profile_all(
            [profiled.candidates[n] for n in chosen],
            profiled.judge,
            arguments.samples,
            1,
            cache_dir(),
            lambda *_: None,
        )
    searched, fresh = (
        Objective(each, profiled.objective.reference, {"tvd": 1})
        for each in (profiled.objective.pool.pick(chosen), second)
    )
    alone = [
        statistics.fmean(fresh.with_terms({term: 1})([n], [1]) for n in range(fresh.size))
        for term in ("tvd", "fid")
    ]
    print(
        f"{fresh.size} generators; alone, their mean TVD is {alone[0]:.3f} "
        f"and their mean FID {alone[1]:.1f}\n"
    )
    timings(searched)
    print(
        "\n| Size | Method | TVD, searched | TVD, fresh | FID, fresh | Seconds | |\n"
        "|---|---|--:|--:|--:|--:|---|"
    )
    curves, beaten = {}, []
    for size in (Size(8), Size(100), *(Size(most, True) for most in range(3, 11))):
        names = (
            ("reo", "random", "es", "uniform")
            if size.fixed
            else ("nreo", "random", "greedy", "random-greedy", "es", "uniform")
        )
        exact, *others = (
            row(searched, fresh, method, size, arguments.seeds, curves)
            for method in ("exact", *names)
        )
        beaten += [size] * (min(others) < exact - 1e-7)
    print(f"\nexact was beaten on the profiles at: {beaten or 'no size'}")
    figure = Figure((7, 4.5), layout="constrained")
    axes = figure.subplots()
    for method, runs in curves.items():
        axes.loglog(np.arange(1, 10_001), np.median(runs, 0), label=method)
    axes.set(xlabel="evaluations", ylabel="best TVD so far (median), at most 8 generators")
    axes.legend()
    figure.savefig(arguments.out / "convergence.png", dpi=80)


if __name__ == "__main__":
    main()
