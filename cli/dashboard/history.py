"""A run's log as curves. Each line is parsed once, and a long run is thinned for the page."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, Generic, TypeVar

import msgspec

from lipnode.node.status import CellStatus

_MOST_POINTS = 16_000
_MOST_FRAMES = 250
_FEWEST_FRAMES = 20

T = TypeVar("T")


class Sides(msgspec.Struct, Generic[T], gc=False):
    generator: T
    discriminator: T


class MixtureScore(msgspec.Struct, gc=False):
    generation: int
    score: float | None
    floor: float | None


class Line(msgspec.Struct, gc=False):
    """The part of a log line that the page shows."""

    cell: int
    generation: int
    time: float
    node: str
    samples: int
    score: float | None
    losses: Sides[float | None]
    learning_rates: Sides[float | None]
    parent: Sides[int]
    # Older logs have only the node's name.
    machine: str = ""
    mixture: MixtureScore | None = None
    # Not logged: the cell in which its generator's weights first arose.
    origin: int = 0

    @property
    def trainer(self) -> str:
        return self.machine or self.node


_DECODER = msgspec.json.Decoder(Line)


class History:
    """The lines that stand. Where a generation was trained twice, that is the later one."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self._lines: dict[int, dict[int, Line]] = defaultdict(dict)
        self._origins: dict[int, int] = {}
        self._samples: Counter[str] = Counter()
        self._mixture: dict[int, MixtureScore] = {}

    def add(self, text: bytes) -> None:
        for line in sorted(_parse(text), key=lambda line: line.time):
            of_cell = self._lines[line.cell]
            if replaced := of_cell.get(line.generation):
                if replaced.time >= line.time:
                    continue
                self._samples[replaced.trainer] -= replaced.samples
            of_cell[line.generation] = line
            parent, trainer = line.parent.generator, line.trainer
            line.origin = self._origins[line.cell] = self._origins.get(parent, parent)
            self._samples[trainer] += line.samples
            self.names[trainer] = line.node
            if line.mixture:
                self._mixture[line.mixture.generation] = line.mixture

    def completed(self, cell: CellStatus) -> CellStatus:
        """A cell that nobody holds, as its last line describes it, unless more is known of it."""
        lines = self._lines[cell["cell"]]
        if cell["owner"] or not lines or max(lines) < cell["generation"]:
            return cell
        last = lines[max(lines)]
        return cell | {
            "generation": last.generation,
            "score": last.score,
            "machine": last.trainer,
            "node": last.node,
        }

    def curves(self, cells: Sequence[CellStatus], machines: Mapping[str, str]) -> dict[str, Any]:
        """Each cell's figures up to its present generation: later ones were lost with a node.

        `machines` gives the machine that a name stands for, in logs that have only names.
        """
        reached = [self._reached(cell) for cell in cells]
        generations = _frames(max(reached, default=0), len(cells))
        columns = []
        for cell, last in enumerate(reached):
            lines = [self._lines[cell].get(each) if each <= last else None for each in generations]
            columns.append(_columns(lines, machines))
        scores = [self._mixture[generation] for generation in sorted(self._mixture)]
        return {
            "generations": generations,
            "cells": columns,
            "mean": _means([each["score"] for each in columns], len(generations)),
            "mixture": {
                "generations": [each.generation for each in scores],
                "scores": [_rounded(each.score) for each in scores],
                "floor": _rounded(scores[-1].floor) if scores else None,
            },
            "shares": self._shares(reached, machines),
        }

    def _reached(self, cell: CellStatus) -> int:
        """A cell that waits for a new owner keeps its curve until it has one."""
        return cell["generation"] or max(self._lines[cell["cell"]], default=0)

    def _shares(self, reached: Sequence[int], machines: Mapping[str, str]) -> dict[str, float]:
        """Each machine's part of the samples that were trained on, in generations that stand.

        They sum to less than 1 if lines are missing, as those of a node that died are.
        """
        samples, logged = self._samples.copy(), 0
        for cell, generation in enumerate(reached):
            lines = self._lines[cell]
            lost = [line for number, line in lines.items() if number > generation]
            logged += len(lines) - len(lost)
            for line in lost:
                samples[line.trainer] -= line.samples
        whole = samples.total() * sum(reached) / max(1, logged)
        shares: dict[str, float] = defaultdict(float)
        for trainer, count in samples.items():
            shares[machines.get(trainer, trainer)] += count / max(1, whole)
        return shares


def _parse(text: bytes) -> list[Line]:
    """Passes over lines that are torn or not a log's."""
    with suppress(ValueError):
        return _DECODER.decode_lines(text)
    lines = []
    for line in text.splitlines():
        with suppress(ValueError):
            lines.append(_DECODER.decode(line))
    return lines


def _frames(last: int, cells: int) -> list[int]:
    """The generations that are shown: the first, the last, and evenly spaced ones between."""
    if not last:
        return []
    most = min(_MOST_FRAMES, max(_FEWEST_FRAMES, _MOST_POINTS // cells))
    # A power of two, so that the frames stay the same while the run grows.
    stride = 2 ** max(0, math.ceil(math.log2(last / most)))
    return sorted({1, *range(stride, last, stride), last})


def _columns(lines: Sequence[Line | None], machines: Mapping[str, str]) -> dict[str, list[Any]]:
    """One list for each figure, with None where a line is missing."""
    return {
        "score": [line and _rounded(line.score) for line in lines],
        "generatorLoss": [line and _rounded(line.losses.generator) for line in lines],
        "discriminatorLoss": [line and _rounded(line.losses.discriminator) for line in lines],
        "generatorRate": [line and _rounded(line.learning_rates.generator) for line in lines],
        "discriminatorRate": [
            line and _rounded(line.learning_rates.discriminator) for line in lines
        ],
        "machine": [line and machines.get(line.trainer, line.trainer) for line in lines],
        "parent": [line and line.parent.generator for line in lines],
        "origin": [line and line.origin for line in lines],
    }


def _means(scores: Sequence[list[Any]], frames: int) -> list[float | None]:
    """The cells' mean score in each frame that lacks none, since cells that lag would bend it."""
    by_frame = zip(*(of_cell for of_cell in scores if any(of_cell)), strict=True)
    return [None if None in each else _rounded(fmean(each)) for each in by_frame] or [None] * frames


def _rounded(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")
