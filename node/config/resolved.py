"""A run's settings once the resolver has settled every `auto`.

Two are left to others: `image_size` was settled when the data was packed, and each device picks its
own `training.precision`. A setting that older plans lack defaults here to what they did.
"""

from typing import Annotated, Literal

from pydantic import Field

from lipnode.node.config.schema import BatchSize, RunConfig, Symmetry, Training
from lipnode.node.config.units import Count, Fraction, GridSize, Positive


class ResolvedTraining(Training):
    batch_size: BatchSize
    learning_rate: Positive
    weight_decay: Fraction
    augment: bool
    centred: bool
    rate_decay: Fraction = 0.0
    symmetry: Symmetry = "none"


class ResolvedConfig(RunConfig):
    grid: GridSize
    samples_per_generation: Annotated[Count, Field(le=10**8)]
    niches: Count
    scorer: Literal["classifier", "backbone", "random", "fourier"]
    training: ResolvedTraining
