"""Runs a generation's steps for a stack of cells: feeds them data and noise a chunk at a time.

On a GPU a chunk of steps is captured once as a CUDA graph and then replayed.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lipnode.node.data.dataset import Dataset
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.step import Step

# A longer chunk costs memory and capture time, and delays a stop.
_MAX_CHUNK_STEPS = 12
_MAX_CHUNK_VALUES = 2**25
_CHUNKS_AHEAD = 6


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
        self._recipe, self._dataset, self._cells = recipe, dataset, cells
        self._step = Step(recipe, cells)
        every, batch = recipe.training.discriminator_every, recipe.batch_size
        longest = max(
            every, min(_MAX_CHUNK_STEPS, _MAX_CHUNK_VALUES // (cells * batch * recipe.space.size))
        )
        self._chunk = max(
            steps for steps in range(every, longest + 1, every) if recipe.steps % steps == 0
        )

        def zeros(*shape: int) -> Tensor:
            return torch.zeros(*shape, device=recipe.device, dtype=recipe.dtype)

        self._real = zeros(self._chunk, cells, batch, *recipe.space.shape).movedim(-1, 3)
        self._latents = zeros(cells, self._chunk, batch, recipe.latent)
        self._picks = zeros(self._chunk, 2, cells).long()
        self._rivals = [
            zeros(0, layout.size) for layout in (recipe.generator, recipe.discriminator)
        ]
        self._captures = capture and recipe.accelerated and recipe.device.type == "cuda"
        self._graph: torch.cuda.CUDAGraph | None = None

    def train(
        self, lessons: Sequence[TrainingInput], interrupted: Callable[[], bool] = lambda: False
    ) -> list[Trained]:
        """Take the recipe's steps, or stop after the chunk in which `interrupted` turns true."""
        recipe, step = self._recipe, self._step
        picks = self._load_rivals(lessons)
        if self._captures and self._graph is None:
            self._graph = self._capture()
        self._load(lessons)
        noise = [torch.Generator(recipe.device).manual_seed(lesson.seed) for lesson in lessons]
        rows = torch.stack([lesson.rows.view(recipe.steps, -1) for lesson in lessons], 1)
        started, in_flight = time.monotonic(), deque[torch.cuda.Event]()
        for done in range(self._chunk, recipe.steps + 1, self._chunk):
            self._real.copy_(self._dataset.batch(rows[done - self._chunk : done]))
            for latents, source in zip(self._latents, noise, strict=True):
                latents.copy_(torch.randn(latents.shape, generator=source, device=recipe.device))
            if picks is not None:
                self._picks.copy_(picks[done - self._chunk : done])
            if self._graph:
                self._graph.replay()
                # The host stays a few chunks ahead: enough that the GPU never waits, and no more, so that it can stop.
                in_flight.append(torch.cuda.Event(blocking=True))
                in_flight[-1].record()
                if len(in_flight) > _CHUNKS_AHEAD:
                    in_flight.popleft().synchronize()
            else:
                self._run_chunk()
            if interrupted():
                break
        turns = torch.tensor([[done], [done // recipe.training.discriminator_every]])
        losses, seconds = (step.loss_sums.cpu() / turns).tolist(), time.monotonic() - started
        generators = step.generator.unload([lesson.pair.generator for lesson in lessons])
        discriminators = step.discriminator.unload(
            [lesson.pair.discriminator for lesson in lessons]
        )
        averaged = recipe.training.average_decay > 0
        averages = (
            [row.clone() for row in step.average] if averaged else [g.weights for g in generators]
        )
        pairs = map(Pair, generators, discriminators, averages, step.balance[:, 0].tolist())
        return [
            Trained(pair, done, g, d, seconds) for pair, g, d in zip(pairs, *losses, strict=True)
        ]

    def _load(self, lessons: Sequence[TrainingInput]) -> None:
        step = self._step
        step.generator.load([lesson.pair.generator for lesson in lessons])
        step.discriminator.load([lesson.pair.discriminator for lesson in lessons])
        torch.stack([lesson.pair.average for lesson in lessons], out=step.average)
        step.balance.copy_(torch.tensor([[lesson.pair.balance] for lesson in lessons]))
        step.uses.copy_(
            torch.arange(len(step.uses))[:, None]
            == torch.tensor([lesson.loss for lesson in lessons])
        )
        for origin, lesson in zip(step.origins, lessons, strict=True):
            origin[:] = 0 if lesson.origin is None else lesson.origin
        step.loss_sums.zero_()
        if not self._captures:
            step.active = sorted({lesson.loss for lesson in lessons})
        # Gradient penalties draw from the device's default source.
        torch.manual_seed(lessons[0].seed + 1)

    def _load_rivals(self, lessons: Sequence[TrainingInput]) -> Tensor | None:
        """Pool all the cells' rivals, and draw which of its own each cell meets at each step."""
        if self._recipe.training.opponent != "random":
            return None
        picks = torch.zeros(self._recipe.steps, 2, self._cells, dtype=torch.long)
        pools: tuple[list[Tensor], list[Tensor]] = ([], [])
        for cell, lesson in enumerate(lessons):
            source = torch.Generator().manual_seed(lesson.seed + 2)
            for side, rivals in enumerate((lesson.rival_generators, lesson.rival_discriminators)):
                picks[:, side, cell] = len(pools[side]) + torch.randint(
                    len(rivals), (len(picks),), generator=source
                )
                pools[side].extend(rivals)
        for side, pool in enumerate(pools):
            if len(pool) > len(self._rivals[side]):
                self._rivals[side] = self._rivals[side].new_zeros(len(pool), len(pool[0]))
                self._graph = None
            self._rivals[side][: len(pool)] = torch.stack(pool)
        return picks.to(self._recipe.device)

    def _run_chunk(self) -> None:
        step, training = self._step, self._recipe.training
        for index in range(self._chunk):
            turn = index % training.discriminator_every == 0
            if training.opponent == "random":
                if turn:
                    torch.index_select(
                        self._rivals[0], 0, self._picks[index, 0], out=step.rival_generator.rows
                    )
                torch.index_select(
                    self._rivals[1], 0, self._picks[index, 1], out=step.rival_discriminator.rows
                )
            step(self._real[index], self._latents[:, index], turn)

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Steps on whatever the buffers hold, so it must come before `_load`."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._run_chunk()  # Libraries choose kernels and allocate on first use, which a capture forbids.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._run_chunk()
        torch.cuda.current_stream().wait_stream(stream)
        return graph
