"""Runs a generation's steps for a stack of cells, and feeds them data and noise a chunk at a time.

On a GPU a chunk of steps is captured once as a CUDA graph and then replayed.
"""

import functools
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from lipnode.node.data.dataset import Dataset
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.batch import Batch
from lipnode.node.gan.feed import Feed
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.step import Step

# A longer chunk costs memory and capture time, and delays a stop.
_MAX_CHUNK_STEPS = 12
_MAX_CHUNK_VALUES = 2**25
_CHUNKS_AHEAD = 6
# The part of its learning rate that is left at the limit. Cells that start late must still learn.
_LEAST_RATE = 0.03


class Pair(NamedTuple):
    generator: NetworkState
    discriminator: NetworkState
    average: Tensor
    balance: float = 0.0


class TrainingInput(NamedTuple):
    """One cell's training for one generation."""

    pair: Pair
    rows: Tensor  # the dataset's rows for all the steps, in order
    seed: int
    loss: int = 0  # an index into the run's losses
    rival_generators: Sequence[Tensor] = ()
    rival_discriminators: Sequence[Tensor] = ()
    origin: Tensor | None = None  # the mean sample, in a centred recipe


class Trained(NamedTuple):
    pair: Pair
    steps: int
    generator_loss: float
    discriminator_loss: float
    seconds: float  # that the whole stack spent on its steps


