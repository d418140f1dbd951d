"""More examples of a rare class: whether they are of that class, and whether they help.

usage: python -m benchmarks.rare_classes --data FOLDER [--set KEY=VALUE]... [--seeds 3]

The data has a training and a test split, as MNIST and CIFAR-10 do. Its training classes are thinned
from 3,000 samples to 50, and `images` trains on what is left. One classifier, which learned from
the test split alone, names the samples of the rarest class. Others learn from the thinned data, for
equally many steps, and are tested on the test split.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import lipnode
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import pack
from lipnode.node.scoring import neighbours
from lipnode.node.scoring.extractors import Classifier
from testbed.lab import Lab

MOST, FEWEST, STEPS, BATCH = 3000, 50, 800, 100


def thinned_rows(labels, classes):
    sizes = np.geomspace(MOST, FEWEST, classes).round().astype(int)
    return torch.cat([(labels == label).nonzero()[:size, 0] for label, size in enumerate(sizes)])


def trained(space, images, labels, seed, draws=None, class_weights=None):
    """A small classifier. Each image is drawn in proportion to its entry in `draws`."""
    torch.manual_seed(seed)
    network = Classifier(space, 64, int(labels.max()) + 1)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, STEPS)
    draws = torch.ones(len(labels)) if draws is None else draws
    for rows in torch.multinomial(draws, STEPS * BATCH, replacement=True).split(BATCH):
        optimiser.zero_grad()
        cross_entropy(network(images[rows])[1], labels[rows], class_weights).backward()
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)
    return lambda images: torch.cat([network(part)[1].argmax(1) for part in images.split(500)])


def topped_up(mixture, scaling, images, labels, seed):
    """The data with made samples added, until every class is as large as the largest."""
    parts = [(images, labels)]
    for label, count in enumerate(labels.bincount().tolist()):
        if count < MOST:
            made = mixture.only([str(label)]).sample(MOST - count, seed)
            parts.append((scaling.to_network(made), torch.full((len(made),), label)))
    return (torch.cat(each) for each in zip(*parts, strict=True))


def main(arguments, folder):
    train, test = (
        Dataset.open(pack(DataSettings(dataset="files", split=split), arguments.data)[0])
        for split in ("train", "test")
    )
    space, classes = train.space, len(train.classes)
    rows = thinned_rows(train.labels, classes)
    images, labels = train.batch(rows), train.labels[rows]
    np.savez(folder / "thinned.npz", x=train.samples[rows].numpy(), y=labels.numpy())
    with Lab(folder) as lab:
        settings = [word for each in arguments.set or ["time_limit=1m"] for word in ("--set", each)]
        words = ["images", "--data", folder / "thinned.npz", *settings]
        node = lab.loner().train(*words, seconds=86400, workers=arguments.workers)
        mixture = lipnode.load(node.out)
        print(f"{sum(line['samples'] for line in node.log)} samples seen")

    test_images, rarest = test.batch(torch.arange(len(test))), classes - 1
    name_of = trained(space, test_images, test.labels, seed=0)
    made = train.scaling.to_network(mixture.only([str(rarest)]).sample(1000, 0))
    real = train.batch((train.labels == rarest).nonzero()[-1000:, 0])
    right, real_right = ((name_of(each) == rarest).float().mean() for each in (made, real))
    copies = neighbours.copies(neighbours.thumbnails(made), [neighbours.thumbnails(images)])
    print(f"the rarest class: {right:.1%} recognised (real: {real_right:.1%}), {copies:.1%} copies")

    rarity = 1 / labels.bincount().float()
    methods = {
        "as it is": lambda seed: trained(space, images, labels, seed),
        "oversampled": lambda seed: trained(space, images, labels, seed, draws=rarity[labels]),
        "class weights": lambda seed: trained(space, images, labels, seed, class_weights=rarity),
        "topped up": lambda seed: trained(
            space, *topped_up(mixture, train.scaling, images, labels, seed), seed
        ),
    }
    print("| Training data | Balanced accuracy |\n|---|--:|")
    for method, train_with in methods.items():
        scores = []
        for seed in range(arguments.seeds):
            hits = (train_with(seed)(test_images) == test.labels).float()
            scores.append((test.labels.bincount(hits) / test.labels.bincount()).mean().item())
        spread = f"{min(scores):.1%} to {max(scores):.1%}"
        print(f"| {method} | {statistics.median(scores):.1%} ({spread}) |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
