"""Times each Python call at a small and a large size, in CPU seconds over all its processes.

python -m benchmarks.calls --mnist FOLDER
"""

import argparse
import os
import resource
import tempfile
from contextlib import chdir
from pathlib import Path

import psutil
import torch

import lipnode
from lipnode.api import comparing, runs, so_far
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from lipnode.node.mixture import catalogue
from lipnode.node.mixture.model import combine
from lipnode.node.store.state import StateDir

# So little training that what is timed is the call itself.
BRIEF = {"generations": 1, "samples_per_generation": 1000, "score_samples": 200}


def cpu_seconds():
    psutil.wait_procs(psutil.Process().children())  # A worker counts once it has been reaped.
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def row(title, call, *sizes):
    """Prints the time of `call` at each size, and returns its results."""
    results, times = [], []
    for size in sizes:
        started = cpu_seconds()
        results.append(call(size))
        times.append(f"{cpu_seconds() - started:.2f}")
    print(f"| {title} | {' | '.join(times)} |", flush=True)
    return results


def measure(digits):
    sizes = {"1x1": 1000, "3x4": 60_000}
    data = {grid: (digits.samples[:n], digits.labels[:n]) for grid, n in sizes.items()}

    def train(grid):
        settings = BRIEF | {"grid": grid, "name": grid, "scorer": "classifier"}
        node = {"state_dir": "state", "device": "cpu", "workers": 1}
        return lipnode.train("images", data[grid], settings=settings, progress=False, **node)

    def evaluate(grid):
        return lipnode.evaluate(mixtures[grid], data[grid], progress=False)

    def fetch_so_far(grid):
        return so_far.deliver(source, runs.find(source, grid).run, Path(f"so-far-{grid}"))

    def differentiate(n):
        inputs = large.inputs(n, seed=0)
        inputs.latents.requires_grad_()
        large.generate(inputs).sum().backward()

    def sheet(mixture):
        return catalogue.sheet(mixture, catalogue.entries(mixture, clusters=True), seed=0)

    print("| Call | Small | Large |\n|---|--:|--:|")
    small, large = row("`train`: 1,000 digits on 1 cell; 60,000 on 12", train, *sizes)
    mixtures = dict(zip(sizes, (small, large), strict=True))
    source = runs.Disk(StateDir(Path("state")))
    row("`evaluate` of each: 1,000 samples; 10,000", evaluate, *sizes)
    row("The best mixture so far of each", fetch_so_far, *sizes)
    row("The sheet of each one's clusters", sheet, small, large)
    balanced = large.only(balanced=True)
    row("Balanced `labelled_sample`: 100; 100,000", balanced.labelled_sample, 100, 100_000)
    for out, counts in ("x.npz", (100, 100_000)), ("folder", (100, 10_000)):
        title = f"`write_samples` to `{out}`: {counts[0]:,}; {counts[1]:,}"
        row(title, lambda n, out=out: lipnode.write_samples(balanced, n, out), *counts)
    row("`generate` and its gradient: 16; 16,000", differentiate, 16, 16_000)
    first, last = digits.samples[:2]
    lipnode.invert(large, first)  # Loads the optimiser's modules.
    row("`variations`: 10; 10,000", lambda n: lipnode.variations(large, first, n), 10, 10_000)
    row("`walk`: 10; 10,000", lambda n: lipnode.walk(large, first, last, n), 10, 10_000)
    one, twelve = (combine((large.parts() * 12)[:count]) for count in (1, 12))
    lipnode.export(one, "warm.onnx")  # Loads the exporters' modules.
    for out in "program", "x.pt2", "x.onnx":
        title = f"`export` to `{out}`: 1 generator; 12"
        row(title, lambda mixture, out=out: lipnode.export(mixture, out), one, twelve)

    stored = runs.find(source, "1x1").run
    listings = [StateDir(Path(f"state-{count}")) for count in (2, 200)]
    for count, state in zip((2, 200), listings, strict=True):
        state.blobs.put([source.blob(stored.request)])
        state.blobs.put([source.blob(stored.plan.blob)])
        for attempt in range(count):
            state.store(stored.model_copy(update={"attempt": attempt}))
    row("`runs`: 2 runs; 200", lambda state: comparing.summarise(runs.Disk(state)), *listings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True)
    mnist = parser.parse_args().mnist.absolute()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for kind in ("CONFIG", "STATE", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = scratch
        measure(Dataset.open(pack(DataSettings(dataset="mnist"), mnist)[0]))


if __name__ == "__main__":
    main()
