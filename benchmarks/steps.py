"""A training step's cost beside a plain PyTorch loop on the same networks and device.

usage: python -m benchmarks.steps --mnist FOLDER [--device cuda]
"""

import argparse
import statistics
from pathlib import Path

import torch

from benchmarks import plain
from lipnode.node.config.loading import load_config
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset, Scaling
from lipnode.node.data.packing import pack
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.architecture import Facts
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.trainer import Pair, Trainer, TrainingInput
from lipnode.node.resolver import resolve_config

DCGAN = ["network.kind=dcgan", "network.width=64", "network.latent=100", "training.batch_size=128"]


def seconds_per_step(config, dataset, device, cells, steps):
    config = config.model_copy(
        update={"samples_per_generation": steps * config.training.batch_size}
    )
    config = resolve_config(config, Facts(dataset.space, samples=60_000))
    recipe = Recipe.of(config, dataset.space, device)
    trainer, inputs = Trainer(recipe, dataset.serving(device), cells), []
    for cell in range(cells):
        sides = [
            NetworkState.starting(side.fresh(cell, device), 2e-4)
            for side in (recipe.generator, recipe.discriminator)
        ]
        rows = torch.randint(len(dataset), (config.samples_per_generation,), device=device)
        inputs.append(
            TrainingInput(
                Pair(*sides, sides[0].weights), rows, cell, 0, *([side.weights] for side in sides)
            )
        )
    trainer.train(inputs)
    started = plain.clock(device)
    trainer.train(inputs)
    return (plain.clock(device) - started) / steps


def noise(side):
    space = Space(shape=(side, side, 3))
    return Dataset(
        space,
        torch.randint(256, (4096, *space.shape), dtype=torch.uint8),
        None,
        Scaling(space, torch.device("cpu")),
    )


def report(mnist_folder, device):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    mnist = Dataset.open(pack(load_config("mnist"), mnist_folder)[0])
    on_gpu = device.type == "cuda"
    cases = [
        ("default networks", load_config("mnist"), mnist, (1, 12, 25) if on_gpu else (1,), 240),
        (
            "papers' networks",
            load_config("paper-lipizzaner"),
            mnist,
            (1, 9, 25) if on_gpu else (1,),
            240,
        ),
        ("DCGAN at 64×64", load_config("mnist", DCGAN), noise(64), (1,), 120 if on_gpu else 2),
    ]
    if not on_gpu:
        cases.append(
            (
                "papers' networks, fp32",
                load_config("paper-lipizzaner", ["training.precision=fp32"]),
                mnist,
                (1,),
                240,
            )
        )
    print(
        "| Networks | Cells | Plain step, ms | Stack's step, ms | Samples a second, × plain |\n"
        "|---|--:|--:|--:|--:|"
    )
    for name, config, dataset, stacks, steps in cases:
        for cells in stacks:
            pairs = [
                (
                    plain.seconds_per_step(config, dataset, device, steps),
                    seconds_per_step(config, dataset, device, cells, steps),
                )
                for _ in range(1 if on_gpu or steps < 10 else 3)
            ]
            theirs, ours = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"| {name} | {cells} | {1e3 * theirs:.2f} | {1e3 * ours:.2f} | "
                f"{cells * theirs / ours:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    report(arguments.mnist, arguments.device)
