"""The values that the settings for pictures take."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from lipnode.node.config.units import Count, Real

MAX_SIDE = 1024
MIN_SIDE = 8


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @classmethod
    def parse(cls, value: object) -> "Size":
        """Reads `64` or `96x64`."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×*]\s*(\d{1,9})\s*)?", str(value))
        if not match:
            raise ValueError("write auto, a side such as 64, or width x height such as 96x64")
        size = cls(int(match[1]), int(match[2] or match[1]))
        if any(side % 4 or not MIN_SIDE <= side <= MAX_SIDE for side in size):
            raise ValueError(f"each side is a multiple of 4 from {MIN_SIDE} to {MAX_SIDE}")
        return size


def _image_size(value: object) -> int | str:
    """Gives each size one spelling, so that it has one run id."""
    if value == "auto":
        return "auto"
    size = Size.parse(value)
    return size.width if size.width == size.height else str(size)


def _split(value: object) -> object:
    return "validation" if value in ("val", "valid") else value


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e30 < ends[0] < ends[1] < 1e30:
        raise ValueError("write [low, high], such as [0, 4095]")
    return ends


Split = Annotated[Literal["train", "validation", "test", "all"], BeforeValidator(_split)]
ImageSize = Annotated[int | str, BeforeValidator(_image_size)]
Patches = StrictBool | Annotated[Count, Field(le=10**6)]
ValueRange = Literal["auto"] | Annotated[tuple[Real, Real], AfterValidator(_rising)]
BitDepth = Literal["auto", 8]
Transparency = Literal["auto", "keep", "white", "band"]
