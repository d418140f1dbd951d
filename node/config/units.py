"""Values as people type them: grids, durations, sizes and counts."""

import re
from contextlib import suppress
from typing import Annotated

import humanfriendly
from pydantic import BeforeValidator, Field, PlainSerializer

from lipnode.protocol.grid import MAX_CELLS, Grid

_NUMBER = r"\d+(?:\.\d+)?"
# Spellings that humanfriendly lacks, and that mean their first letter.
_ODD_UNIT = r"(?<![a-z])(?:(h)rs?|([hds])s)(?![a-z])"
_SPAN = rf"{_NUMBER}\s*[a-z]+\s*"


def _grid(value: object) -> Grid:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×*]\s*(\d{1,9})\s*", text)
    if not match:
        raise ValueError("write rows x columns, such as 3x3")
    grid = Grid(int(match[1]), int(match[2]))
    if not 1 <= grid.size <= MAX_CELLS:
        raise ValueError(f"a grid has 1 to {MAX_CELLS} cells")
    return grid


def parse_duration(text: str) -> float:
    """Seconds, from a bare number or from spans such as `1h30m` and `2 days`."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    # "ms" could as well be meant for minutes as for milliseconds.
    if re.fullmatch(f"({_SPAN})+", text) and "ms" not in text:
        spans = re.findall(_SPAN, re.sub(_ODD_UNIT, r"\1\2", text))
        with suppress(humanfriendly.InvalidTimespan):
            return sum(map(humanfriendly.parse_timespan, spans))
    raise ValueError("write a duration such as 90s, 10m, 8h or 1h30m")


def parse_size(text: str) -> int:
    """Bytes, from a size in binary units. A bare number is refused, since 20 may mean 20G."""
    if re.fullmatch(rf"{_NUMBER}\s*[kmgt](i?b)?", text.strip().lower()):
        return humanfriendly.parse_size(text, binary=True)
    raise ValueError("write a size such as 500M or 20G")


def _duration(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else _number(value)


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


GridSize = Annotated[Grid, BeforeValidator(_grid), PlainSerializer(str)]
Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0, le=1e9)]
Whole = Annotated[int, BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1, le=10**9)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
