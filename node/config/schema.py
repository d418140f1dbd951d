"""Every setting of a run. The presets state only what differs from these defaults.

The reference in the docs is generated from this file, with each field's docstring as its
description. The released fields' order is part of every run's id; declare a new one with `added`.
"""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lipnode.node.config.added import added
from lipnode.node.config.image_settings import (
    BitDepth,
    ImageSize,
    Patches,
    Split,
    Transparency,
    ValueRange,
)
from lipnode.node.config.table import ColumnChoices, DecimalMark
from lipnode.node.config.units import Count, Fraction, GridSize, Positive, Real, Seconds, Whole
from lipnode.protocol.grid import Neighbourhood
from lipnode.protocol.runs import Limits, Name

LOSS_NAMES = (
    *("non-saturating", "minimax", "heuristic", "least-squares", "hinge"),
    *("wgan", "wgan-gp", "dragan", "began", "relativistic"),
)
NETWORK_NAMES = ("auto", "perceptron", "dcgan", "residual", "projected", "tabular")
DATASET_NAMES = (
    "files",
    "shapes",
    "ring8",
    "grid25",
    "mnist",
    "fashion-mnist",
    "cifar10",
    "celeba",
)
ScorerName = Literal["auto", "classifier", "backbone", "random", "fourier"]
SCORER_NAMES = get_args(ScorerName)
# A cell with fewer samples than this starts to memorise them.
MIN_NICHE_SAMPLES = 2000

