"""A cell between generations, and what its neighbours see of it. Nothing here is changed in place."""

from typing import Annotated, NamedTuple

from pydantic import Field, FiniteFloat
from torch import Tensor

from lipnode.node.config.schema import Section
from lipnode.node.gan.trainer import Pair
from lipnode.node.scoring.profile import Profile
from lipnode.protocol.records import Natural


class Individual(NamedTuple):
    weights: Tensor
    rate: float
    cell: int


class Centre(NamedTuple):
    """The pair at the centre of a neighbourhood."""

    cell: int
    generation: int
    generator: Individual
    discriminator: Individual
    # Of the averaged generator, once there has been a generation.
    profile: Profile | None = None


class Cell(NamedTuple):
    number: int
    generation: int
    pair: Pair
    # How many samples of its share it has read.
    position: int = 0
    score: float | None = None
    profile: Profile | None = None
    mixture_weights: tuple[float, ...] = ()
    # Since it last took another cell's generator.
    best_score: float | None = None

    @property
    def centre(self) -> Centre:
        sides = (Individual(side.weights, side.rate, self.number) for side in self.pair[:2])
        return Centre(self.number, self.generation, next(sides), next(sides), self.profile)


# The headers of the two as blobs.
Rate = Annotated[FiniteFloat, Field(gt=0)]


class CentreMeta(Section):
    cell: Natural
    generation: Natural
    rates: tuple[Rate, Rate]


class StateMeta(CentreMeta):
    steps: tuple[Natural, Natural]
    position: Natural
    balance: FiniteFloat
    best_score: FiniteFloat | None
