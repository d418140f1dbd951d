"""What one sample is, and how its stored values relate to those that networks see."""

import math
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

MAX_VALUES = 2**22


class Space(BaseModel):
    """Images are uint8 H×W×C and vectors float32 D. Networks see (stored − shift) / scale."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    shape: Annotated[tuple[PositiveInt, ...], Field(max_length=3)]
    shift: tuple[FiniteFloat, ...] = (127.5,)
    # Zero for a column that never varies, which then always comes back as it was.
    scale: tuple[Annotated[FiniteFloat, Field(ge=0)], ...] = (127.5,)
    columns: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.shape) not in (1, 3) or self.size > MAX_VALUES:
            raise ValueError(f"a sample is an image or a vector of at most {MAX_VALUES} values")
        if not {len(self.shift), len(self.scale)} <= {1, self.shape[-1]}:
            raise ValueError("shift and scale have one value, or one for each channel")
        return self

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def batch_on(self, device_type: str) -> int:
        """How many samples to pass through a network at once: within a CPU's caches, or enough to fill a GPU."""
        return max(16, min(2**14, (2**18 if device_type == "cpu" else 2**24) // self.size))

    @property
    def network_shape(self) -> tuple[int, ...]:
        """C×H×W for images, as torch has it."""
        return (self.shape[-1], *self.shape[:-1])
