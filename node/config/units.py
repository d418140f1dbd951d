"""Values as people type them: grids, durations, sizes and counts."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from lipnode.protocol.grid import MAX_CELLS, Grid

_SECONDS = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
    "d": 86400,
}
_SECONDS |= {"hr": 3600, "day": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*([a-z]+?)s?\s*(?![a-z])"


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
    text = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    parts = re.findall(_PART, text)
    # A plural is accepted, but "ms" must not pass for minutes.
    if (
        not parts
        or re.sub(_PART, "", text)
        or "ms" in text
        or any(unit not in _SECONDS for _, unit in parts)
    ):
        raise ValueError("write a duration such as 90s, 10m, 8h or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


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
