"""The networks for tables.

The generator draws a row column by column, each given those before it, as NADE does (Uria et al.
2016). So it has an exact likelihood, which joins its adversarial loss as in Flow-GAN (Grover et
al. 2018). A step then learns from every cell of every real row, and not only from one score a row.
The likelihood does most of the work, and the discriminator reaches only the columns' scores.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.config.table import Column, Table
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import Defaults, Facts, NetworkKind
from lipnode.node.gan.layers import Critic, activation

# A wider table's columns are drawn several at a time, since each stage costs a pass of its own.
_MOST_STAGES = 32
# Given the columns before it, a score is a mixture of this many normal distributions.
_COMPONENTS = 3
_LEAST_DEVIATION = 0.02
# The weights' prior, which is shared among the rows. It keeps the generator of a small table nearly
# linear, and so unable to learn single rows, however long it trains.
_PRIOR = 10.0
# Above this many rows the prior weakens further, or it would hide what a rare category implies.
_FEW_ROWS = 1000
_IMPOSSIBLE = -1e4
_EDGE = 1e-5


class Tabular(NetworkKind):
    conditional = False
    likelihood_weight = 4.0

    def build_generator(self, network: Network, space: Space) -> nn.Module:
        return TableGenerator(_table_of(space), network.latent, network.units)

    def build_discriminator(self, network: Network, space: Space) -> nn.Module:
        inputs, width = _table_of(space).width, network.units
        body = nn.Sequential(
            nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation()
        )
        return Critic(body, width, network.minibatch_deviation, 0)

    def sized(self, network: Network, facts: Facts, chosen_automatically: bool) -> Network:
        return network.model_copy(update={"width": network.width or 128})

    def defaults(self, facts: Facts) -> Defaults:
        return Defaults(batch_size=250, learning_rate=1e-3, niches=False, turns=1)


def _table_of(space: Space) -> Table:
    if space.table is None:
        raise InputError("network.kind tabular needs a table as --data; use auto")
    return space.table


def stages_of(count: int) -> list[list[int]]:
    """The columns that each stage draws. Those of one stage are independent given the earlier."""
    if count <= _MOST_STAGES:
        return [[column] for column in range(count)]
    # Neighbouring columns tend to be alike, and multiples of the golden ratio keep them apart.
    order = np.argsort(np.arange(count) * (1 + 5**0.5) / 2 % 1)
    # The first stages have the least to go on, so they stay the smallest.
    steps = np.arange(1, _MOST_STAGES)
    ends = steps + ((count - _MOST_STAGES) * (steps / _MOST_STAGES) ** 2).astype(int)
    return [part.tolist() for part in np.split(order, ends)]


class _Stage(nn.Module):
    """Draws some columns from the hidden units, and feeds them back.

    Its values are N × columns × (flags, padded to the longest, and then a score).
    """

    log_shares: Tensor
    curve_flags: Tensor
    spread: Tensor

    def __init__(self, columns: Sequence[Column], hidden: int) -> None:
        super().__init__()
        self.count, self.flags = len(columns), max(column.states for column in columns)
        self.has_curves = any(column.curve for column in columns)
        log_shares = np.full((self.count, self.flags), _IMPOSSIBLE, np.float32)
        curve_flags = np.zeros_like(log_shares)
        for index, column in enumerate(columns):
            log_shares[index, : column.states] = np.log(np.maximum(column.state_shares, 1e-8))
            curve_flags[index, column.states - 1] = column.curve is not None
        spread = np.linspace(-0.5, 0.5, _COMPONENTS, dtype=np.float32)
        constants = {"log_shares": log_shares, "curve_flags": curve_flags, "spread": spread}
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.head = nn.Linear(hidden, self.count * (self.flags + 3 * _COMPONENTS * self.has_curves))
        self.feedback = nn.Linear(self.count * (self.flags + 1), hidden, bias=False)
        # A new generator draws independent columns, each about as the data has it.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        nn.init.normal_(self.feedback.weight, std=0.3 / self.count**0.5)

    def draw(self, hidden: Tensor, uniform: Tensor) -> Tensor:
        logits, mixture = self._outputs(hidden)
        flags = _one_of(logits, uniform[..., :1])
        if not self.has_curves:
            return pad(flags, (0, 1))
        weights, means, deviations = self._components(mixture)
        scores = means + deviations * torch.special.ndtri(uniform[..., 2:])
        score = (scores * _one_of(weights, uniform[..., 1:2])).sum(-1, keepdim=True)
        return torch.cat([flags, score * (flags * self.curve_flags).sum(-1, keepdim=True)], -1)

    def log_likelihood(self, hidden: Tensor, values: Tensor) -> Tensor:
        logits, mixture = self._outputs(hidden)
        flags, score = values[..., :-1], values[..., -1:]
        total = (flags * logits.log_softmax(-1)).sum(-1)
        if self.has_curves:
            weights, means, deviations = self._components(mixture)
            densities = -0.5 * ((score - means) / deviations).square() - deviations.log()
            density = (weights.log_softmax(-1) + densities).logsumexp(-1)
            total = total + density * (flags * self.curve_flags).sum(-1)
        return total.sum(-1)

    def _outputs(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.head(silu(hidden)).unflatten(-1, (self.count, -1))
        return outputs[..., : self.flags] + self.log_shares, outputs[..., self.flags :]

    def _components(self, mixture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weights, means, widths = mixture.chunk(3, -1)
        return weights, means + self.spread, _LEAST_DEVIATION + 1.8 * widths.sigmoid()


def _one_of(logits: Tensor, uniform: Tensor) -> Tensor:
    """A one-hot draw. It passes no gradient back: estimates of one bias the categories' shares."""
    running = logits.detach().softmax(-1).cumsum(-1)
    passed = (running >= uniform * running[..., -1:]).to(logits.dtype)
    return passed - pad(passed[..., :-1], (1, 0))


