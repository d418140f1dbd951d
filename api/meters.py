"""Progress bars for work that a command does itself."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 10


@contextmanager
def meter(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total). Under a pipe it writes a plain line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as progress:
            task = progress.add_task(title, visible=False)
            yield lambda done, total: progress.update(
                task, completed=done, total=total, visible=True
            )
        return
    said_at = time.monotonic()

    def say(done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() > said_at + _LINE_EVERY_SECONDS:
            said_at = time.monotonic()
            logger.info("%s: %d of %d", title, done, total)

    yield say
