"""What one process says about itself.

Only that process writes its record, and the highest sequence number wins.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from lipnode.protocol.grid import MAX_CELLS

MAX_MEMBERS = 2048
MAX_ADDRESSES = 16
MAX_LABEL = 500

Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Label = Annotated[str, Field(max_length=MAX_LABEL, pattern=r"^[^\p{Cc}]*$")]
Natural = Annotated[int, Field(ge=0, lt=2**53)]
Cell = Annotated[int, Field(ge=0, lt=MAX_CELLS)]

# Why a run cannot train. "input" is the user's to mend: a setting, the data or a plugin. "lost"
# means that no node has a sound copy of a file that the run needs.
FailureCause = Literal["input", "diverged", "memory", "crash", "lost"]


def as_label(text: str) -> str:
    """Any text as one line that peers accept."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return " ".join(printable.split())[:MAX_LABEL]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Claim(NamedTuple):
    """A cell that a node trains."""

    cell: Cell
    generation: Natural = 0
    # The last generation is trained, and its checkpoint is stored.
    finished: bool = False
    score: FiniteFloat | None = None
    # The weights of this generation and, in lockstep, the one before. Empty while no other process
    # needs them.
    weight_blobs: Annotated[tuple[Hash, ...], Field(max_length=2)] = ()


class Copy(NamedTuple):
    """A checkpoint that a node stores: its own, or a replica."""

    cell: Cell
    generation: Natural


class Standby(NamedTuple):
    """Why a node takes no part in its run."""

    cause: FailureCause | Literal["paused"]
    message: Label


PAUSED = Standby("paused", "paused")


class Result(Message):
    """A mixture, with a picture of its samples and the run's merged log."""

    cells: Natural
    score: FiniteFloat
    mixture: Hash
    picture: Hash
    log: Hash

    @property
    def rank(self) -> tuple[int, float, str, str, str]:
        """Lower is better. The score is the proposer's, since machines would each find another."""
        return (-self.cells, self.score, self.mixture, self.picture, self.log)

    @property
    def blobs(self) -> tuple[str, str, str]:
        return (self.mixture, self.picture, self.log)


class Record(Message):
    # Random at each start, so that clones and restarts are new members.
    id: Id
    # The same across restarts. It serves only to count machines.
    machine: Id
    name: Label
    sequence: Natural = 0
    addresses: Annotated[tuple[Label, ...], Field(max_length=MAX_ADDRESSES)] = ()
    devices: Label = ""
    # How many cells it can train at full speed at once. An automatic grid is sized by this.
    lanes: Annotated[int, Field(ge=0, le=MAX_CELLS)] = 1
    left: bool = False

    run: Id | None = None
    # Everything below belongs to this stage of the run: see `Run.stage`.
    stage: Id | None = None
    has_data: bool = False
    # Zero until the node is ready to train, and again when it is leaving or paused.
    slots: Annotated[int, Field(ge=0, le=MAX_CELLS)] = 0
    # Samples a second over all its cells, or zero before it is known.
    samples_per_second: Annotated[FiniteFloat, Field(ge=0)] = 0
    standby: Standby | None = None
    claims: Annotated[tuple[Claim, ...], Field(max_length=MAX_CELLS)] = ()
    copies: Annotated[tuple[Copy, ...], Field(max_length=MAX_CELLS)] = ()
    result: Result | None = None
