"""Writes a flat folder of unlabelled colour pictures: patches of the photographs that scikit-image
ships.

usage: python -m benchmarks.photos FOLDER [--count 1000] [--side 128] [--seed 0]
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image


def write(folder, count=1000, side=128, seed=0):
    photographs = [
        getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")
    ]
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        span = int(min(photograph.shape[:2]) * rng.uniform(0.55, 0.8))
        top, left = (rng.integers(length - span) for length in photograph.shape[:2])
        patch = Image.fromarray(photograph[top : top + span, left : left + span]).resize(
            (side, side)
        )
        patch.save(folder / f"{number:06}.jpg", quality=92)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in ("--count", 1000), ("--side", 128), ("--seed", 0):
        parser.add_argument(name, type=int, default=default)
    write(**vars(parser.parse_args()))
