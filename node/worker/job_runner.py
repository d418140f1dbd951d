"""Does what the daemon wants of one job: takes cells in, trains them in turn, and lets them go."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch

from lipnode.node.cell.generation import Coevolution, Outcome
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer, is_worth_keeping
from lipnode.node.cell.state import Centre
from lipnode.node.config import plugins
from lipnode.node.errors import DamagedError
from lipnode.node.orders import CellCommand, DesiredState, Job, Progress, Unreadable
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Plan
from lipnode.node.store.log_line import BySide, LogLine
from lipnode.node.worker.assigned import AssignedCell
from lipnode.node.worker.capacity import capacity
from lipnode.node.worker.channel import Channel
from lipnode.node.worker.clock import Allowance, RunClock, TimeShares
from lipnode.node.worker.exchange import exchange_for
from lipnode.node.worker.faults import MOST_DIVERGENCES, DivergedError
from lipnode.node.worker.heartbeat import Activity
from lipnode.node.worker.writer import CheckpointWriter, WriteRequest

_BACKLOG_GENERATIONS = 4


class _ReadyCell(NamedTuple):
    assigned: AssignedCell
    neighbours: list[Centre]


class JobRunner:
    """Holds the cells of one job on one device, and trains a stack of them at a time."""

    def __init__(self, job: Job, blobs: Blobs, channel: Channel, activity: Activity) -> None:
        self.job = job
        self.resources = _load(job, blobs)
        # Scoring large images on a CPU takes minutes, which must not pass for a hang.
        self.resources.scorer.network.register_forward_hook(lambda *_: activity.advance())
        self.slots, largest_stack = capacity(self.resources, job.memory_share)
        self._largest_stack = min(largest_stack, job.largest_stack)
        self._channel = channel
        self._activity = activity
        self._config = self.resources.config
        self._cells: dict[int, AssignedCell] = {}
        # For each cell that was let go, the assignment that then ended.
        self._ended: dict[int, int] = {}
        self._coevolution: Coevolution | None = None
        self._serializer = CellSerializer(self.resources, blobs, job.run)
        self._exchange = exchange_for(self.resources, self._serializer, self._cells, channel.warn)
        self._writer = CheckpointWriter(
            self._serializer, self._exchange, self._report, self.resources.device
        )

        def reported() -> float:
            return channel.desired.trained_seconds

        self._clock = RunClock(job.limits, reported, activity.now)
        self._shares = TimeShares(self._clock)
        schedule = RunClock(self._exchange.schedule_limits(job.limits), reported, activity.now)
        self.fraction_done = schedule.fraction_done

    def close(self) -> None:
        self._writer.catch_up()

    def work(self, desired: DesiredState) -> bool:
        """Train one stack for one generation. Returns whether there was one to train."""
        stack_size = self._coevolution.size if self._coevolution else 1
        self._writer.catch_up(backlog=_BACKLOG_GENERATIONS * stack_size)
        self._exchange.offer(desired.neighbours)
        for number, assigned in list(self._cells.items()):
            command = desired.cells.get(number)
            if command is None or command.assignment != assigned.assignment:
                del self._cells[number]
        for number, command in desired.cells.items():
            if command.action != "hold" and self._ended.get(number) != command.assignment:
                self._apply(number, command, desired)
                self._activity.advance()
        stack = self._next_stack(desired)
        if stack:
            self._train(stack, desired)
            self._check_for_divergence()
        return bool(stack)

    def _apply(self, number: int, command: CellCommand, desired: DesiredState) -> None:
        """Take a cell in if it is new here, and let it go if it is finished or to be released."""
        assigned = self._cells.get(number)
        stored = command.checkpoint
        if stored and (assigned is None or assigned.cell.generation < stored.generation):
            assigned = self._restore(command.assignment, stored, desired)
            if assigned is None:
                return
        elif assigned is None:
            assigned = AssignedCell(command.assignment, self.resources.initial_cell(number))
        self._cells[number] = assigned

        generation = assigned.cell.generation
        reached_limit = generation >= (self.job.limits.generations or math.inf)
        if reached_limit or (desired.ending and generation > 0):
            publish = self._config.evolution.exchange
            self._writer.submit(assigned, WriteRequest(publish, checkpoint=True, finished=True))
            self._end(number, command.assignment)
        elif command.action == "release":
            self._writer.submit(assigned, WriteRequest(checkpoint=True, released=True))
            self._end(number, command.assignment)

    def _restore(
        self, assignment: int, stored: Checkpoint, desired: DesiredState
    ) -> AssignedCell | None:
        try:
            cell = self._serializer.restore(stored)
        except DamagedError as error:
            self._end(stored.cell, assignment)
            report = Unreadable(assignment=assignment, checkpoint=stored, reason=str(error))
            self._channel.send(report)
            return None
        published = {stored.generation - age: blob for age, blob in enumerate(stored.weight_blobs)}
        assigned = AssignedCell(assignment, cell, checkpoint=stored, published=published)
        publish = self._exchange.must_publish(stored.cell, desired.cells)
        self._writer.submit(assigned, WriteRequest(publish))
        return assigned

    def _end(self, number: int, assignment: int) -> None:
        self._ended[number] = assignment
        self._cells.pop(number, None)

    def _next_stack(self, desired: DesiredState) -> list[_ReadyCell]:
        """The cells that have waited longest. Stacks are of one size, so one graph serves all."""
        waiting = [
            assigned
            for number, assigned in self._cells.items()
            if desired.cells[number].action == "train"
        ]
        if not waiting:
            return []
        stacks = math.ceil(len(waiting) / self._largest_stack)
        size = math.ceil(len(waiting) / stacks)
        stack = []
        for assigned in sorted(waiting, key=lambda each: each.trained_at):
            neighbours = self._exchange.around(assigned.cell)
            if neighbours is not None:
                stack.append(_ReadyCell(assigned, neighbours))
            if len(stack) == size:
                break
        return stack

    def _train(self, stack: Sequence[_ReadyCell], desired: DesiredState) -> None:
        """Give a stack its turn: a generation, or its share of the time if that is shorter."""
        recipe = self.resources.recipe
        cells = [each.assigned.cell for each in stack]
        numbers = [cell.number for cell in cells]
        sharing = [
            number
            for number, command in desired.cells.items()
            if self._ended.get(number) != command.assignment
        ]
        youngest = min(cell.generation for cell in cells)
        turn = _Turn(self._shares.allowance(numbers, sharing, youngest), self._activity)
        neighbours = [each.neighbours for each in stack]

        on_fast_path = recipe.accelerated and recipe.device.type == "cuda"
        with self._activity.training(len(stack), on_fast_path):
            coevolution = self._coevolution_for(len(stack))
            started = self._activity.now()
            outcomes = coevolution.generation(
                cells,
                neighbours,
                lambda: self._must_stop(turn, numbers),
                lambda part: self.fraction_done(youngest + part),
            )
        seconds = self._activity.now() - started

        for (assigned, _), outcome in zip(stack, outcomes, strict=True):
            line = self._log_line(outcome, seconds, len(stack))
            if not line.partial:
                self._record(assigned, outcome, line, len(stack) * line.samples / seconds)
            elif self._keeps_partial(assigned, turn):
                self._record(assigned, outcome, line, None)
        self._shares.note_overhead(self._activity.now() - started - turn.stepping_seconds)

    def _coevolution_for(self, size: int) -> Coevolution:
        data_has_moved = self.resources.settle_data()
        if data_has_moved or self._coevolution is None or self._coevolution.size != size:
            # The old stack's memory is freed before the new one takes its own.
            self._coevolution = None
            self._coevolution = Coevolution(self.resources, size)
        return self._coevolution

    def _must_stop(self, turn: "_Turn", numbers: Sequence[int]) -> bool:
        """Whether to cut a generation short. It is asked after each chunk of steps."""
        turn.note_chunk()
        desired = self._channel.desired
        is_wanted = desired.job == self.job and any(each in desired.cells for each in numbers)
        if desired.leaving or not is_wanted:
            return True
        time_is_up = self._clock.seconds_left() == 0
        if desired.ending and not time_is_up:
            return True
        allowed = turn.allowance.least if desired.ending else turn.allowance.most
        turn.ran_out_of_time = turn.stepping_seconds >= allowed
        return turn.ran_out_of_time

    def _keeps_partial(self, assigned: AssignedCell, turn: "_Turn") -> bool:
        """Whether a generation that was cut short is kept. If not, it will be trained again."""
        is_the_cells_only_one = self._channel.desired.ending and assigned.cell.generation == 0
        if turn.ran_out_of_time or is_the_cells_only_one:
            return True
        return not self._exchange.counts_generations(self.job.limits)

    def _record(
        self, assigned: AssignedCell, outcome: Outcome, line: LogLine, speed: float | None
    ) -> None:
        """Move a cell on by a generation, and have that stored and reported."""
        cell = outcome.cell
        if outcome.diverged:
            assigned.divergences += 1
            self._channel.warn(
                f"cell {cell.number} diverged in generation {cell.generation}, "
                "and goes back to its parents"
            )
        now = time.monotonic()
        next_turn_ends = now + (now - assigned.trained_at)
        is_due = next_turn_ends - assigned.saved_at > self._exchange.checkpoint_seconds
        is_snapshot = self._config.mixture.snapshots > 0 and is_worth_keeping(cell)
        save = is_due or is_snapshot or cell.generation == 1
        self._exchange.advance(assigned, cell)
        assigned.trained_at = now
        if save:
            assigned.saved_at = now
        publish = self._exchange.must_publish(cell.number, self._channel.desired.cells)
        request = WriteRequest(publish, checkpoint=save, line=line, samples_per_second=speed)
        self._writer.submit(assigned, request)

    def _log_line(self, outcome: Outcome, seconds: float, stack_size: int) -> LogLine:
        cell = outcome.cell
        trained = outcome.trained
        recipe = self.resources.recipe
        return LogLine(
            cell=cell.number,
            generation=cell.generation,
            niche=self.resources.plan.cell_niches[cell.number],
            loss=outcome.loss,
            losses=BySide[float | None](
                generator=trained.generator_loss, discriminator=trained.discriminator_loss
            ),
            learning_rates=BySide[float | None](
                generator=cell.pair.generator.learning_rate,
                discriminator=cell.pair.discriminator.learning_rate,
            ),
            parent=BySide[int](generator=outcome.parents[0], discriminator=outcome.parents[1]),
            score=cell.score,
            scorer=self.resources.scorer.name,
            score_samples=self._config.score_samples,
            samples=trained.steps * recipe.batch_size,
            seconds=round(seconds / stack_size, 4),
            training_seconds=round(trained.seconds / stack_size, 4),
            diverged=outcome.diverged,
            partial=trained.steps < recipe.steps,
        )

    def _check_for_divergence(self) -> None:
        """Give up once every cell here has had many generations, and all of them diverged."""
        if all(
            MOST_DIVERGENCES <= assigned.divergences == assigned.cell.generation
            for assigned in self._cells.values()
        ):
            self._writer.catch_up()
            raise DivergedError

    def _report(self, progress: Progress) -> None:
        self._channel.send(progress)
        self._activity.advance()


class _Turn:
    """Times the steps of one generation, from the end of its first chunk."""

    def __init__(self, allowance: Allowance, activity: Activity) -> None:
        self.allowance = allowance
        self.stepping_seconds = 0.0
        self.ran_out_of_time = False
        self._activity = activity
        self._started: float | None = None

    def note_chunk(self) -> None:
        self._activity.advance()
        now = self._activity.now()
        if self._started is None:
            self._started = now
        self.stepping_seconds = now - self._started


def _load(job: Job, blobs: Blobs) -> RunResources:
    """Set the job's device up, and load what its cells share."""
    device = torch.device(job.device)
    plan = Plan.parse(blobs.read(job.plan))
    plugins.check(plan.config, plan.code)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = plan.config.lockstep
    resources = RunResources(plan, blobs, device)
    if not job.fast_paths:
        resources.recipe = dataclasses.replace(resources.recipe, accelerated=False)
    torch.set_num_threads(min(job.threads, resources.recipe.threads))
    return resources
