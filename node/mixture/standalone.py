"""Draws samples from the mixture in this folder. It needs only torch, of the version that exported it or later.

usage: python sample.py N OUT.pt [SEED]

From Python, `sample(n, seed)` gives uint8 N×H×W×C for images, or float32 N×D for vectors.
"""

import sys
from pathlib import Path

import torch

FOLDER = Path(__file__).parent
BATCH = 256


@torch.no_grad()
def sample(n: int, seed: int = 0) -> torch.Tensor:
    mixture = torch.load(FOLDER / "mixture.pt", weights_only=True)
    networks = {
        name: torch.export.load(FOLDER / name).module() for name in set(mixture["networks"])
    }
    source, is_image = torch.Generator().manual_seed(seed), len(mixture["shape"]) == 3
    chosen = torch.multinomial(mixture["weights"], n, replacement=True, generator=source)
    samples = torch.empty(n, *mixture["shape"], dtype=torch.uint8 if is_image else torch.float32)
    for index, (name, latent, state) in enumerate(
        zip(mixture["networks"], mixture["latents"], mixture["states"], strict=True)
    ):
        networks[name].load_state_dict(state)
        for rows in (chosen == index).nonzero()[:, 0].split(BATCH):
            values = networks[name](torch.randn(BATCH, latent, generator=source))[: len(rows)]
            values = values.movedim(1, -1) * mixture["scale"] + mixture["shift"]
            samples[rows] = values.round().clamp(0, 255).byte() if is_image else values
    return samples


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    torch.save(sample(int(sys.argv[1]), *map(int, sys.argv[3:])), sys.argv[2])
