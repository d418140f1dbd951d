"""All the speed figures, each beside a baseline from the same run. It wants an otherwise idle machine.

usage: python -m benchmarks.speed --mnist FOLDER [--textbook SCRIPT] [--device cuda] [--only PART...]

--textbook is a script that prints the CPU seconds of a plain epoch. Without it, benchmarks/plain.py is the baseline.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from benchmarks import interfaces, plain, steps, wire
from lipnode.node.config.loading import load_config
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from tests.lab import Lab, settings


def training(node, arguments, preset, workers=1, **overrides):
    words = settings({"generations": 10**6, **overrides})
    return node.start(preset, "--data", arguments.mnist, *words, workers=workers, device=arguments.device)


def stretch(node, first, last):
    """Between two generations: the log's lines, wall seconds, and CPU seconds over all processes."""
    readings = []
    for generation in (first, last):
        node.reaches(generation, 900)
        processes = (psutil.Process(node.process.pid), *node.workers)
        readings.append((time.time(), sum(sum(process.cpu_times()[:2]) for process in processes)))
    time.sleep(0.5)
    entries = [entry for entry in node.log if readings[0][0] < entry["time"] <= readings[1][0]]
    return entries, readings[1][0] - readings[0][0], readings[1][1] - readings[0][1]


def stepping(entries):
    return sum(entry["training_seconds"] for entry in entries)


def step(lab, arguments):
    steps.report(arguments.mnist, torch.device(arguments.device))


def generation(lab, arguments):
    if arguments.textbook:
        epoch = float(subprocess.run([sys.executable, arguments.textbook], capture_output=True, check=True).stdout)
    else:
        config = load_config("paper-lipizzaner")
        epoch = 600 * plain.seconds_per_step(
            config, Dataset.open(pack(config, arguments.mnist)[0]), torch.device("cpu"), 600
        )
    for precision in ("auto", "fp32"):
        node = training(lab.loner(precision), arguments, "paper-lipizzaner", 2, **{"training.precision": precision})
        entries, _, cpu = stretch(node, 1, 5 if precision == "auto" else 3)
        node.kill()
        each = cpu / len(entries)
        print(f"precision {precision}: {each:.2f} CPU s a cell-generation, {each / epoch:.2f} of a plain epoch")


def workers(lab, arguments):
    rates = []
    for count in (1, 2):
        node = training(lab.loner(f"workers{count}"), arguments, "mnist", count, grid="2x2")
        entries, seconds, _ = stretch(node, 1, 1 + 3 * count)
        node.kill()
        rates.append(len(entries) / seconds)
        if count == 1:
            print(f"all but training takes {1 - stepping(entries) / seconds:.1%} of a default generation")
    print(f"two workers are {rates[1] / rates[0]:.2f} times as fast as one")


def memory(lab, arguments):
    node = training(lab.loner("memory"), arguments, "mnist", 2, grid="5x5", samples_per_generation=3000).reaches(4, 600)
    held = sum(process.memory_info().rss for process in (psutil.Process(node.process.pid), *node.workers))
    print(f"25 MNIST cells on two workers hold {held / 2**30:.2f} GiB")


def busy(lab, arguments):
    node = training(lab.loner("busy"), arguments, "mnist", grid="5x5")
    entries, seconds, _ = stretch(node, 16, 48)
    print(f"with 25 MNIST cells the worker trains for {stepping(entries) / seconds:.0%} of the time")
    print(f"and takes {sum(entry['samples'] for entry in entries) / seconds:,.0f} samples a second")


CPU = (
    step,
    generation,
    workers,
    memory,
    wire.traffic,
    wire.large_transfer,
    wire.slow_link,
    interfaces.commands,
    interfaces.sampling,
    interfaces.packing,
)
GPU = (step, busy)

if __name__ == "__main__":
    parts = {part.__name__: part for part in (*CPU, *GPU)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--textbook", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="*", choices=parts, default=())
    parsed = parser.parse_args()
    torch.set_num_threads(1)
    for part in [parts[name] for name in parsed.only] or (CPU if parsed.device == "cpu" else GPU):
        print(f"\n## {part.__name__}", flush=True)
        with tempfile.TemporaryDirectory() as folder, Lab(folder) as made:
            part(made, parsed)
