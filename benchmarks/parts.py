"""Smaller questions about training: how far each loss gets on ring8, and what a grid does with
little data.

usage: python -m benchmarks.parts losses
       python -m benchmarks.parts small --mnist FOLDER --scorer mnist_cnn.pkl
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.quality import modes
from lipnode.api.local_grid import LocalGrid
from lipnode.api.scorers import open_judge
from lipnode.node.config.loading import load_config
from lipnode.node.config.schema import LOSS_NAMES
from lipnode.node.data import idx
from lipnode.node.mixture.evaluation import Evaluator
from lipnode.node.scoring.neighbours import nearest


def losses(folder, arguments):
    print("| Loss | Modes | Within 3σ | Within 10σ |\n|---|--:|--:|--:|")
    for loss in LOSS_NAMES:
        bench = LocalGrid(folder, load_config("ring8", ["grid=1x1", f"training.loss={loss}"]))
        bench.advance(15)
        samples = bench.mixture().sample(10_000, 0).numpy()
        (_, near), (found, loose) = modes(samples, "ring8"), modes(samples, "ring8", 10)
        print(f"| `{loss}` | {found} | {near:.0%} | {loose:.0%} |", flush=True)


def small(folder, arguments):
    """`auto` is the grid for two cores.

    Blurred samples lie close to any digits. Memorised ones lie closer to the training images than
    to as many others.
    """
    images, labels = (
        array[:2000] for array in idx.read_files(*idx.find_files(arguments.mnist, "MNIST", "train"))
    )
    np.savez(folder / "labelled.npz", x=images[:1000], y=labels[:1000])
    np.savez(folder / "unlabelled.npz", x=images[:1000])
    evaluator = Evaluator(open_judge(arguments.mnist, arguments.scorer, None, "test", "cpu"))

    def distances(samples):
        sets = (torch.tensor(images).flatten(1) / 255).chunk(2)
        return [nearest(samples.flatten(1) / 255, each)[0].median().item() for each in sets]

    unseen, _ = distances(torch.tensor(images[1000:]))
    print(f"Real digits that no run saw lie {unseen:.2f} from the training images.")
    print(
        "| Data | Grid | FID on held-out data | Distance to the training images | To 1,000 others |"
    )
    print("|---|---|--:|--:|--:|")
    for data in "labelled", "unlabelled":
        for grid in "1x1", "auto":
            results = []
            for seed in range(arguments.seeds):
                config = load_config("images", [f"grid={grid}", f"seed={seed}"])
                bench = LocalGrid(folder, config, folder / f"{data}.npz")
                bench.advance(arguments.generations)
                mixture = bench.mixture()
                results.append(
                    (evaluator.figures(mixture, 5000, 0).fid, *distances(mixture.sample(2000, 0)))
                )
            fid, seen, unseen = map(statistics.median, zip(*results, strict=True))
            print(
                f"| {data} | {bench.resources.plan.grid} | {fid:.1f} | {seen:.2f} | {unseen:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("question", choices=["losses", "small"])
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--scorer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--generations", type=int, default=40)
    parsed = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as scratch:
        {"losses": losses, "small": small}[parsed.question](Path(scratch), parsed)
