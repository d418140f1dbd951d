"""Carries out a worker's orders for one job: takes cells in, trains them in turn, and lets them go."""

import dataclasses
import math
import time

import torch

from lipnode.node.cell.generation import Coevolution, Outcome
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.serializer import CellSerializer, is_milestone
from lipnode.node.cell.state import Centre
from lipnode.node.config import plugins
from lipnode.node.errors import DamagedError
from lipnode.node.orders import Job, Notice, Order, Orders, Unreadable
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Plan
from lipnode.node.worker.capacity import capacity
from lipnode.node.worker.channel import Channel
from lipnode.node.worker.neighbours import Neighbours
from lipnode.node.worker.writer import AssignedCell, CheckpointWriter, Entry

# The most training that a crash may cost, unless one generation is longer.
CHECKPOINT_SECONDS = 30


class JobRunner:
    def __init__(self, job: Job, blobs: Blobs, channel: Channel) -> None:
        device, plan = torch.device(job.device), Plan.parse(blobs.read(job.plan))
        plugins.check(plan.config, plan.code)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.deterministic = plan.config.lockstep
        self.job, self.resources = job, RunResources(plan, blobs, device)
        if not job.fast_paths:
            self.resources.recipe = dataclasses.replace(self.resources.recipe, accelerated=False)
        # Scoring large images on a CPU takes minutes, which must not pass for a hang.
        self.resources.scorer.network.register_forward_hook(lambda *_: channel.beat())
        self.slots, largest_stack = capacity(self.resources, job.memory_share)
        self.stack_size = 1
        self._largest_stack = min(largest_stack, job.largest_stack)
        self._channel, self._config = channel, plan.config
        self._serializer = CellSerializer(self.resources, blobs, job.run)
        self._scribe = CheckpointWriter(self._serializer, channel, device, plan.config.lockstep)
        self._tenants: dict[int, AssignedCell] = {}
        self._ended: dict[int, int] = {}
        self._neighbours = Neighbours(self.resources, self._serializer, self._tenants, self._warn)
        self._coevolution: Coevolution | None = None

    def close(self) -> None:
        self._scribe.catch_up()

    def work(self, orders: Orders) -> bool:
        """Train one stack for one generation. Returns whether there was one to train."""
        self._scribe.catch_up(backlog=4 * self.stack_size)
        self._neighbours.offer(orders.neighbours)
        for number, tenant in list(self._tenants.items()):
            if number not in orders.cells or orders.cells[number].tenure != tenant.tenure:
                del self._tenants[number]
        for number, order in orders.cells.items():
            if order.action != "hold" and self._ended.get(number) != order.tenure:
                self._tend(number, order, orders)
                self._channel.beat()
        ready = self._next_stack(orders)
        if ready:
            self._train(ready, orders)
        return bool(ready)

    def _tend(self, number: int, order: Order, orders: Orders) -> None:
        tenant, files = self._tenants.get(number), order.checkpoint
        if files and (tenant is None or tenant.cell.generation < files.generation):
            try:
                tenant = AssignedCell(order.tenure, self._serializer.restore(files), files=files)
            except DamagedError as error:
                self._end(number, order.tenure)
                self._channel.send(
                    Unreadable(tenure=order.tenure, checkpoint=files, reason=str(error))
                )
                return
            tenant.published = {
                files.generation - age: blob for age, blob in enumerate(files.weights)
            }
            self._scribe.record(tenant, Entry(publish=self._is_watched(number, orders)))
        elif tenant is None:
            tenant = AssignedCell(order.tenure, self.resources.newborn(number))
        self._tenants[number] = tenant
        generation = tenant.cell.generation
        if generation >= (self.job.generations or math.inf) or (orders.ending and generation):
            self._scribe.record(
                tenant,
                Entry(publish=self._config.evolution.exchange, checkpoint=True, finished=True),
            )
            self._end(number, order.tenure)
        elif order.action == "release":
            self._scribe.record(tenant, Entry(checkpoint=True, released=True))
            self._end(number, order.tenure)

    def _end(self, number: int, tenure: int) -> None:
        self._ended[number] = tenure
        self._tenants.pop(number, None)

    def _next_stack(self, orders: Orders) -> list[tuple[AssignedCell, list[Centre]]]:
        """The cells that have waited longest, in stacks of equal size so that one captured graph serves them all."""
        waiting = [
            tenant
            for number, tenant in self._tenants.items()
            if orders.cells[number].action == "train"
        ]
        size = math.ceil(len(waiting) / max(1, math.ceil(len(waiting) / self._largest_stack)))
        ready: list[tuple[AssignedCell, list[Centre]]] = []
        for tenant in sorted(waiting, key=lambda tenant: tenant.trained_at):
            if len(ready) < size and (around := self._neighbours.around(tenant.cell)) is not None:
                ready.append((tenant, around))
        return ready

    def _train(self, ready: list[tuple[AssignedCell, list[Centre]]], orders: Orders) -> None:
        tenants, self.stack_size = [tenant for tenant, _ in ready], len(ready)
        if (
            self.resources.settle_data()
            or self._coevolution is None
            or self._coevolution.size != len(ready)
        ):
            self._coevolution = (
                None  # Frees the old stack's memory before the new one takes its own.
            )
            self._coevolution = Coevolution(self.resources, len(ready))

        def interrupted() -> bool:
            self._channel.beat()
            now = self._channel.orders
            unwanted = now.job != self.job or not any(
                tenant.cell.number in now.cells for tenant in tenants
            )
            return now.ending or now.leaving or unwanted

        started = time.monotonic()
        outcomes = self._coevolution.generation(
            [t.cell for t in tenants], [around for _, around in ready], interrupted
        )
        seconds, steps = time.monotonic() - started, outcomes[0].trained.steps
        whole = steps == self.resources.recipe.steps
        if not whole and not self._channel.orders.ending and self._config.lockstep:
            return
        rate = len(tenants) * steps * self.resources.recipe.batch_size / seconds if whole else None
        for tenant, outcome in zip(tenants, outcomes, strict=True):
            self._conclude(tenant, outcome, orders, seconds / len(tenants), rate)

    def _conclude(
        self,
        tenant: AssignedCell,
        outcome: Outcome,
        orders: Orders,
        seconds: float,
        rate: float | None,
    ) -> None:
        cell, now, lockstep = outcome.cell, time.monotonic(), self._config.lockstep
        if outcome.diverged:
            self._warn(
                f"cell {cell.number} diverged in generation {cell.generation}, and goes back to its parents"
            )
        next_chance = now + (now - tenant.trained_at)
        snapshot = cell.generation == 1 or (
            self._config.mixture.snapshots > 0 and is_milestone(cell.generation)
        )
        save = lockstep or snapshot or next_chance - tenant.saved_at > CHECKPOINT_SECONDS
        tenant.previous, tenant.cell = tenant.cell.centre if lockstep else None, cell
        tenant.trained_at, tenant.saved_at = now, now if save else tenant.saved_at
        trained, pair = outcome.trained, cell.pair
        log: dict[str, object] = {
            "cell": cell.number,
            "generation": cell.generation,
            "niche": self.resources.plan.cell_niches[cell.number],
            "loss": outcome.loss,
            "losses": {
                "generator": trained.generator_loss,
                "discriminator": trained.discriminator_loss,
            },
            "learning_rates": {
                "generator": pair.generator.rate,
                "discriminator": pair.discriminator.rate,
            },
            "parent": dict(zip(("generator", "discriminator"), outcome.parents, strict=True)),
            "score": cell.score,
            "scorer": self.resources.scorer.name,
            "score_samples": self._config.score_samples,
            "samples": trained.steps * self.resources.recipe.batch_size,
            "seconds": round(seconds, 4),
            "training_seconds": round(trained.seconds / self.stack_size, 4),
            "diverged": outcome.diverged,
        }
        self._scribe.record(
            tenant, Entry(self._is_watched(cell.number, orders), save, log=log, rate=rate)
        )

    def _is_watched(self, number: int, orders: Orders) -> bool:
        """Whether another process may want a cell's weights. Its own neighbours here read them from memory."""
        elsewhere = any(
            other not in orders.cells for other in self.resources.plan.neighbours(number)
        )
        return self._config.evolution.exchange and (elsewhere or self._config.lockstep)

    def _warn(self, message: str) -> None:
        self._channel.send(Notice(message=message))
