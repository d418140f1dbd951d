"""The quality of whole runs, through the command and real daemons.

usage: python -m benchmarks.quality CASE --out FOLDER [--mnist FOLDER]
                                    [--judge SCRIPT] [--scorer FILE] [--set KEY=VALUE]...

  two-daemons  mnist on 2x2 for 8 minutes: two daemons of one worker, and only one has the data
  mnist        mnist for 12 minutes
  unlabelled   MNIST's images alone, with the images preset, for 5 minutes
  paper        paper-lipizzaner's 200 generations; repeating the command resumes
  ring8, grid25

--judge is a script that takes a .npy of samples and prints its figures, and --scorer is a
classifier for precision and recall. No run ever sees either.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from lipnode.node.data import idx, synthetic
from testbed.lab import Lab, settings

MODES = {"ring8": (synthetic.RING8, 0.01), "grid25": (synthetic.GRID25, 0.05)}


def modes(samples, dataset, deviations=3):
    """How many modes have a tenth of their due of close samples, and the part of all samples that
    are close."""
    centres, sigma = MODES[dataset]
    distances = np.linalg.norm(samples[:, None] - centres, axis=2)
    close = distances.min(1) < deviations * sigma
    counts = np.bincount(distances.argmin(1)[close], minlength=len(centres))
    return int((counts > 0.1 * len(samples) / len(centres)).sum()), float(close.mean())


def train(lab, arguments, preset, data=None, daemons=1, **defaults):
    overrides = (
        defaults
        | dict(text.split("=", 1) for text in arguments.set)
        | ({"min_nodes": 2} if daemons == 2 else {})
    )
    if "generations" in overrides:
        overrides.pop("time_limit", None)
    words, started = (
        [preset, *settings(overrides), *["--data", data and data.absolute()] * bool(data)],
        time.monotonic(),
    )
    options = {"device": arguments.device, "workers": 1 if daemons == 2 else arguments.workers}
    first = (lab.node("first") if daemons == 2 else lab.loner("first")).start(*words, **options)
    if daemons == 2:
        assert (
            lab.node("second")
            .train("--exit-when-idle", join=[first], seconds=86400, **options)
            .mixture
            == first.succeeds().mixture
        )
    log = first.succeeds(86400).log
    print(
        f"{arguments.case} {overrides}: {len(log)} cell-generations "
        f"in {time.monotonic() - started:.0f} s"
    )
    return first


def drawn(node, count=50_000):
    node.run("sample", node.out, "-n", count, "--out", "samples.npy")
    return node.home / "samples.npy"


def figures(node, *options):
    found = json.loads(node.run("evaluate", node.out, *options, "--json").stdout)
    return {key: round(found[key], 3) for key in ("fid", "tvd", "precision", "recall")}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=["two-daemons", "mnist", "unlabelled", "paper", *MODES])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--judge", type=Path)
    parser.add_argument("--scorer", type=lambda text: Path(text).absolute())
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with Lab(arguments.out) as lab:
        if arguments.case in MODES:
            found, close = modes(
                np.load(drawn(train(lab, arguments, arguments.case))), arguments.case
            )
            return print(f"{found} modes, and {close:.1%} of the samples within 3σ")
        preset, defaults = {
            "two-daemons": ("mnist", {"daemons": 2, "grid": "2x2", "time_limit": "8m"}),
            "mnist": ("mnist", {"time_limit": "12m"}),
            "unlabelled": ("images", {"time_limit": "5m"}),
            "paper": ("paper-lipizzaner", {}),
        }[arguments.case]
        data = arguments.mnist
        if arguments.case == "unlabelled":
            np.save(
                data := lab.root / "digits.npy",
                idx.read_files(*idx.find_files(arguments.mnist, "MNIST", "train"))[0],
            )
        samples = drawn(node := train(lab, arguments, preset, data, **defaults))
        if arguments.scorer:
            print(figures(node, "--data", arguments.mnist.absolute(), "--scorer", arguments.scorer))
        if arguments.judge:
            sys.stdout.flush()
            subprocess.run(
                [sys.executable, arguments.judge, samples],
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                check=True,
            )


if __name__ == "__main__":
    main()
