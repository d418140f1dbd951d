"""What a mixture file says about its generators."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, model_validator

from lipnode.node.config.added import added
from lipnode.node.config.schema import Network, PartName, Section
from lipnode.node.config.space import Space
from lipnode.node.store.documents import Document
from lipnode.protocol.records import Cell, Id, Label, Natural

MAX_MEMBERS = 2**15


class Member(Section):
    network: Network
    weight: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    # Where it came from.
    run: Id | None = None
    cell: Cell | None = None
    generation: Natural | None = None
    source: Label | None = None
    niche: Natural | None = added(None)
    # The factor on its noise, and on its codes' distance from the mean of their cluster.
    truncation: Annotated[FiniteFloat, Field(ge=0)] = added(1.0)


class Score(Section):
    """Figures on samples that no solver saw."""

    scorer: Label
    samples: Natural
    fid: FiniteFloat
    tvd: FiniteFloat
    # The FID of as many real samples, where that is known.
    real_fid: FiniteFloat | None = added(None)


class Manifest(Document):
    TITLE = "mixture"
    VERSION = 2

    version: int = 2
    space: Space
    members: Annotated[tuple[Member, ...], Field(min_length=1, max_length=MAX_MEMBERS)]
    dataset: PartName | None = None
    run: Id | None = None
    score: Score | None = None
    # The cells that had nothing to offer, and the part of the data in niches that no member covers.
    missing_cells: tuple[Cell, ...] = ()
    missing_data: FiniteFloat = 0
    # In a file of format 2, the SHA-256 of the rest of the manifest and of the tensors.
    checksum: str | None = added(None)

    @model_validator(mode="after")
    def _weights_sum_to_one(self) -> Self:
        if abs(sum(member.weight for member in self.members) - 1) > 1e-6:
            raise ValueError("the weights do not sum to 1")
        return self
