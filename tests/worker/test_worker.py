"""A worker's main loop in this process, with the test as its daemon and its clock."""

import collections
import dataclasses
import errno
import io
import math
import statistics
import time

import pytest
import torch

from lipnode.node.cell.generation import Coevolution
from lipnode.node.config.loading import load_config
from lipnode.node.data.packing import pack
from lipnode.node.mixture import file as mixture_file
from lipnode.node.mixture.model import combine
from lipnode.node.orders import (
    FROM_WORKER,
    Assemble,
    Assembled,
    CellCommand,
    DesiredState,
    Heartbeat,
    Job,
    Outdated,
    Progress,
    Resolve,
    RunFailed,
    ScoreMixture,
    Solve,
)
from lipnode.node.store.formats import Request
from lipnode.node.worker import heartbeat
from lipnode.node.worker.__main__ import Worker
from lipnode.node.worker.channel import Channel
from lipnode.node.worker.clock import RunClock
from lipnode.node.worker.faults import MOST_DIVERGENCES, DivergedError, diagnose
from lipnode.node.worker.heartbeat import Activity
from lipnode.node.worker.unreported import UnreportedBlobs
from lipnode.protocol.runs import Limits

SMALL = {
    "grid": "1x2",
    "samples_per_generation": 480,
    "score_samples": 50,
    "network.width": 8,
    "training.batch_size": 20,
    "evolution.fitness_samples": 20,
}


class Driven(Activity):
    """Time passes only as the work advances, by a tenth of a second each time."""

    def __init__(self, send, on_tick):
        super().__init__(send)
        self.seconds, self._on_tick = 0.0, on_tick

    def now(self):
        return self.seconds

    def advance(self):
        super().advance()
        if self._is_training:
            self.seconds += 0.1
            self._on_tick()


class Daemon:
    def __init__(self, folder, limits, changes):
        settings = [f"{key}={value}" for key, value in (SMALL | changes).items()]
        config = load_config("ring8", settings)
        self.blobs = blobs = UnreportedBlobs(folder / "blobs")
        path, packed = pack(config, None)
        blobs.put([path.read_bytes()], durable=False)
        self.out = io.StringIO()
        self.channel = Channel(self.out, blobs)
        self.activity = Driven(self.channel.send, self._tick)
        self.worker = Worker(blobs, self.channel, self.activity)
        self.at = {}
        request = blobs.put([Request(config=config, data=packed).encode()])
        plan = self.ask(Resolve(request=request, lanes=1, device="cpu", cache=folder)).plan
        self.job = Job(
            run="0" * 12,
            stage="1" * 12,
            plan=plan.blob,
            limits=limits,
            device="cpu",
            memory_share=1,
            largest_stack=1,
            fast_paths=True,
        )
        self.want(job=self.job, cells=self.commands(range(plan.grid.size), "train"))

    def commands(self, cells, action):
        return dict.fromkeys(cells, CellCommand(assignment=1, action=action, checkpoint=None))

    def want(self, **changes):
        self.channel.desired = self.channel.desired.model_copy(update=changes)

    def _tick(self):
        seconds = round(self.activity.seconds, 1)
        time_is_up = seconds >= (self.job.limits.seconds or math.inf)
        self.want(trained_seconds=seconds if time_is_up else math.floor(seconds))
        if time_is_up:
            self.want(ending=True)
        self.want(**self.at.pop(seconds, {}))

    def run(self):
        for _ in range(2):
            while self.worker.step():
                pass
            self.want(neighbours=self.offers())
        return self

    def offers(self):
        claims = (report.claim for report in self.reports(Progress))
        return {
            claim.cell: {
                claim.generation - age: blob for age, blob in enumerate(claim.weight_blobs)
            }
            for claim in claims
        }

    def ask(self, task):
        self.channel.listen([task.model_dump_json()])
        self.worker.step()
        return self.reports()[-1]

    def reports(self, kind=object):
        reports = map(FROM_WORKER.validate_json, self.out.getvalue().splitlines())
        return [report for report in reports if isinstance(report, kind)]

    @property
    def log(self):
        return [report.line for report in self.reports(Progress) if report.line]

    def conclude(self):
        stored = {r.claim.cell: r.checkpoint for r in self.reports(Progress) if r.checkpoint}
        cells = tuple(stored.values())
        weights = self.ask(Solve(cells=cells)).mixture_weights
        log = self.blobs.put([line.encode() for line in self.log])
        return self.ask(Assemble(id=7, cells=cells, mixture_weights=weights, log=log))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worker")
    return lambda limits, changes=(): Daemon(folder, limits, dict(changes))


