"""Writes samples and exports, and finds the samples that are like a given picture."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from lipnode.api import loading
from lipnode.api.meters import meter
from lipnode.api.python_calls import PathLike, check_count, python_call
from lipnode.node.config.schema import DataSettings
from lipnode.node.data.packing import cache_dir
from lipnode.node.data.source import InMemory, Remarks
from lipnode.node.data.sources import open_source
from lipnode.node.errors import InputError
from lipnode.node.mixture import animation, exporting, latents, writing
from lipnode.node.mixture.model import NO_LABEL, Inputs, Mixture
from lipnode.node.store import outputs

_PICTURES_A_STEP = 500


def write_samples(
    mixture: Mixture,
    n: int,
    out: PathLike,
    *,
    seed: int = 0,
    where: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes `n` samples to a file or a folder, as `lipnode sample` does."""
    with python_call():
        check_count("n", n, least=1)
        check_count("seed", seed, least=0)
        path = Path(out).expanduser()
        write(mixture, n, path, seed, exact=True, where=where or {}, overwrite=overwrite)
        return path


def write(
    mixture: Mixture,
    n: int,
    out: Path,
    seed: int,
    exact: bool,
    where: Mapping[str, object],
    overwrite: bool,
) -> None:
    """Writes samples or an animation. `where` gives the values that a table's rows must have."""
    if where:
        from lipnode.node.mixture import rows

        matching = rows.matching_blocks(mixture, n, seed, where)
        blocks: Iterator[tuple[Tensor, Tensor]] = (
            (block, torch.full((len(block),), NO_LABEL)) for block in matching
        )
        classes = writing.Classes((), ())
    else:
        blocks = mixture.labelled_blocks(n, seed, exact)
        drawn = [label for label, share in enumerate(mixture.class_shares().values()) if share]
        classes = writing.Classes(mixture.classes, drawn)
    with meter("sampling") as advance:

        def counted() -> Iterator[writing.Block]:
            done = 0
            for samples, labels in blocks:
                # Saving pictures one by one is slow, and so is counted in smaller steps.
                step = _PICTURES_A_STEP if mixture.manifest.space.is_image else max(1, len(samples))
                for part, own in zip(samples.cpu().split(step), labels.split(step), strict=True):
                    yield part.numpy(), own.numpy()
                    done += len(part)
                    advance(done, n)

        if out.suffix.lower() == ".gif":
            with outputs.replacing(out, overwrite) as file:
                file.write(animation.interpolation(mixture, n, seed))
        else:
            writing.write_samples(counted(), n, mixture.manifest.space, out, overwrite, classes)


def export(mixture: Mixture | PathLike, out: PathLike, *, overwrite: bool = False) -> Path:
    """Writes one .onnx or .pt2 file, or a folder, that runs without lipnode."""
    with python_call():
        if not isinstance(mixture, Mixture):
            mixture = loading.open_mixture(mixture, loading.asking_options(None, ()))
        on_cpu = mixture if mixture.device.type == "cpu" else copy.deepcopy(mixture).cpu()
        with meter("exporting"):
            return exporting.export(on_cpu, Path(out).expanduser(), overwrite)


def invert(mixture: Mixture, picture: object, *, seed: int = 0) -> Inputs:
    """The inputs of the sample that is most like a picture: a path, a PIL image or an array."""
    with python_call():
        return latents.invert(mixture, _stored(picture, mixture)[None], seed)


def variations(
    mixture: Mixture, picture: object, n: int, *, strength: float = 0.5, seed: int = 0
) -> Tensor:
    """`n` samples like a picture: its best likeness at `strength` 0, and unrelated ones at 1."""
    with python_call():
        check_count("n", n, least=1)
        return latents.variations(mixture, _stored(picture, mixture), n, strength, seed)


def walk(mixture: Mixture, start: object, end: object, n: int, *, seed: int = 0) -> Tensor:
    """`n` samples that lead from the likeness of one picture to that of another."""
    with python_call():
        check_count("n", n, least=2)
        return latents.walk(mixture, _stored(start, mixture), _stored(end, mixture), n, seed)


def _stored(picture: object, mixture: Mixture) -> Tensor:
    """One picture in the form of the mixture's samples, read as its training data would be."""
    space = mixture.manifest.space
    if not space.is_image:
        raise InputError("this mixture makes vectors, not pictures")
    if isinstance(picture, Tensor):
        picture = picture.detach().cpu()
        if picture.shape == space.shape and picture.dtype == getattr(torch, space.stored_type):
            return picture
    data: Path | InMemory = InMemory([picture])
    if isinstance(picture, str | os.PathLike):
        data = Path(picture).expanduser()
        if not data.is_file():
            raise InputError(f"the picture {data} is not a file")
    source = open_source(DataSettings(dataset="files"), data, cache_dir(), space)
    for samples, _ in source.blocks(lambda *_: None, Remarks()):
        return torch.tensor(samples[0])
    raise InputError(f"{source.title} cannot be read as a picture")
