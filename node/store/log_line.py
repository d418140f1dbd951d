"""One line of `log.jsonl`: what one generation of one cell did."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Value = TypeVar("Value")


class BySide(BaseModel, Generic[Value]):
    model_config = ConfigDict(frozen=True)

    generator: Value
    discriminator: Value


class MixtureScore(BaseModel):
    """The score of the whole grid's mixture while it trains."""

    model_config = ConfigDict(frozen=True)

    generation: int
    score: float | None
    floor: float | None
    samples: int


class LogLine(BaseModel):
    """Fields that a later release adds are ignored. NaN and infinity are written as null."""

    model_config = ConfigDict(frozen=True)

    cell: int
    # Counted from 1.
    generation: int
    niche: int
    # The name of the loss that was trained with.
    loss: str
    losses: BySide[float | None]
    learning_rates: BySide[float | None]
    # The cells that the two networks descend from.
    parent: BySide[int]
    # FID on the cell's niche.
    score: float | None
    scorer: str
    score_samples: int
    samples: int
    seconds: float
    training_seconds: float
    diverged: bool
    # The generation was cut short, and `samples` says how far it got.
    partial: bool = False
    # The daemon fills in these.
    node: str = ""
    machine: str | None = Field(default=None, exclude_if=lambda value: value is None)
    mixture: MixtureScore | None = Field(default=None, exclude_if=lambda value: value is None)
    time: float = 0
    version: Literal[1] = 1

    def encode(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def parse_lines(text: bytes) -> Iterator[LogLine]:
    """The lines of a log, leaving out any that are torn or damaged."""
    for line in text.splitlines():
        with suppress(ValidationError):
            yield LogLine.model_validate_json(line)