def test_every_cell_gets_its_share_of_a_limit_shorter_than_one_round(daemon):
    changes = {"grid": "2x3", "samples_per_generation": 12_000}
    driven = daemon(Limits(seconds=6), changes).run()
    samples = collections.Counter()
    for line in driven.log:
        samples[line.cell] += line.samples
    assert len(samples) == 6
    assert max(samples.values()) <= 1.5 * min(samples.values())
    assert all(line.partial for line in driven.log)
    assert driven.activity.seconds < 6.5
    assert sum(report.claim.finished for report in driven.reports(Progress)) == 6


def test_a_stop_does_not_wait_for_shares(daemon):
    driven = daemon(Limits(seconds=3600), {"samples_per_generation": 12_000})
    driven.at[0.3] = {"ending": True}
    assert [line.cell for line in driven.run().log] == [0, 1]
    assert driven.activity.seconds < 1


@pytest.mark.parametrize(
    ("limits", "kept"), [(Limits(generations=3), []), (Limits(seconds=3600), [True])]
)
def test_an_interrupted_generation_is_kept_only_where_generations_are_not_counted(
    daemon, limits, kept
):
    driven = daemon(limits, {"grid": "1x1", "samples_per_generation": 2400})
    driven.at[0.3] = {"leaving": True, "cells": driven.commands([0], "release")}
    assert [line.partial for line in driven.run().log] == kept
    released = driven.reports(Progress)[-1]
    assert (released.released, released.claim.generation) == (True, len(kept))


def test_a_run_that_learned_is_assembled_and_each_answer_names_its_task(daemon):
    driven = daemon(Limits(generations=2)).run()
    assert [line.partial for line in driven.log] == [False] * 4
    answer = driven.conclude()
    assert (type(answer), answer.task, answer.result.cells) == (Assembled, 7, 2)
    driven.channel.desired = DesiredState()
    assert driven.run().ask(Solve(id=8, cells=())) == Outdated(task=8)


def test_the_score_of_an_open_run_is_that_of_its_samples_beside_real_ones(daemon):
    driven = daemon(Limits(generations=2), {"score_samples": 2000}).run()
    stored = {r.claim.cell: r.checkpoint for r in driven.reports(Progress) if r.checkpoint}
    found = driven.ask(ScoreMixture(cells=tuple(stored.values()))).score

    resources = driven.worker._runner.resources
    scorer, parts = resources.scorer, []
    for cell, checkpoint in stored.items():
        generator = mixture_file.load(driven.blobs.path(checkpoint.snapshots[-1].generator))
        parts.append((generator, resources.plan.niche(cell).size))
    drawn = scorer.profile(combine(parts).network_batches(found.samples, seed=1))
    assert found.generation == 2
    assert found.score == pytest.approx(scorer.reference.fid(drawn), rel=0.1)

    rng = torch.Generator().manual_seed(0)
    draws = torch.randint(len(resources.dataset), (8, found.samples), generator=rng)
    real = [scorer.reference.fid(scorer.measure(resources.dataset, rows).real) for rows in draws]
    assert 0.5 < found.floor / statistics.mean(real) < 2


