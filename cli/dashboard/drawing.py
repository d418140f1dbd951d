"""Draws samples from fixed latents, beside real ones."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from lipnode.cli.dashboard.feed import Feed, Moment, Subject
from lipnode.cli.dashboard.real_samples import RealSamples
from lipnode.node.config.space import Space
from lipnode.node.data import pictures
from lipnode.node.data.tables.plots import real_against_made
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.mixture import file as mixture_file
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.status import RunStatus

_PICTURES = 24
_NEIGHBOURS = 4
_ROWS = 2000
_SEED = 0
# Of a larger grid, so many cells stand for the rest, or each drawing would fetch all generators.
_MOST_GENERATORS = 48


class Drawing(NamedTuple):
    # What the page is told, in which each picture stands by its name.
    facts: dict[str, Any]
    pictures: dict[str, bytes]


class Painter:
    def __init__(self, feed: Feed, run: RunStatus) -> None:
        # Training may need this machine's other cores.
        torch.set_num_threads(1)
        self._feed = feed
        # The classes that can be asked for, once something has been drawn.
        self.classes: tuple[str, ...] = ()
        self._real: RealSamples | None = None
        self._why_no_data = ""
        try:
            self._real = RealSamples(feed.data(run))
        except InputError as error:
            self._why_no_data = str(error)

    @property
    def has_data(self) -> bool:
        return self._real is not None

    def draw(self, moment: Moment, subject: Subject) -> Drawing:
        mixture = self._mixture(moment, subject)
        space = mixture.manifest.space
        made = mixture.stored_sample(_PICTURES if space.is_image else _ROWS, _SEED).numpy()
        real = self._real_samples(subject, len(made))
        facts: dict[str, Any] = {"whyNoData": self._why_no_data}
        if not space.is_image:
            return _named(facts, {"plot": _plot(real, made, space)})
        images = {"made": _strip(made, space)}
        facts["tile"] = {"width": space.shape[1], "height": space.shape[0]}
        if real is not None:
            images["real"] = _strip(real, space)
        if self._real:
            searched = len(self._real.searched)
            count = min(_NEIGHBOURS, searched)
            images["nearest"] = _strip(self._real.nearest(made, count), space)
            facts["neighbours"] = {"count": count, "searched": searched, "of": self._real.count}
        return _named(facts, images)

    def _mixture(self, moment: Moment, subject: Subject) -> Mixture:
        parts = [(self._load(key), weight) for key, weight in _representatives(moment)]
        if subject.cell is not None and moment.generation is None:
            members = parts[0][0].parts()
            parts = [each for each in members if each[0].manifest.members[0].cell == subject.cell]
            if not parts:
                raise InputError(f"the mixture has no generator of cell {subject.cell}")
        mixture = combine(parts)
        self.classes = mixture.classes
        return mixture if subject.class_name is None else mixture.only([subject.class_name])

    def _real_samples(self, subject: Subject, count: int) -> NDArray[Any] | None:
        if self._real is None:
            return None
        if subject.class_name is None:
            rows = self._real.of_cell(subject.cell)
        else:
            rows = self._real.of_class(self.classes.index(subject.class_name))
        return self._real.some(rows, count) if len(rows) else None

    def _load(self, key: str) -> Mixture:
        with tempfile.NamedTemporaryFile() as file:
            file.write(self._feed.generators(key))
            file.flush()
            try:
                return mixture_file.load(Path(file.name))
            except DamagedError as error:
                raise DamagedError(str(error).replace(file.name, "the file")) from error


def _representatives(moment: Moment) -> list[tuple[str, float]]:
    """All of a moment's generators or, of too many, those at even steps of their total weight."""
    if len(moment.parts) <= _MOST_GENERATORS:
        return list(moment.parts)
    ends = np.cumsum([weight for _, weight in moment.parts])
    steps = (np.arange(_MOST_GENERATORS) + 0.5) / _MOST_GENERATORS * ends[-1]
    places, counts = np.unique(np.searchsorted(ends, steps), return_counts=True)
    return [(moment.parts[place][0], float(n)) for place, n in zip(places, counts, strict=True)]


def _strip(samples: NDArray[Any], space: Space) -> Image.Image:
    """One under another, for the page to cut apart."""
    return pictures.tile([pictures.to_image(each, space) for each in samples], columns=1, gap=0)


def _plot(real: NDArray[Any] | None, made: NDArray[Any], space: Space) -> Image.Image:
    return pictures.picture(made, space) if real is None else real_against_made(real, made, space)


def _named(facts: dict[str, Any], images: dict[str, Image.Image]) -> Drawing:
    """Names each picture by its content, so that the page fetches it once."""
    encoded = {role: pictures.to_png(image) for role, image in images.items()}
    names = {role: hashlib.sha256(png).hexdigest()[:16] for role, png in encoded.items()}
    return Drawing(facts | names, {names[role]: png for role, png in encoded.items()})
