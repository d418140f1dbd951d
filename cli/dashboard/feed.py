"""What the board asks of the place that it shows: a cluster, or a run folder."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lipnode.node.errors import DamagedError
from lipnode.node.status import RunStatus, Status
from lipnode.node.store import log, rows

_LOG_PART_BYTES = 2**23

# How far each of a run's logs has been read.
Cursor = dict[object, int]


class View(NamedTuple):
    status: Status
    # Whether its nodes are as described now, and not as they once were.
    is_live: bool
    # Where it comes from, if that needs saying.
    note: str = ""
    # For how many seconds its writer has been silent, when it should not be.
    silence: float = 0


class Moment(NamedTuple):
    """The generators that a run had at one time: mixture files by their key, with weights."""

    # None for the result.
    generation: int | None
    parts: tuple[tuple[str, float], ...]


class Subject(NamedTuple):
    """Whose samples are drawn: with neither a cell nor a class, the whole mixture's."""

    cell: int | None = None
    class_name: str | None = None


class TrainingData(NamedTuple):
    """A packed dataset that can be read in parts, wherever it is."""

    # Takes row numbers, where the first row starts, and a row's bytes: see `store.rows.gather`.
    gather: Callable[[bytes, int, int], bytes]
    # The row numbers of a cell's niche, or None if they are all rows or not known.
    niche: Callable[[int], bytes | None]


class Feed(Protocol):
    def view(self) -> View:
        """The nodes and the open runs."""

    def stored_runs(self) -> list[RunStatus]:
        """Every stored run, oldest first, perhaps without its cells."""

    def account(self, run_id: str) -> RunStatus:
        """One run, with its cells."""

    def new_lines(self, run: RunStatus, cursor: Cursor) -> Iterator[bytes]:
        """Parts of the run's log that come after the cursor, which it moves."""

    def mixture_key(self, run: RunStatus) -> str | None:
        """Names the run's latest mixture, if it has one."""

    def moments(self, run: RunStatus, cell: int | None) -> Sequence[Moment]:
        """The generators that are still kept, of one cell or of all, oldest first."""

    def generators(self, key: str) -> bytes:
        """A mixture file."""

    def picture(self, run: RunStatus) -> bytes:
        """The PNG that the run made of itself."""

    def data(self, run: RunStatus) -> TrainingData:
        """What the run trains on."""


def follow_file(path: Path, cursor: Cursor, key: object) -> Iterator[bytes]:
    """A log file's whole lines, from where the cursor stands under `key`."""
    while part := log.read(path, cursor.get(key, 0), _LOG_PART_BYTES):
        cursor[key] = cursor.get(key, 0) + len(part)
        yield part


def gather_from(path: Path, numbers: bytes, start: int, width: int) -> bytes:
    """Rows of a packed dataset that is on this machine."""
    with path.open("rb") as file:
        return rows.gather(file.fileno(), numbers, start, width)


def manifest_of(mixture: bytes) -> dict[str, Any]:
    """Read from a safetensors header, which spares the page the wait for torch."""
    try:
        length = int.from_bytes(mixture[:8], "little")
        manifest: dict[str, Any] = json.loads(
            json.loads(mixture[8 : 8 + length])["__metadata__"]["lipnode"]
        )
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError("the mixture is damaged; `lipnode result` fetches it again") from error
    return manifest