def test_a_run_that_only_diverged_fails_and_published_no_diverged_weights(daemon):
    driven = daemon(Limits(generations=2), {"training.learning_rate": 1e30, "lockstep": True})
    answer = driven.run().conclude()
    assert isinstance(answer, RunFailed)
    assert "every generation diverged (4 in all)" in answer.reason
    claims = [report.claim for report in driven.reports(Progress) if report.line]
    serializer = driven.worker._runner._serializer
    for claim in claims:
        centre = serializer.read_centre(claim.weight_blobs[0], claim.cell)
        assert centre.generator.weights.abs().max() < 10
    assert len(claims) == 4


def test_a_worker_does_not_diverge_for_hours(daemon):
    driven = daemon(Limits(seconds=8 * 3600), {"training.learning_rate": 1e30, "grid": "1x1"})
    with pytest.raises(DivergedError) as caught:
        driven.run()
    assert len(driven.log) == MOST_DIVERGENCES
    assert diagnose(caught.value, driven.activity).cause == "diverged"


@pytest.mark.parametrize(
    ("limits", "seconds", "generation", "expected"),
    [
        (Limits(generations=10), 500, 2.5, 0.25),
        (Limits(seconds=100), 30, 7, 0.3),
        (Limits(10, 100), 30, 7, 0.7),
        (Limits(10, 100), 130, 7, 1),
    ],
)
def test_the_fraction_done_follows_the_nearer_limit(limits, seconds, generation, expected):
    assert RunClock(limits, lambda: seconds, lambda: 0).fraction_done(generation) == expected


def test_lockstep_follows_generations_alone_so_that_it_repeats(daemon):
    driven = daemon(Limits(10, 100), {"lockstep": True})
    driven.want(trained_seconds=90)
    driven.worker.step()
    assert driven.worker._runner.fraction_done(1) == 0.1


def test_only_a_worker_that_is_busy_training_says_so(monkeypatch):
    beats = []
    cpu_seconds = [0]
    monkeypatch.setattr(heartbeat.time, "process_time", lambda: cpu_seconds[0])
    activity = Activity(beats.append)
    with activity.patient():
        activity.beat()
    with activity.training(1, False):
        activity.beat()
        cpu_seconds[0] += 0.5
        activity.beat()
        activity.beat()
    loading, stepping, in_a_long_chunk, blocked = ((b.advanced, b.training) for b in beats)
    assert (loading, stepping) == ((True, False), (True, True))
    assert (in_a_long_chunk, blocked) == ((False, True), (False, False))


def test_a_workers_clock_stands_still_while_it_is_stopped(monkeypatch):
    activity = Activity(lambda beat: None)
    woken = time.monotonic() + 30
    monkeypatch.setattr(heartbeat.time, "monotonic", lambda: woken)
    assert activity.now() <= 2
    activity.beat()
    assert activity.now() <= 2


def test_the_daemon_hears_of_a_fast_path_before_it_can_crash_and_only_it_is_blamed(
    daemon, monkeypatch
):
    """The recipe stands in for a GPU's."""
    driven = daemon(Limits(generations=1))
    driven.worker.step()
    runner = driven.worker._runner
    on_cpu = Coevolution(runner.resources, 1)
    monkeypatch.setattr(runner, "_coevolution_for", lambda size: on_cpu)
    recipe = runner.resources.recipe
    on_gpu = dataclasses.replace(recipe, accelerated=True, device=torch.device("cuda"))

    def generation(*arguments):
        assert driven.reports(Heartbeat)[-1].on_fast_path
        assert diagnose(RuntimeError("in the graph"), driven.activity).on_fast_path
        runner.resources.recipe = recipe
        return Coevolution.generation(on_cpu, *arguments)

    monkeypatch.setattr(on_cpu, "generation", generation)
    runner.resources.recipe = on_gpu
    driven.worker.step()
    assert len(driven.log) == 1
    assert not driven.reports(Heartbeat)[-1].on_fast_path
    assert not diagnose(RuntimeError("while saving"), driven.activity).on_fast_path


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RuntimeError("CUDA error: out of memory"), "memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `x`"), "memory"),
        (RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), "memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "memory"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "crash"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk"),
    ],
)
def test_errors_are_told_apart(error, cause):
    assert diagnose(error, Activity(print)).cause == cause
