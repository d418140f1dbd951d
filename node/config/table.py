"""A table's codec: what its columns hold, how they are spelled, and the orders between them.

Every cell has a numeric value: the number itself, a time in seconds, a category's index, or NaN if
it is missing. A column's `levels` are the values that a network picks exactly, and its `curve`
describes the rest. The codec is stored with the mixture, so it holds no identifier or free text.
"""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

Kind = Literal[
    "number", "integer", "category", "boolean", "date", "datetime", "time", "identifier", "text"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
NUMERIC_KINDS = ("number", "integer")
TIME_KINDS = ("date", "datetime", "time")
LABELLED_KINDS = ("category", "boolean")
# Only whether such a cell is filled is learned. Samples hold made-up values.
PRIVATE_KINDS = ("identifier", "text")

MAX_CATEGORIES = 1000
# The values that a network sees of one row.
MAX_WIDTH = 2**16
TRUE_WORDS = ("true", "yes", "t", "y")
FALSE_WORDS = ("false", "no", "f", "n")

Share = Annotated[FiniteFloat, Field(ge=0, le=1)]
Index = Annotated[int, Field(ge=0)]
Digits = Annotated[int, Field(ge=0, le=30)]


def _flat_choices(choices: object, above: str = "") -> object:
    """Checks the `columns` setting, and rejoins a name such as Sepal.Length that `--set` split."""
    if not isinstance(choices, dict):
        return choices
    flat: dict[str, object] = {}
    for name, choice in choices.items():
        inner = _flat_choices(choice, f"{above}{name}.")
        if isinstance(inner, dict):
            flat |= inner
        elif choice in (*KINDS, "drop") or "%" in str(choice):
            flat[f"{above}{name}"] = choice
        else:
            raise ValueError(f"{above}{name} must be {', '.join(KINDS)}, drop, or a time's format")
    return dict(sorted(flat.items()))


ColumnChoices = Annotated[dict[str, str], BeforeValidator(_flat_choices)]
DecimalMark = Literal["auto", "point", "comma"]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Spelling(_Part):
    """How a column's values are written in the file."""

    missing: str = ""
    decimal_mark: Literal[".", ","] = "."
    thousands_mark: str = ""
    # The fewest decimals that are written, as the 2 of "3.50".
    padding: Digits = 0
    prefix: Annotated[str, Field(max_length=2)] = ""
    suffix: Annotated[str, Field(max_length=2)] = ""
    # For dates and times: a `strftime` format, and the offset from UTC that follows it.
    format: str = ""
    zone: str = ""


class Curve(_Part):
    """A distribution function at rising `values`: the shares `below` and `through` each."""

    values: Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]
    below: tuple[Share, ...]
    through: tuple[Share, ...]

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not len(self.values) == len(self.below) == len(self.through):
            raise ValueError("a curve has two shares for each value")
        return self


class Column(_Part):
    name: str
    kind: Kind
    # None stands for a missing value. The curve has the share that the levels leave.
    levels: tuple[FiniteFloat | None, ...] = ()
    shares: tuple[Share, ...] = ()
    curve: Curve | None = None
    labels: tuple[str, ...] = ()
    low: FiniteFloat = 0
    high: FiniteFloat = 0
    # Values are `low` plus a multiple of the step. Zero leaves them unrounded.
    step: Annotated[FiniteFloat, Field(ge=0)] = 0
    decimals: Digits | None = None
    # The levels and curve of a column that closely follows another describe the gap between them.
    follows: Index | None = None
    # A numeric identifier's made-up values count up from here, above all the real ones.
    first_serial: Annotated[int, Field(ge=0, le=10**18)] | None = None
    spelling: Spelling = Spelling()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.levels) != len(self.shares) or not self.states:
            raise ValueError("a column has a share for each level, and levels or a curve")
        indices = {None, *range(len(self.labels))}
        if self.kind in LABELLED_KINDS and (self.curve or not set(self.levels) <= indices):
            raise ValueError("a category's levels are the indices of its labels")
        return self

    @property
    def states(self) -> int:
        """How many things a cell can be: each level, and last a value on the curve."""
        return len(self.levels) + (self.curve is not None)

    @property
    def state_shares(self) -> tuple[float, ...]:
        return (*self.shares, max(0.0, 1 - sum(self.shares))) if self.curve else self.shares

    @property
    def missing_share(self) -> float:
        return self.shares[self.levels.index(None)] if None in self.levels else 0.0

    @property
    def is_ordered(self) -> bool:
        return self.kind in NUMERIC_KINDS + TIME_KINDS


class Order(_Part):
    """In every row that has both, the upper column is at least `gap` above the lower."""

    lower: Index
    upper: Index
    gap: Annotated[FiniteFloat, Field(ge=0)] = 0


class Table(_Part):
    columns: Annotated[tuple[Column, ...], Field(min_length=1)]
    # Sorted so that a column is an upper before it is a lower.
    orders: tuple[Order, ...] = ()
    rows: Annotated[int, Field(gt=0)]
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] = ","

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        bases = [column.follows for column in self.columns if column.follows is not None]
        ordered = [index for order in self.orders for index in (order.lower, order.upper)]
        if max(bases + ordered, default=0) >= len(self.columns):
            raise ValueError("an order names a column that does not exist")
        if self.width > MAX_WIDTH:
            raise ValueError(f"a row is at most {MAX_WIDTH} values wide")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def width(self) -> int:
        """How many values networks see of a row: a flag for each state, a score for each curve."""
        return sum(column.states + (column.curve is not None) for column in self.columns)
