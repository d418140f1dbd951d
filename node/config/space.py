"""What one sample is, and how its stored values relate to those that networks see."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

from lipnode.node.config.added import added
from lipnode.node.config.table import Table

MAX_VALUES = 2**24
MAX_CHANNELS = 16
MAX_CLASSES = 2**16

PixelType = Literal["uint8", "uint16", "int16", "int32", "float32"]


class Space(BaseModel):
    """The form of a sample: H×W×C for images and D for vectors.

    Networks see (stored − shift) / scale, which for images runs from −1 to 1.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    shape: Annotated[tuple[PositiveInt, ...], Field(max_length=3)]
    shift: tuple[FiniteFloat, ...] = (127.5,)
    # Zero for a column that never varies, which then always comes back as it was.
    scale: tuple[Annotated[FiniteFloat, Field(ge=0)], ...] = (127.5,)
    columns: tuple[str, ...] = ()
    # The name of each class, by label. Empty if there are none, or they are just 0, 1, 2, ...
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = added(())
    # The type of the user's pixels. Any but uint8 is stored as float32, in the user's own units.
    pixel_type: PixelType = added("uint8")
    # Whether the last channel is opacity. Networks then see the others laid on mid-grey.
    opacity: bool = added(False)
    # Whether samples are patches of the user's pictures at full resolution.
    patches: bool = added(False)
    # Whether the user chose the range, which other data then has to share.
    chosen_range: bool = added(False)
    # A table's codec. Its rows are then stored as the codec has them, and networks see them wider.
    table: Table | None = added(None)

    @classmethod
    def of_table(cls, table: Table) -> Self:
        shape = (len(table.columns),)
        return cls(shape=shape, shift=(0,), scale=(1,), columns=table.names, table=table)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.shape) not in (1, 3) or self.size > MAX_VALUES:
            raise ValueError(f"a sample is an image or a vector of at most {MAX_VALUES} values")
        if not {len(self.shift), len(self.scale)} <= {1, self.shape[-1]}:
            raise ValueError("shift and scale have one value, or one for each channel")
        if self.opacity and not (self.is_image and self.shape[-1] in (2, 4)):
            raise ValueError("opacity follows one channel of grey or three of colour")
        if self.table and self.shape != (len(self.table.columns),):
            raise ValueError("a table's row has a value for each column")
        return self

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_type(self) -> Literal["uint8", "float32"]:
        """The type of the values in a packed dataset, and of those that a mixture returns."""
        return "uint8" if self.is_image and self.pixel_type == "uint8" else "float32"

    @property
    def network_shape(self) -> tuple[int, ...]:
        """C×H×W for images, as torch has it."""
        if self.table:
            return (self.table.width,)
        return (self.shape[-1], *self.shape[:-1])

    def batch_on(self, device_type: str) -> int:
        """How many samples a network takes at once: to fit a CPU's cache, or to fill a GPU."""
        values = 2**18 if device_type == "cpu" else 2**24
        return max(16, min(2**14, values // math.prod(self.network_shape)))
