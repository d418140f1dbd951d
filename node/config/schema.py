"""Every setting of a run. The defaults are the default recipe; the presets state only what differs."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lipnode.node.config.units import Count, Fraction, GridSize, Positive, Real, Seconds, Whole
from lipnode.protocol.grid import Neighbourhood
from lipnode.protocol.runs import Limits, Name

LossName = Literal[
    "non-saturating",
    "minimax",
    "heuristic",
    "least-squares",
    "hinge",
    "wgan",
    "wgan-gp",
    "dragan",
    "began",
    "relativistic",
]
DatasetName = Literal["shapes", "ring8", "grid25", "mnist", "fashion-mnist"]
Losses = Annotated[
    tuple[LossName, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
Decay = Annotated[Fraction, Field(lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Network(Section):
    kind: Literal["perceptron", "dcgan"] = "perceptron"
    latent: Annotated[Count, Field(le=4096)] = 64
    width: Annotated[Count, Field(le=16384)] = 256
    batch_norm: bool = True
    minibatch_deviation: bool = True


class Training(Section):
    loss: Losses = ("non-saturating",)
    batch_size: Annotated[Count, Field(ge=2, le=65536)] = 100
    learning_rate: Positive = 1e-3
    betas: tuple[Decay, Decay] = (0.5, 0.99)
    discriminator_every: Annotated[Count, Field(le=16)] = 1
    opponent: Literal["selected", "random"] = "selected"
    penalty: Positive = 0.1
    average_decay: Decay = 0.995
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @model_validator(mode="after")
    def _began_stands_alone(self) -> Self:
        if "began" in self.loss and len(set(self.loss)) > 1:
            raise ValueError("began needs its own discriminator, so it cannot be listed with other losses")
        return self


class Mutation(Section):
    kind: Literal["log-normal", "gaussian", "none"] = "log-normal"
    probability: Fraction = 1.0
    scale: Positive = 0.1
    bound: Annotated[Real, Field(ge=1)] = 2.0


class Evolution(Section):
    exchange: bool = True
    selection: bool = True
    tournament: Literal["all"] | Count = "all"
    screening: bool = True
    averaging: bool = True
    fitness: Literal["average", "worst", "best"] = "average"
    measure: Literal["rank", "bce"] = "rank"
    fitness_samples: Annotated[Count, Field(ge=2, le=100_000)] = 200
    replacement: Literal["offspring", "best"] = "offspring"
    mutation: Mutation = Mutation()


class MixtureSearch(Section):
    method: Literal["fitted", "evolved"] = "fitted"
    objective: Literal["fid", "is"] = "fid"
    balance: Annotated[Real, Field(ge=0)] = 1.0
    sigma: Positive = 0.01
    snapshots: Annotated[Whole, Field(ge=0, le=64)] = 4

    @model_validator(mode="after")
    def _fitting_needs_fid(self) -> Self:
        if self.method == "fitted" and self.objective != "fid":
            raise ValueError("the objective 'is' needs the method 'evolved'")
        return self


class RunConfig(Section):
    name: Annotated[Name, Field(coerce_numbers_to_str=True)]
    dataset: DatasetName
    grid: Literal["auto"] | GridSize = "auto"
    neighbourhood: Neighbourhood = "von-neumann"
    radius: Annotated[Count, Field(le=64)] = 1
    generations: Count | None = None
    time_limit: Seconds | None = None
    min_nodes: Annotated[Count, Field(le=1024)] = 1
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    lockstep: bool = False
    samples_per_generation: Annotated[Count, Field(le=10**8)] = 60_000
    niches: Literal["auto"] | Count = "auto"
    data_fraction: Annotated[Fraction, Field(gt=0)] = 1.0
    scorer: Literal["auto", "classifier", "fourier"] = "auto"
    score_samples: Annotated[Count, Field(ge=2, le=100_000)] = 1000
    network: Network = Network()
    training: Training = Training()
    evolution: Evolution = Evolution()
    mixture: MixtureSearch = MixtureSearch()

    @property
    def limits(self) -> Limits:
        return Limits(self.generations, self.time_limit)