# A built-in or a plugin. It is only ever looked up in a table, and never imported.
PartName = Annotated[str, Field(pattern=r"^[A-Za-z][\w:-]{0,63}$")]
Losses = Annotated[
    tuple[PartName, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1, max_length=16),
]
Decay = Annotated[Fraction, Field(lt=1)]
BatchSize = Annotated[Count, Field(ge=2, le=65536)]
Symmetry = Literal["none", "mirror", "any"]
Auto = Literal["auto"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Settings(Section):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Network(Settings):
    kind: PartName = "perceptron"
    """`perceptron`, `projected`, `dcgan`, `residual`, `tabular`, a plugin's name, or `auto` to suit
    the data."""
    latent: Annotated[Count, Field(le=4096)] = 32
    """The length of a generator's input."""
    width: Annotated[Count, Field(le=16384)] | None = None
    """A perceptron's hidden units (256 if unset), or the channels of the largest maps (32 if
    unset). For `projected` it is those of the 32x32 maps, and grows with the device and the
    limit."""
    batch_norm: bool = True
    """Batch norm in the generator."""
    minibatch_deviation: bool = True
    """Judge how varied each batch is, which keeps modes from being dropped."""
    conditional: bool | None = added(None)
    """Tell the networks each sample's class. If unset, it is on for data with up to 1,000 classes,
    except with the papers' `evolved` mixtures."""
    code: Annotated[Whole, Field(ge=0, le=256)] | None = added(None)
    """The length of each picture's code, for `projected` networks. If unset, one for every 50
    pictures, from 8 to 64."""
    backbone: bool | None = added(None)
    """Judge `projected` networks on a pretrained backbone as well as on pixels. If unset, it is on
    when the backbone can be had."""

    @property
    def units(self) -> int:
        return self.width or (256 if self.kind == "perceptron" else 32)


class Training(Settings):
    loss: Losses = ("non-saturating",)
    """A loss, or a list from which each cell draws one in each generation."""
    batch_size: Auto | BatchSize = 100
    """Real samples in a step. `auto` is 100 for a perceptron, 16 for `projected` (64 on a GPU), and
    32 for a DCGAN."""
    learning_rate: Auto | Positive = 2e-3
    """Adam's first rate, for both networks. `auto` is 0.002 for a perceptron or `projected`, and
    0.001 for a DCGAN."""
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    """Adam's decay rates."""
    weight_decay: Auto | Fraction = "auto"
    """The discriminator's, as in AdamW. `auto` is 1,200 over a cell's samples, at most 0.4; less
    with `augment`, and 0 for `projected`."""
    discriminator_every: Annotated[Count, Field(le=16)] = 1
    """The discriminator steps on every nth batch."""
    opponent: Literal["selected", "random"] = "selected"
    """Train the selected pair together, or each against a random member of the neighbourhood in
    each batch."""
    penalty: Positive = 0.1
    """The weight of the gradient penalty of `wgan-gp`, `dragan` and `relativistic`."""
    augment: Auto | bool = "auto"
    """Differentiable augmentation. `auto` is on for a DCGAN under 20,000 images, for `projected`
    under 1,000, and for a perceptron under 2,000 a cell."""
    centred: Auto | bool = "auto"
    """A perceptron starts at its niche's mean, and is judged relative to it. `auto` is on, except
    for scant data."""
    average_decay: Decay = 0.995
    """The decay of the averaged generator, which is the one that is scored and kept. 0 turns it
    off."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 for images on a device with instructions for it."""
    rate_decay: Auto | Fraction = added("auto")
    """The last part of the run, over which the learning rates fall towards 0. `auto` is 0.5 for
    `projected` networks, and otherwise 0."""
    symmetry: Auto | Symmetry = added("auto")
    """`mirror` also trains on mirror images, `any` on turns too, for data with no up, and `none` on
    neither. `auto` is `mirror` for `projected` networks, unless the layout has a handedness."""

    @model_validator(mode="after")
    def _began_stands_alone(self) -> Self:
        if "began" in self.loss and len(set(self.loss)) > 1:
            raise ValueError(
                "began needs its own discriminator, so it cannot be listed with other losses"
            )
        return self


class Mutation(Settings):
    kind: Literal["log-normal", "gaussian", "none"] = "log-normal"
    """How the learning rates mutate: by a factor in each generation, or by a sum in each batch as
    in the papers."""
    probability: Fraction = 1.0
    """The chance of each mutation."""
    scale: Annotated[Positive, Field(le=10)] = 0.1
    """The deviation of a mutation: of the rate's logarithm, or of the rate itself."""
    bound: Annotated[Real, Field(ge=1)] = 1.5
    """Rates stay within this factor of `training.learning_rate`."""


class Evolution(Settings):
    exchange: bool = True
    """Whether cells see their neighbours' progress."""
    selection: bool = True
    """Whether a cell may go on from a neighbour's networks."""
    screening: bool = True
    """A neighbour enters a tournament only if it scores clearly better on this cell's niche, or the
    cell is ruined."""
    tournament: Literal["all"] | Count = "all"
    """How many of the entrants are drawn to compete."""
    averaging: bool = True
    """Neighbours that share a niche average their weights before each generation."""
    fitness: Literal["average", "worst", "best"] = "average"
    """How a network's results against all its opponents combine."""
    measure: Literal["rank", "bce"] = "rank"
    """One result: how often a fake outscores a real sample, which compares across losses, or the
    cross-entropy."""
    fitness_samples: Annotated[Count, Field(ge=2, le=100_000)] = 200
    """Samples for each such result."""
    replacement: Literal["offspring", "best"] = "offspring"
    """The new centre: always the trained pair, or on each side the fitter of it and the old
    centre."""
    mutation: Mutation = Mutation()


class MixtureSearch(Settings):
    method: Literal["fitted", "evolved"] = "fitted"
    """Fit weights over the whole grid at the end, or evolve each neighbourhood's and take the best
    neighbourhood."""
    objective: Literal["fid", "is"] = "fid"
    """What `evolved` weights are judged by."""
    balance: Annotated[Real, Field(ge=0)] = 1.0
    """How much the balance of classes counts beside FID, for `fitted` weights; of niches, for
    unlabelled images."""
    sigma: Positive = 0.01
    """The deviation of a mutation of `evolved` weights."""
    snapshots: Annotated[Whole, Field(ge=0, le=64)] = 4
    """Earlier generators that each cell keeps, the best among them, for the mixture and for
    `assemble`."""

    @model_validator(mode="after")
    def _fitting_needs_fid(self) -> Self:
        if self.method == "fitted" and self.objective != "fid":
            raise ValueError("the objective 'is' needs the method 'evolved'")
        return self


class DataSettings(Settings):
    dataset: PartName
    """`files` for whatever `--data` names, a built-in dataset, `torchvision:NAME`, or a plugin's
    name."""
    split: Split = "train"
    """Which part of the data to use: `train`, `validation`, `test` or `all`."""
    image_size: ImageSize = "auto"
    """A side or `WxH`, in multiples of 4 up to 1,024. `auto` keeps the shape, at about 64x64."""
    patches: Patches = added(False)
    """Train on random patches at full resolution: `true`, or how many to cut from each picture."""
    value_range: ValueRange = added("auto")
    """`[low, high]`: the values that are black and white. `auto` is the data's, less outliers."""
    bit_depth: BitDepth = added("auto")
    """`8` brings deeper pictures to 8 bits. `auto` keeps their depth and their units."""
    transparency: Transparency = added("auto")
    """Learn opacity, lay pictures on white, or take it as a band. `auto` keeps it unless rare."""
    class_column: Annotated[str, Field(max_length=256, coerce_numbers_to_str=True)] = added("auto")
    """The column of a metadata or Parquet file that holds pictures' classes, or `none` for none."""
    columns: ColumnChoices = added({})
    """A [table's column](tables.md#columns) by name: its kind, its time format, or `drop`."""
    decimal_mark: DecimalMark = added("auto")
    """What starts the decimals in a table whose numbers leave it open, such as 1,234."""


class RunConfig(DataSettings):
    name: Annotated[Name, Field(coerce_numbers_to_str=True)]
    """Names the run and its default folder. It defaults to the preset's or the file's name."""
    grid: Auto | GridSize = "auto"
    """Rows x columns. `auto` gives each core or GPU at hand equally many cells, about 12 in all if
    the data allows. `projected` networks get a cell for each GPU, or for every four cores."""
    neighbourhood: Neighbourhood = "von-neumann"
    """A `ring` runs through the cells in order of number."""
    radius: Annotated[Count, Field(le=64)] = 1
    """The neighbourhood's reach."""
    generations: Count | None = None
    """Each cell stops after this many."""
    time_limit: Seconds | None = None
    """Training time, such as `90s`, `10m` or `8h`. Packing, waiting and scoring the result do not
    count."""
    min_nodes: Annotated[Count, Field(le=1024)] = 1
    """The run starts when this many nodes are ready."""
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    """The source of all randomness. Only in lockstep does it fix the result."""
    lockstep: bool = False
    """Cells wait for their neighbours' previous generation, so that a seed gives the same
    weights."""
    samples_per_generation: Auto | Annotated[Count, Field(le=10**8)] = 60_000
    """Real samples that each cell trains on in a generation, rounded up to whole batches. `auto` is
    300 batches, and for `projected` 200 (600 on a GPU)."""
    niches: Auto | Count = "auto"
    """How many clusters the data is cut into. `auto` is one for each cell, but none of under 2,000
    samples; `projected` and `tabular` cells all share one."""
    data_fraction: Annotated[Fraction, Field(gt=0)] = 1.0
    """Each cell trains on its own fixed random part of its niche."""
    scorer: ScorerName = "auto"
    """`auto` is `classifier` for labelled grey images of up to 32x32, `backbone` for other images,
    and `fourier` for vectors."""
    score_samples: Annotated[Count, Field(ge=2, le=100_000)] = 1000
    """Samples behind each generation's score. The final mixture is scored on ten times as many."""
    network: Network = Network()
    training: Training = Training()
    evolution: Evolution = Evolution()
    mixture: MixtureSearch = MixtureSearch()

    @property
    def limits(self) -> Limits:
        return Limits(self.generations, self.time_limit)
