"""Writes a mixture as a folder that samples with torch alone: one traced program for each architecture."""

import copy
import shutil
from pathlib import Path

import torch

from lipnode.node.errors import InputError
from lipnode.node.mixture import standalone
from lipnode.node.mixture.model import Mixture
from lipnode.node.store import atomic


def export(mixture: Mixture, out: Path) -> None:
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"--out {out} must be a new or empty folder")
    members, space = mixture.manifest.members, mixture.manifest.space
    examples = {
        member.network: generator
        for member, generator in zip(members, mixture.generators, strict=True)
    }
    names = {network: f"network-{number}.pt2" for number, network in enumerate(examples)}
    draft = atomic.aside(out.absolute())
    draft.mkdir(parents=True)
    try:
        for network, generator in examples.items():
            plain = copy.deepcopy(generator).to(memory_format=torch.contiguous_format)
            torch.export.save(
                torch.export.export(plain, (torch.zeros(standalone.BATCH, network.latent),)),
                draft / names[network],
            )
        described = {
            "version": 1,
            "networks": [names[member.network] for member in members],
            "latents": [member.network.latent for member in members],
            "states": [generator.state_dict() for generator in mixture.generators],
            "weights": torch.tensor([member.weight for member in members]),
            "shape": space.shape,
            "shift": torch.tensor(space.shift),
            "scale": torch.tensor(space.scale),
        }
        torch.save(described, draft / "mixture.pt")
        shutil.copyfile(standalone.__file__, draft / "sample.py")
        draft.replace(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
