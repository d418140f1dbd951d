"""A cell between generations, and what its neighbours see of it. Nothing is changed in place."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import Field, FiniteFloat
from torch import Tensor

from lipnode.node.config.schema import Section
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.trainer import Pair
from lipnode.node.scoring.profile import Profile
from lipnode.protocol.records import Natural


class Individual(NamedTuple):
    weights: Tensor
    learning_rate: float
    cell: int

    @classmethod
    def of(cls, state: NetworkState, cell: int) -> "Individual":
        return cls(state.weights, state.learning_rate, cell)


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
    # How each network's weights moved in the last generation, if the cell averages with others.
    last_steps: Sequence[Tensor] = ()

    @property
    def centre(self) -> Centre:
        generator = Individual.of(self.pair.generator, self.number)
        discriminator = Individual.of(self.pair.discriminator, self.number)
        return Centre(self.number, self.generation, generator, discriminator, self.profile)


LearningRate = Annotated[FiniteFloat, Field(gt=0)]


class CentreMeta(Section):
    """The header of a centre's blob."""

    cell: Natural
    generation: Natural
    rates: tuple[LearningRate, LearningRate]


class StateMeta(CentreMeta):
    """The header of a checkpoint's state."""

    steps: tuple[Natural, Natural]
    position: Natural
    balance: FiniteFloat
    best_score: FiniteFloat | None