class Trainer:
    def __init__(self, recipe: Recipe, dataset: Dataset, cells: int, capture: bool = True) -> None:
        self._recipe, self._cells = recipe, cells
        self.feed = Feed(recipe, dataset)
        self._step = Step(recipe, cells)
        self._chunk = _chunk_steps(recipe, cells)
        # A graph reads its inputs from these, which stay where they are.
        self._real: Batch | None = None
        like = {"device": recipe.device, "dtype": recipe.dtype}
        self._noise = torch.zeros(cells, self._chunk, recipe.batch_size, recipe.latent, **like)  # type: ignore[call-overload]
        self._picks = torch.zeros(self._chunk, 2, cells, dtype=torch.long, device=recipe.device)
        self._rivals = [
            self._noise.new_zeros(0, layout.size)
            for layout in (recipe.generator, recipe.discriminator)
        ]
        self._captures = capture and recipe.accelerated and recipe.device.type == "cuda"
        self._graph: torch.cuda.CUDAGraph | None = None
        self._in_flight: deque[torch.cuda.Event] = deque()

    def train(
        self,
        inputs: Sequence[TrainingInput],
        interrupted: Callable[[], bool] = lambda: False,
        progress: Callable[[float], float] = lambda _: 0.0,
    ) -> list[Trained]:
        """Take the recipe's steps, or stop after the chunk in which `interrupted` turns true.

        Given the part of these steps that is done, `progress` says how far the run is towards its
        limit, from 0 to 1.
        """
        recipe, step = self._recipe, self._step
        picks = self._load_rivals(inputs)
        rows = torch.stack([each.rows.view(recipe.steps, -1) for each in inputs], 1)
        if self._captures and self._graph is None:
            self._real = self.feed.batch(rows[: self._chunk])
            self._graph = self._capture()
        self._load(inputs)
        rngs = [torch.Generator(recipe.device).manual_seed(each.seed) for each in inputs]
        optimisers = (step.generator, step.discriminator)
        full_rates = [optimiser.learning_rates.clone() for optimiser in optimisers]
        started, done = time.monotonic(), 0
        for real in self.feed.chunks(rows, self._chunk):
            for noise, rng in zip(self._noise, rngs, strict=True):
                noise.copy_(torch.randn(noise.shape, generator=rng, device=recipe.device))
            if picks is not None:
                self._picks.copy_(picks[done : done + self._chunk])
            if decay := recipe.training.rate_decay:
                part = min(1, max(_LEAST_RATE, (1 - progress(done / recipe.steps)) / decay))
                for optimiser, rates in zip(optimisers, full_rates, strict=True):
                    torch.mul(rates, part, out=optimiser.learning_rates)
            self._advance(real)
            done += self._chunk
            if interrupted():
                break
        turns = torch.tensor([[done], [done // recipe.training.discriminator_every]])
        losses = (step.loss_sums.cpu() / turns).T.tolist()
        seconds = time.monotonic() - started
        return [
            Trained(pair, done, generator_loss, discriminator_loss, seconds)
            for pair, (generator_loss, discriminator_loss) in zip(
                self._unload(inputs), losses, strict=True
            )
        ]

    def _load(self, inputs: Sequence[TrainingInput]) -> None:
        step = self._step
        step.generator.load([each.pair.generator for each in inputs])
        step.discriminator.load([each.pair.discriminator for each in inputs])
        torch.stack([each.pair.average for each in inputs], out=step.average)
        step.balance.copy_(torch.tensor([[each.pair.balance] for each in inputs]))
        losses = [each.loss for each in inputs]
        step.uses.copy_(torch.arange(len(step.uses))[:, None] == torch.tensor(losses))
        for origin, each in zip(step.origins, inputs, strict=True):
            origin[:] = 0 if each.origin is None else each.origin
        step.loss_sums.zero_()
        if not self._captures:
            step.active = sorted(set(losses))
        # Augmentation and gradient penalties draw from the device's default source.
        torch.manual_seed(inputs[0].seed + 1)

    def _unload(self, inputs: Sequence[TrainingInput]) -> list[Pair]:
        step = self._step
        generators = step.generator.unload([each.pair.generator for each in inputs])
        discriminators = step.discriminator.unload([each.pair.discriminator for each in inputs])
        if self._recipe.training.average_decay:
            averages = [row.clone() for row in step.average]
        else:
            averages = [generator.weights for generator in generators]
        return list(map(Pair, generators, discriminators, averages, step.balance[:, 0].tolist()))

    def _load_rivals(self, inputs: Sequence[TrainingInput]) -> Tensor | None:
        """Pool all the cells' rivals, and draw which of its own each cell meets at each step."""
        if self._recipe.training.opponent != "random":
            return None
        picks = torch.zeros(self._recipe.steps, 2, self._cells, dtype=torch.long)
        pools: tuple[list[Tensor], list[Tensor]] = ([], [])
        for cell, each in enumerate(inputs):
            rng = torch.Generator().manual_seed(each.seed + 2)
            for side, rivals in enumerate((each.rival_generators, each.rival_discriminators)):
                drawn = torch.randint(len(rivals), (len(picks),), generator=rng)
                picks[:, side, cell] = len(pools[side]) + drawn
                pools[side].extend(rivals)
        for side, pool in enumerate(pools):
            if len(pool) > len(self._rivals[side]):
                self._rivals[side] = self._rivals[side].new_zeros(len(pool), len(pool[0]))
                self._graph = None
            self._rivals[side][: len(pool)] = torch.stack(pool)
        return picks.to(self._recipe.device)

    def _advance(self, real: Batch) -> None:
        """Take one chunk of steps."""
        if self._graph is None or self._real is None:
            self._run_chunk(real)
            return
        for target, tensor in zip(self._real.tensors(), real.tensors(), strict=True):
            target.copy_(tensor)
        self._graph.replay()
        # The host stays far enough ahead that the GPU never waits, and near enough to stop it.
        self._in_flight.append(torch.cuda.Event(blocking=True))
        self._in_flight[-1].record()
        if len(self._in_flight) > _CHUNKS_AHEAD:
            self._in_flight.popleft().synchronize()

    def _run_chunk(self, real: Batch) -> None:
        step, training = self._step, self._recipe.training
        for index in range(self._chunk):
            turn = index % training.discriminator_every == 0
            if training.opponent == "random":
                generators, discriminators = self._picks[index]
                if turn:
                    rows = step.rival_generator.rows
                    torch.index_select(self._rivals[0], 0, generators, out=rows)
                rows = step.rival_discriminator.rows
                torch.index_select(self._rivals[1], 0, discriminators, out=rows)
            step(real.map(itemgetter(index)), self._noise[:, index], turn)

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Capture a chunk. This steps on whatever weights are there, so it comes before `_load`."""
        assert self._real
        stream = _capture_stream(self._recipe.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            # Libraries choose kernels and allocate on first use, which a capture forbids.
            self._run_chunk(self._real)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._run_chunk(self._real)
        torch.cuda.current_stream().wait_stream(stream)
        return graph


def _chunk_steps(recipe: Recipe, cells: int) -> int:
    """The longest chunk that divides a generation and holds whole turns of the discriminator."""
    every = recipe.training.discriminator_every
    values = cells * recipe.batch_size * math.prod(recipe.space.network_shape)
    longest = max(every, min(_MAX_CHUNK_STEPS, _MAX_CHUNK_VALUES // values))
    if recipe.encoder:  # Its steps are long, and its features large.
        longest = every * (1 if recipe.device.type == "cpu" else 2)
    return max(steps for steps in range(every, longest + 1, every) if recipe.steps % steps == 0)


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for all captures. torch deals out 32 in turn, so a new one might be in use."""
    return torch.cuda.Stream(device)
