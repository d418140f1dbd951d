"""Draws samples from the mixture in this folder.

usage: python sample.py N OUT.pt [SEED [CLASS]]

It needs only torch, of the version that exported it or later. From Python, `sample(n, seed)` gives
N×H×W×C images or N×D vectors, and `labelled_sample` also gives each one's class by number.
"""

import sys
from pathlib import Path

import torch

FOLDER = Path(__file__).parent
BATCH = 256


def sample(n: int, seed: int = 0, of_class: str | None = None) -> torch.Tensor:
    return labelled_sample(n, seed, of_class)[0]


@torch.no_grad()
def labelled_sample(
    n: int, seed: int = 0, of_class: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    mixture = torch.load(FOLDER / "mixture.pt", weights_only=True)
    if of_class is not None and of_class not in mixture["classes"]:
        raise ValueError(f"there is no class {of_class!r}; there are {mixture['classes']}")
    label = -1 if of_class is None else mixture["classes"].index(of_class)
    names = {"chooser.pt2", "decoder.pt2", *mixture["networks"]}
    programs = {name: torch.export.load(FOLDER / name).module() for name in names}

    noise = torch.randn(n, mixture["noise"], generator=torch.Generator().manual_seed(seed))
    asked = torch.full((n,), label)
    chosen = map(programs["chooser.pt2"], noise.split(BATCH), asked.split(BATCH))
    members, inputs, labels = map(torch.cat, zip(*chosen, strict=True))
    samples = None
    for index in members.unique().tolist():
        network = programs[mixture["networks"][index]]
        network.load_state_dict(mixture["states"][index])
        for rows in (members == index).nonzero()[:, 0].split(BATCH):
            batch = torch.zeros(BATCH, mixture["widths"][index])
            batch[: len(rows)] = inputs[rows, : batch.shape[1]]
            decoded = programs["decoder.pt2"](network(batch))
            if samples is None:
                samples = decoded.new_empty(n, *decoded.shape[1:])
            samples[rows] = decoded[: len(rows)]
    assert samples is not None, "n must be at least 1"
    return samples, labels


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4, 5):
        sys.exit(__doc__)
    seed = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    torch.save(sample(int(sys.argv[1]), seed, *sys.argv[4:]), sys.argv[2])
