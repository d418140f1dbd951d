"""The documents that describe a run and its cells."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, FiniteFloat, model_validator

from lipnode.node.config.added import added
from lipnode.node.config.resolved import ResolvedConfig
from lipnode.node.config.schema import Network, RunConfig, Section
from lipnode.node.config.space import Space
from lipnode.node.config.units import GridSize
from lipnode.node.store.documents import Document
from lipnode.protocol.grid import MAX_CELLS
from lipnode.protocol.records import Cell, Hash, Label, Natural, Result
from lipnode.protocol.runs import Limits, Run

PIECE_BYTES = 32 * 2**20
MAX_DATASET_BYTES = 2**40


class Packed(Section):
    """A dataset's blob, and the hash of each piece so that pieces can come from any peer."""

    blob: Hash
    size: Annotated[int, Field(gt=0, le=MAX_DATASET_BYTES)]
    pieces: tuple[Hash, ...]
    space: Space
    count: Natural
    # Where in the file the samples begin.
    start: Natural

    @property
    def width(self) -> int:
        """The bytes of one sample."""
        return self.space.size * (1 if self.space.stored_type == "uint8" else 4)

    @property
    def end(self) -> int:
        """Where in the file the samples end, and any labels begin."""
        return self.start + self.count * self.width

    @property
    def has_labels(self) -> bool:
        return self.size > self.end

    @property
    def label_pieces(self) -> range:
        """The pieces that hold the labels."""
        return range(self.end // PIECE_BYTES, len(self.pieces)) if self.has_labels else range(0)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.pieces) != -(-self.size // PIECE_BYTES) or self.end > self.size:
            raise ValueError("the pieces or the samples do not fit the size")
        return self


class Ancestor(Section):
    """Weights that cells start from: a checkpoint's state, or a mixture file of one generator."""

    kind: Literal["checkpoint", "generator"]
    blob: Hash


class _Described(Document):
    config: RunConfig
    data: Packed
    # The hash of each plugin's source.
    code: dict[Label, Hash] = Field(default_factory=dict)
    ancestors: Annotated[tuple[Ancestor, ...], Field(max_length=MAX_CELLS)] = ()


class Request(_Described):
    """What was asked for, less the limits and `min_nodes`. Its hash is the run's identity."""

    TITLE = "run request"

    def encode(self) -> bytes:
        """Defaults are written out, so that a release with other defaults reads the same run."""
        return self.model_dump_json(
            exclude={"config": {"generations", "time_limit", "min_nodes"}}
        ).encode()


class Niche(Section):
    # Its part of the data, not counting what it shares with others.
    size: FiniteFloat
    # The blob of its row numbers, or none for all rows.
    rows: Hash | None = None
    # The hash of each portion of its samples, if the dataset is large enough to fetch by niche.
    portions: tuple[Hash, ...] = ()
    # The density of its samples' conditions, if the networks take any.
    density: Hash | None = added(None)


class Plan(_Described):
    """A run's request with nothing left automatic."""

    TITLE = "run plan"

    config: ResolvedConfig
    grid: GridSize
    scorer: Hash
    scorer_name: Label
    niches: tuple[Niche, ...]
    cell_niches: tuple[Natural, ...]
    # The name of each class, by label, also where the data only numbers them.
    classes: tuple[str, ...] = added(())
    # The frozen network that gives each picture its code and its features.
    encoder: Hash | None = added(None)

    @model_validator(mode="after")
    def _every_cell_has_a_niche(self) -> Self:
        if len(self.cell_niches) != self.grid.size or set(self.cell_niches) != set(
            range(len(self.niches))
        ):
            raise ValueError("every cell has a niche, and every niche a cell")
        return self

    @property
    def network(self) -> Network:
        return self.config.network

    @property
    def blobs(self) -> tuple[str, ...]:
        of_niches = [blob for niche in self.niches for blob in (niche.rows, niche.density)]
        return tuple(blob for blob in (self.scorer, self.encoder, *of_niches) if blob)

    @property
    def space(self) -> Space:
        """The data's space, with every class named."""
        return self.data.space.model_copy(update={"classes": self.classes})

    def niche(self, cell: int) -> Niche:
        return self.niches[self.cell_niches[cell]]

    def share_of(self, cell: int) -> float:
        """A cell's part of the data: its niche's, divided among the cells that have that niche."""
        return self.niche(cell).size / self.cell_niches.count(self.cell_niches[cell])

    def neighbours(self, cell: int) -> tuple[int, ...]:
        return self.grid.neighbours(cell, self.config.neighbourhood, self.config.radius)


class Snapshot(Section):
    generation: Natural
    score: FiniteFloat
    # A mixture file of one member.
    generator: Hash
    profile: Hash


class Checkpoint(Section):
    """One checkpoint of a cell: all that is needed to go on training it, or to mix it in."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    cell: Cell
    generation: Natural
    state: Hash
    preview: Hash
    # Oldest first. The last is this generation's.
    snapshots: Annotated[tuple[Snapshot, ...], Field(min_length=1, max_length=65)]
    # The evolved weights of the cell and then its neighbours, in order of number.
    mixture_weights: Annotated[tuple[FiniteFloat, ...], Field(max_length=MAX_CELLS)] = ()
    # In lockstep, what the cell had published: neighbours may still be waiting for it.
    weight_blobs: Annotated[tuple[Hash, ...], Field(max_length=2)] = Field((), alias="weights")

    @property
    def blobs(self) -> tuple[str, ...]:
        kept = (
            blob for snapshot in self.snapshots for blob in (snapshot.generator, snapshot.profile)
        )
        return (self.state, self.preview, *kept, *self.weight_blobs)


class Checkpoints(Document):
    """Several cells' newest checkpoints, or one cell's last two with the newest first."""

    TITLE = "list of checkpoints"

    files: Annotated[tuple[Checkpoint, ...], Field(max_length=MAX_CELLS)] = ()


class StoredRun(Document):
    TITLE = "stored run"
    # Format 2 tells trainings apart, and has failures.
    VERSION = 2

    version: int = 2
    run: Run
    # By stage, oldest first: extending a run keeps its earlier mixtures.
    results: dict[str, Result] = Field(default_factory=dict)

    @property
    def result(self) -> Result | None:
        return self.results.get(self.run.stage)


class Submission(Document):
    TITLE = "submission"

    request: Hash
    limits: Limits
    min_nodes: Natural
    again: bool
    # Only say which run this would be.
    dry: bool = False


class RunList(Document):
    TITLE = "list of runs"

    runs: tuple[StoredRun, ...]
    # In bytes, and counting in full a dataset that runs share.
    sizes: dict[str, int] = Field(default_factory=dict)