class TableGenerator(nn.Module):
    scramble: Tensor
    gather: Tensor
    scatter: Tensor

    def __init__(self, table: Table, latent: int, hidden: int) -> None:
        super().__init__()
        stages = stages_of(len(table.columns))
        self.start = nn.Parameter(torch.zeros(hidden))
        self.stages = nn.ModuleList(
            _Stage([table.columns[index] for index in stage], hidden) for stage in stages
        )
        self._prior = _PRIOR * min(1, _FEW_ROWS / table.rows) ** 0.5 / table.rows
        gather = _places(table, stages)
        # RandomState's stream is frozen, so a stored generator always gets the same matrix.
        scramble = np.random.RandomState(0).normal(0, 16, (latent, 3 * len(table.columns)))
        constants = {
            "scramble": scramble.astype(np.float32),
            "gather": gather,
            "scatter": np.argsort(gather, kind="stable")[: table.width],
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    @property
    def _stages(self) -> list[_Stage]:
        return cast(list[_Stage], list(self.stages))

    def forward(self, inputs: Tensor, judging: bool = False) -> Tensor:
        """The rows of some latents or, when `judging`, each given row's negative log posterior."""
        if not judging:
            return self.draw(inputs)
        weights = [weight.flatten() for weight in self.parameters() if weight.ndim == 2]
        prior: Tensor = self._prior * torch.cat(weights).square().sum()
        return prior - self.log_likelihood(inputs)

    def draw(self, latents: Tensor) -> Tensor:
        # The fractional parts of large random projections are uniform and independent.
        uniform = ((latents @ self.scramble) % 1).clamp(_EDGE, 1 - _EDGE).unflatten(-1, (-1, 3))
        noises = uniform.split([stage.count for stage in self._stages], -2)
        hidden, drawn = self.start.expand(latents.shape[0], -1), []
        for stage, noise in zip(self._stages, noises, strict=True):
            drawn.append(stage.draw(hidden, noise).flatten(1))
            hidden = hidden + stage.feedback(drawn[-1])
        return torch.cat(drawn, 1).index_select(1, self.scatter)

    def log_likelihood(self, rows: Tensor) -> Tensor:
        padded = pad(rows, (0, 1)).index_select(1, self.gather)
        parts = padded.split([stage.feedback.in_features for stage in self._stages], 1)
        hidden, total = self.start.expand(len(rows), -1), rows.new_zeros(len(rows))
        for stage, values in zip(self._stages, parts, strict=True):
            total = total + stage.log_likelihood(hidden, values.unflatten(1, (stage.count, -1)))
            hidden = hidden + stage.feedback(values)
        return total


def _places(table: Table, stages: Sequence[Sequence[int]]) -> np.ndarray:
    """Where in a row each of the stages' values lies. Padding lies one past the row's end."""
    flag_starts = np.cumsum([0, *(column.states for column in table.columns)])
    score_places = flag_starts[-1] - 1 + np.cumsum([bool(c.curve) for c in table.columns])
    places: list[int] = []
    for stage in stages:
        longest = max(table.columns[index].states for index in stage)
        for index in stage:
            column = table.columns[index]
            places += range(flag_starts[index], flag_starts[index + 1])
            places += [table.width] * (longest - column.states)
            places.append(score_places[index] if column.curve else table.width)
    return np.array(places, np.int64)
