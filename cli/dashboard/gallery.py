"""Keeps pictures of a run's samples over time, for the mixture, a cell or a class."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lipnode.cli.dashboard.feed import Feed, Moment, Subject
from lipnode.cli.dashboard.refreshing import Refreshed
from lipnode.node.errors import InputError
from lipnode.node.status import RunStatus

if TYPE_CHECKING:  # It brings torch, which the page must not wait for.
    from lipnode.cli.dashboard.drawing import Drawing, Painter

_MOST_FRAMES = 32
_SUBJECTS_KEPT = 12
# Drawing rests this many times as long as it works, since training may need the same cores.
_REST = 8
_DRAWING = threading.Lock()


class Gallery:
    def __init__(self, feed: Feed, account: Callable[[], RunStatus]) -> None:
        self._feed, self._account = feed, account
        self._painter: Painter | None = None
        self._preparation = Refreshed(self._prepare, seconds=3, patience=0)
        self._lock = threading.Lock()
        self._films = functools.lru_cache(_SUBJECTS_KEPT)(self._new_film)

    def describe(self, subject: Subject) -> dict[str, Any]:
        """The frames drawn so far. Asking has the next ones drawn."""
        film, drawing = self._film(subject)
        error = self._preparation.get().error
        if self._painter:
            error = drawing.get().error
        classes = self._painter.classes if self._painter else ()
        return {"frames": film.describe(), "classes": classes, "error": error}

    def picture(self, subject: Subject, name: str) -> bytes:
        return self._film(subject)[0].picture(name)

    def _prepare(self) -> None:
        """Import torch and read the training data, once there is something to draw."""
        run = self._account()
        if self._painter and self._painter.has_data:
            return
        if self._feed.moments(run, None):
            from lipnode.cli.dashboard.drawing import Painter

            self._painter = Painter(self._feed, run)

    def _film(self, subject: Subject) -> tuple["Film", Refreshed[None]]:
        with self._lock:
            return self._films(subject)

    def _new_film(self, subject: Subject) -> tuple["Film", Refreshed[None]]:
        film = Film()
        extend = functools.partial(self._extend, film, subject)
        return film, Refreshed(extend, seconds=2, patience=0.5, rest=_REST)

    def _extend(self, film: "Film", subject: Subject) -> None:
        """Draw the newest moment, and the newest of the earlier ones that are still missing."""
        assert self._painter
        run = self._account()
        result = self._feed.mixture_key(run) if run["state"] == "done" else None
        film.follow(run["training"], result)
        missing = [each for each in self._feed.moments(run, subject.cell) if film.lacks(each)]
        for moment in reversed(missing[-2:]):
            with _DRAWING:
                film.add(moment, self._painter.draw(moment, subject))


class Film:
    """One subject's drawings, in order of generation. The result comes last."""

    def __init__(self) -> None:
        self._frames: dict[int | None, Drawing] = {}
        self._drawn: set[Moment] = set()
        self._training: str | None = None
        self._result: str | None = None

    def follow(self, training: str | None, result: str | None) -> None:
        """Forget all of another training, and the result of a run that has since been extended."""
        if training != self._training:
            self._frames, self._drawn = {}, set()
        elif result != self._result:
            self._frames = {key: each for key, each in self._frames.items() if key is not None}
            self._drawn = {moment for moment in self._drawn if moment.generation is not None}
        self._training, self._result = training, result

    def lacks(self, moment: Moment) -> bool:
        return moment not in self._drawn

    def add(self, moment: Moment, drawing: "Drawing") -> None:
        self._drawn.add(moment)
        frames = self._frames | {moment.generation: drawing}
        generations = sorted(generation for generation in frames if generation is not None)
        if len(generations) > _MOST_FRAMES:
            del frames[_most_crowded(generations)]
        self._frames = frames

    def describe(self) -> list[dict[str, Any]]:
        frames = sorted(self._frames.items(), key=lambda item: (item[0] is None, item[0]))
        return [{"generation": generation, **drawing.facts} for generation, drawing in frames]

    def picture(self, name: str) -> bytes:
        for drawing in self._frames.values():
            if name in drawing.pictures:
                return drawing.pictures[name]
        raise InputError("that picture is no longer kept")


def _most_crowded(generations: list[int]) -> int:
    """The one whose neighbours are closest by ratio. Early on, samples change fastest."""
    triples = zip(generations, generations[1:], generations[2:], strict=False)
    return min(triples, key=lambda triple: triple[2] / max(1, triple[0]))[1]
