import math

import pytest

from lipnode.protocol import agreement, peer
from lipnode.protocol.runs import Limits, Run
from lipnode.protocol.scheduler import Scheduler
from lipnode.protocol.session import Session
from lipnode.protocol.timing import Timing
from lipnode.protocol.workers import Worker
from testbed.simulation.machine import Machine
from testbed.simulation.promises import BrokenPromiseError
from testbed.simulation.schedules import all_have_ended, cluster, owners, play, request
from testbed.simulation.world import World

FOREVER = {"generations": 10**6}


@pytest.mark.parametrize("batch", range(2))
def test_random_schedules_keep_every_promise(batch):
    assert sum(bool(play(100 * batch + seed).mixtures) for seed in range(100)) > 70


def test_a_schedule_replays_from_its_seed():
    first, second = play(7), play(7)
    assert (first.now, first.mixtures, first.traffic) == (
        second.now,
        second.mixtures,
        second.traffic,
    )


def count_while_a_worker_lives(scheduler, worker, is_training, now):
    scheduler._peer.count_training(now, until=math.inf if worker.cells else 0)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "symptom"),
    [
        (
            agreement,
            "outranks",
            lambda rival, rival_id, own, own_id: rival_id > own_id,
            "yielded to a lower",
        ),
        (agreement, "outranks", lambda *claims: False, "no single owner"),
        (peer, "_PROBE_EVERY_ROUNDS", 10**9, "never healed"),
        (Run, "merged", lambda self, other: other, "reopened"),
        (peer.Peer, "members", lambda self: [self.record, *self.live()], "runs mixed"),
        # The node's own scheduling.
        (Session, "_is_assigned", lambda self, cell: False, "given up unsaved"),
        (Session, "_await_niches", lambda *arguments: None, "without its data"),
        (Session, "_fall_back", lambda self, cell: None, "not on disk"),
        (Scheduler, "worker_beat", count_while_a_worker_lives, "time counted without training"),
        (Worker, "_decide", lambda self, death: "restarting it", "no single owner"),
        (
            agreement,
            "best_result",
            lambda members: next((m.result for m in members if m.result), None),
            "one result",
        ),
    ],
)
def test_the_simulator_catches_a_broken_rule(monkeypatch, owner, name, broken, symptom):
    monkeypatch.setattr(owner, name, broken)

    def fails_so(seed):
        try:
            play(seed)
        except BrokenPromiseError as error:
            return symptom in str(error)
        return False

    assert any(map(fails_so, range(400)))


def training(count, grid, **limits):
    world = World(1, Timing())
    machines = cluster(world, count)
    world.run(3)
    machines[0].process.submit(request(grid, **limits))
    world.run(25)
    return world, machines


def loads(world):
    return sorted(len(process.peer.record.claims) for process in world.processes)


def generations(world):
    return {
        claim.cell: claim.generation
        for process in world.processes
        for claim in process.peer.record.claims
    }


def test_one_death_moves_only_that_nodes_cells_and_loses_little():
    world, machines = training(6, "3x4", **FOREVER)
    before, reached, victim = owners(world), generations(world), machines[3].process
    machines[3].kill()
    assert world.run(
        30, until=lambda: len(owners(world)) == 12 and min(generations(world).values()) > 0
    )
    moved = {cell for cell, owner in owners(world).items() if owner is not before[cell]}
    assert moved == {cell for cell, owner in before.items() if owner is victim}
    assert all(generations(world)[cell] >= reached[cell] // 3 > 0 for cell in moved)


def test_a_late_joiner_takes_its_share():
    world, _ = training(2, "2x3", **FOREVER)
    Machine(world, "late").start().machine.seeds = ["m0"]
    world.run(20)
    assert loads(world) == [2, 2, 2]


def test_cells_leave_a_node_that_is_ten_times_slower():
    world, machines = training(3, "2x3", **FOREVER)
    machines[1].seconds = 10
    world.run(100)
    assert loads(world) == [0, 3, 3]
    assert not machines[1].process.peer.record.claims


def test_an_isolated_node_waits_and_its_stale_cells_lose():
    world, _ = training(3, "1x3", **FOREVER)
    world.blocked = {pair for other in ("m1", "m2") for pair in (("m0", other), (other, "m0"))}
    loner = world.machines["m0"].process
    world.run(25)
    assert len(loner.peer.record.claims) == 1
    world.run(40)
    assert len(loner.peer.record.claims) == 3
    furthest = {
        cell: max(
            c.generation for p in world.processes for c in p.peer.record.claims if c.cell == cell
        )
        for cell in range(3)
    }
    world.heal()
    world.run(15)
    assert sum(loads(world)) == 3
    assert all(generations(world)[cell] >= furthest[cell] for cell in range(3))


def test_a_node_that_wakes_observes_before_it_adopts():
    world, machines = training(2, "1x2", **FOREVER)
    sleeper = machines[0].process
    sleeper.peer.timing = sleeper.peer._base_timing = Timing(minority_wait=0)
    trained = sleeper.peer.run.trained_seconds
    sleeper.asleep_until, world.blocked = world.now + 100, {("m0", "m1"), ("m1", "m0")}
    world.run(106)
    assert len(sleeper.peer.record.claims) == 1
    assert sleeper.peer.run.trained_seconds < trained + 7


def test_training_time_is_counted_once_however_many_nodes_count_it():
    world, machines = training(8, "2x4", seconds=500)
    before = machines[0].process.peer.run.trained_seconds
    world.run(100)
    assert machines[0].process.peer.run.trained_seconds - before == pytest.approx(100, abs=4)


def test_the_next_node_proposes_when_the_proposer_dies():
    world, _ = training(3, "1x3", generations=30)
    first = min(world.processes, key=lambda process: process.id)
    first.propose = lambda claims: first.machine.kill()
    assert world.run(120, until=lambda: len(world.processes) == 2 and all_have_ended(world))
    assert {process.peer.record.result.cells for process in world.processes} == {3}


def test_a_node_that_returns_after_the_end_takes_the_same_mixture():
    world, machines = training(3, "1x3", generations=30)
    machines[2].kill()
    assert world.run(200, until=lambda: all_have_ended(world))
    machines[2].start()
    world.run(10)
    assert machines[2].results == machines[0].results
    assert len(world.mixtures) == 1


def test_two_runs_submitted_at_once_both_finish():
    world = World(2, Timing())
    machines = cluster(world, 3)
    for number in (0, 1):
        machines[number].process.submit(
            request("1x3", number, generations=4).model_copy(update={"min_nodes": 3})
        )
    assert world.run(120, until=lambda: len(machines[2].results) == 2 and all_have_ended(world))
    assert machines[0].results == machines[1].results == machines[2].results


def test_a_higher_limit_goes_on_from_the_last_checkpoints():
    world, machines = training(2, "1x2", generations=10)
    assert world.run(30, until=lambda: all_have_ended(world))
    extended = machines[1].process.submit(request("1x2", generations=12))
    assert (extended.leg, extended.limits) == (1, Limits(generations=12))
    assert world.run(12, until=lambda: len(machines[0].results) == 2)
    assert set(generations(world).values()) == {12}
