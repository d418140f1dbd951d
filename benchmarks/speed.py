"""All the speed figures, each beside a baseline from the same run. It wants an otherwise idle
machine.

usage: python -m benchmarks.speed --mnist FOLDER [--textbook SCRIPT]
                                  [--device cuda] [--only PART...]

--textbook is a script that runs as many plain epochs as its argument says, and prints the CPU
seconds of one. Without it, benchmarks/plain.py is the baseline.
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
from testbed.lab import Lab, settings


def training(node, arguments, preset, workers=1, **overrides):
    words = settings({"generations": 10**6, **overrides})
    return node.start(
        preset, "--data", arguments.mnist, *words, workers=workers, device=arguments.device
    )


def measured(node, wait):
    """Over a call of `wait`: its result, the log's lines, wall seconds, and CPU seconds over all
    processes."""

    def reading():
        processes = (psutil.Process(node.process.pid), *node.workers)
        return time.time(), sum(sum(process.cpu_times()[:2]) for process in processes)

    (started, cpu_before), result, (ended, cpu_after) = reading(), wait(), reading()
    time.sleep(0.5)
    entries = [entry for entry in node.log if started < entry["time"] <= ended]
    return result, entries, ended - started, cpu_after - cpu_before


def stretch(node, first, last):
    """Between two generations: the log's lines, and wall seconds."""
    return measured(node.reaches(first, 900), lambda: node.reaches(last, 900))[1:3]


def stepping(entries):
    return sum(entry["training_seconds"] for entry in entries)


def step(lab, arguments):
    steps.report(arguments.mnist, torch.device(arguments.device))


def plain_epoch(arguments, epochs=10):
    if arguments.textbook:
        return float(subprocess.check_output([sys.executable, arguments.textbook, str(epochs)]))
    config = load_config("paper-lipizzaner")
    dataset = Dataset.open(pack(config, arguments.mnist)[0])
    return 600 * plain.seconds_per_step(config, dataset, torch.device("cpu"), 600 * epochs)


def generation(lab, arguments):
    """The plain loop runs beside the node, so that both meet the same load on the machine."""
    for precision in ("auto", "fp32"):
        node = training(
            lab.loner(precision),
            arguments,
            "paper-lipizzaner",
            2,
            **{"training.precision": precision},
        )
        epoch, entries, _, cpu = measured(node.reaches(1, 900), lambda: plain_epoch(arguments))
        node.kill()
        each = cpu / len(entries)
        print(
            f"precision {precision}: {each:.2f} CPU s a cell-generation, "
            f"{each / epoch:.2f} of a plain epoch"
        )


def workers(lab, arguments):
    rates = []
    for count in (1, 2):
        node = training(lab.loner(f"workers{count}"), arguments, "mnist", count, grid="2x2")
        entries, seconds = stretch(node, 1, 1 + 3 * count)
        node.kill()
        rates.append(len(entries) / seconds)
        if count == 1:
            print(
                f"all but training takes {1 - stepping(entries) / seconds:.1%} "
                "of a default generation"
            )
    print(f"two workers are {rates[1] / rates[0]:.2f} times as fast as one")


def memory(lab, arguments):
    node = training(
        lab.loner("memory"), arguments, "mnist", 2, grid="5x5", samples_per_generation=3000
    ).reaches(4, 600)
    held = sum(
        process.memory_info().rss for process in (psutil.Process(node.process.pid), *node.workers)
    )
    print(f"25 MNIST cells on two workers hold {held / 2**30:.2f} GiB")


def busy(lab, arguments):
    node = training(lab.loner("busy"), arguments, "mnist", grid="5x5")
    entries, seconds = stretch(node, 16, 48)
    print(
        f"with 25 MNIST cells the worker trains for {stepping(entries) / seconds:.0%} of the time"
    )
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
)
GPU = (step, busy)

if __name__ == "__main__":
    parts = {part.__name__: part for part in (*CPU, *GPU)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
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
