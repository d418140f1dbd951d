"""Progress of work that a command does itself."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 5

# Takes how much is done, and of how much.
Advance = Callable[[int, int], None]


@contextmanager
def meter(title: str) -> Iterator[Advance]:
    """Shows that work is going on: a bar on a terminal, and a line now and then anywhere else.

    Work that never calls the function that is yielded is shown with its time alone.
    """
    with _bar(title) if sys.stderr.isatty() else _lines(title) as advance:
        yield advance


@contextmanager
def _bar(title: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def _lines(title: str) -> Iterator[Advance]:
    started, ended = time.monotonic(), threading.Event()
    count = ""

    def advance(done: int, total: int) -> None:
        nonlocal count
        count = f"{done} of {total}, "

    def report() -> None:
        while not ended.wait(_LINE_EVERY_SECONDS):
            logger.info("%s: %s%.0fs", title, count, time.monotonic() - started)

    reporter = threading.Thread(target=report, name="meter", daemon=True)
    reporter.start()
    try:
        yield advance
    finally:
        ended.set()
        reporter.join()
