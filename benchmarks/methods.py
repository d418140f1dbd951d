"""Every method at one budget of cell-generations, over several seeds: a table, curves, and how the
default scales.

usage: python -m benchmarks.methods --data FOLDER --scorer mnist_cnn.pkl --out FOLDER
                                    [--only NAME...]

Runs never see the scorer that judges them. Without --scorer it is a classifier trained on the
data's test split. Each finished run is kept in --out, so the command resumes, and several can share
the work.
"""

import argparse
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.conditional import Conditional
from lipnode.api.local_grid import LocalGrid
from lipnode.api.scorers import open_judge
from lipnode.node.config.loading import load_config
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from lipnode.node.mixture.evaluation import PAIRED_SAMPLES, Evaluator
from lipnode.node.scoring.judging import Judge
from lipnode.node.scoring.making import train_classifier
from lipnode.node.scoring.neighbours import precision_and_recall

ALONE = ["evolution.exchange=false", "evolution.selection=false"]
# The best of the rates that were tried for a GAN that sees all the data.
SLOWER = "training.learning_rate=1e-3"
METHODS = {
    "one GAN": ("mnist", ["grid=1x1", SLOWER]),
    "default 2x2": ("mnist", ["grid=2x2"]),
    "default": ("mnist", []),
    "default, no exchange": ("mnist", ALONE),
    "default, slow node": ("mnist", []),
    "default, ruined cells": ("mnist", []),
    "default, no exchange, ruined cells": ("mnist", ALONE),
    "independent GANs": ("mnist", ["niches=1", *ALONE]),
    "conditional GAN": (
        "mnist",
        [SLOWER, "training.weight_decay=0.02", "network.conditional=false"],
    ),
    **{
        f"paper-{name}": (f"paper-{name}", [])
        for name in ("lipizzaner", "mustangs", "dieting", "spagan", "independent", "isolated")
    },
}


def held_out_judge(data, device):
    test, train = (
        Dataset.open(pack(DataSettings(dataset="files", split=split), data)[0])
        for split in ("test", "train")
    )
    scorer = train_classifier(test, seed=1).to(device)
    scorer.reference = scorer.measure(train)
    return Judge(train, scorer, device)


def real_precision_and_recall(judge):
    rows = torch.randperm(len(judge.dataset), generator=torch.Generator().manual_seed(0))[
        : 2 * PAIRED_SAMPLES
    ]
    return precision_and_recall(
        *(judge.scorer(judge.dataset.batch(half))[0] for half in rows.chunk(2))
    )


def trial(name, seed, arguments, evaluator, folder):
    """Judged at the generation that a 3x3 grid ends on, and at a half and the whole of the
    budget."""
    preset, overrides = METHODS[name]
    size = arguments.samples_per_generation
    overrides = [*overrides, f"seed={seed}", f"samples_per_generation={size}", "score_samples=500"]
    overrides += [f"evolution.fitness_samples={size // 60}"] + ["grid=3x3"] * (
        not overrides[0].startswith("grid")
    )
    stacked = arguments.device.type == "cuda" and "slow" not in name
    bench = LocalGrid(
        folder, load_config(preset, overrides), arguments.data, arguments.device, stacked
    )
    rival = Conditional(bench.resources) if name == "conditional GAN" else None
    cells = 1 if rival else len(bench.cells)
    last, points = arguments.budget // cells, []
    for generation in range(1, last + 1):
        if "ruined" in name and generation == last // 2 + 1:
            for cell in (0, 4):
                bench.ruin(cell)
        # Two cells of nine lie on a node at a quarter of the speed, and are not moved off it.
        rival.step() if rival else bench.step(
            list(range(7)) if "slow" in name and generation % 4 != 1 else None
        )
        if generation in (arguments.budget // 9, last // 2, last):
            figures = evaluator.figures(rival or bench.mixture(), 10_000, seed)
            points.append({"generation": generation, "cells": cells, **figures._asdict()})
    return points


def spread(values):
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def report(out, budget):
    """Every method's cell-generation costs about the same, so the second chart compares them at
    equal CPU."""
    results = defaultdict(list)
    for path in sorted(out.glob("*.json")):
        if text := path.read_text():
            results[path.stem.rpartition("-")[0]].append(json.loads(text))
    print(
        f"| Method | Seeds | FID at generation {budget // 9} | FID at the end "
        "| TVD | Precision | Recall |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    figure = Figure((12, 4.8), layout="constrained")
    charts = figure.subplots(1, 2, sharey=True)
    for number, name in enumerate(name for name in METHODS if name in results):
        runs, colour = results[name], f"C{number}"
        early = spread(
            [next(p["fid"] for p in run if p["generation"] == budget // 9) for run in runs]
        )
        rest = [
            f"{statistics.median(run[-1][key] for run in runs):.2g}"
            for key in ("tvd", "precision", "recall")
        ]
        last = spread([run[-1]["fid"] for run in runs])
        print(f"| {' | '.join([name, str(len(runs)), early, last, *rest])} |")
        low, middle, high = np.quantile(
            [[point["fid"] for point in run] for run in runs], [0, 0.5, 1], 0
        )
        for axes, scale in zip(charts, (1, runs[0][0]["cells"]), strict=True):
            x = [scale * point["generation"] for point in runs[0]]
            axes.loglog(
                x, middle, "o--" if name.startswith("paper") else "o-", color=colour, label=name
            )
            axes.fill_between(x, low, high, color=colour, alpha=0.12)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:.0f}")
    charts[0].set(xlabel="generations of each cell", ylabel="FID (median and range)")
    charts[1].set(xlabel="generations of all cells together")
    figure.legend(*charts[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(out / "curves.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scorer")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=METHODS, default=METHODS, metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=72, help="cell-generations; a multiple of 36")
    parser.add_argument("--samples-per-generation", type=int, default=30_000)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.scorer:
        judge = open_judge(arguments.data, arguments.scorer, None, "train", str(arguments.device))
    else:
        judge = held_out_judge(arguments.data, arguments.device)
    evaluator = Evaluator(judge)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(arguments.seeds):
            for name in arguments.only:
                if not (path := arguments.out / f"{name}-{seed}.json").exists():
                    path.touch()
                    try:
                        path.write_text(
                            json.dumps(trial(name, seed, arguments, evaluator, Path(scratch)))
                        )
                    except BaseException:
                        path.unlink()
                        raise
    precision, recall = real_precision_and_recall(judge)
    print(f"Judged by {judge.scorer.name} on 10,000 samples.")
    print(f"Other real samples have precision {precision:.3f} and recall {recall:.3f}.\n")
    report(arguments.out, arguments.budget)


if __name__ == "__main__":
    main()
