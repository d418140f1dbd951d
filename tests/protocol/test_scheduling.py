"""A node's own scheduling, and runs that cannot train, as scenarios in the simulator."""

from types import SimpleNamespace

import pytest

from lipnode.node.daemon import overview
from lipnode.protocol.commands import FetchData, FetchInputs, FetchNiche
from lipnode.protocol.timing import Timing
from lipnode.protocol.workers import MOST_FAILURES, Death, Worker, WorkerPool
from testbed.simulation.machine import Machine
from testbed.simulation.schedules import ENDLESS, all_have_ended, cluster, owners, request
from testbed.simulation.world import World


def idle(count):
    world = World(1, Timing())
    machines = cluster(world, count)
    world.run(3)
    return world, machines


def cut_off(world, machine):
    others = [name for name in world.machines if name != machine.name]
    world.blocked = {(machine.name, other) for other in others}
    world.blocked |= {(other, machine.name) for other in others}


@pytest.mark.parametrize("defect", ["input", "crash", "diverged"])
def test_a_run_that_cannot_train_fails_everywhere_and_the_next_one_trains(defect):
    world, machines = idle(3)
    bad = machines[0].process.submit(request("1x3", 1, generations=2))
    world.defects[bad.request] = defect
    good = machines[0].process.submit(request("1x3", 2, generations=2))
    assert world.run(120, until=lambda: all_have_ended(world) and world.mixtures)
    for process in world.processes:
        assert process.peer.runs[bad.id].failure.cause == defect
        assert process.peer.runs[good.id].done


def test_a_node_that_is_cut_off_and_cannot_train_does_not_fail_the_others_run():
    world, machines = idle(3)
    run = machines[0].process.submit(request("1x2", generations=ENDLESS))
    unfit = machines[2]
    unfit.lacks_plugin_of.add(run.request)
    world.run(30)
    cut_off(world, unfit)
    unfit.kill()  # After a restart it knows of no other node to wait for.
    unfit.start()
    world.run(60)
    assert unfit.process.peer.runs[run.id].failure
    before = owners(world)
    world.heal()
    world.run(10)
    assert all(process.peer.runs[run.id].is_open for process in world.processes)
    assert owners(world) == before


@pytest.mark.parametrize("is_paused", [True, False])
def test_a_run_waits_for_a_paused_or_silent_node_that_alone_can_train_it(is_paused):
    world, (able, unfit) = idle(2)
    unfit.seeds = [able.name]
    run = able.process.submit(request("1x2", generations=40))
    unfit.lacks_plugin_of.add(run.request)
    world.run(30)
    able.process.scheduler.paused = True
    if not is_paused:
        able.kill()
    world.run(60)
    remedy = "run `lipnode resume` there" if is_paused else "start it again"
    assert remedy in unfit.process.scheduler.waiting
    able.start().scheduler.paused = False
    assert world.run(120, until=lambda: able.process.peer.runs[run.id].done)


@pytest.mark.parametrize("says_goodbye", [False, True])
def test_without_its_data_a_run_waits_for_a_silent_holder_but_fails_if_none_is_left(says_goodbye):
    world, (holder, other) = idle(2)
    other.process.scheduler.paused = True
    run = holder.process.submit(request("1x2", generations=ENDLESS))
    world.run(15)
    holder.process.leave() if says_goodbye else holder.kill()
    world.run(15)
    other.process.scheduler.paused = False
    world.run(60)
    failure = other.process.peer.runs[run.id].failure
    if says_goodbye:
        assert failure.cause == "lost"
    else:
        assert failure is None
        assert "stopped answering" in other.process.scheduler.waiting


def test_a_node_whose_blobs_are_deleted_fetches_them_again_and_loses_no_generation():
    world, machines = idle(2)
    machines[0].process.submit(request("2x2", generations=ENDLESS))
    world.run(40)
    before = {claim.cell: claim.generation for claim in machines[1].process.peer.record.claims}
    machines[1].lose_blobs()
    world.run(10)
    after = {claim.cell: claim.generation for claim in machines[1].process.peer.record.claims}
    assert machines[1].process.peer.record.has_data
    assert all(after[cell] > generation > 0 for cell, generation in before.items())


def test_a_node_that_loses_its_blobs_before_a_niche_has_come_holds_that_cell_back():
    world, machines = idle(1)
    machines[0].process.submit(request("2x2", generations=ENDLESS))
    world.run(20)
    joiner = Machine(world, "joiner")
    joiner.seeds = [machines[0].name]
    joiner.dropped_tasks = (FetchData, FetchNiche)
    joiner.start()
    world.run(20)
    joiner.dropped_tasks += (FetchInputs,)
    joiner.lose_blobs()
    world.run(5)
    assert [claim.generation for claim in joiner.process.peer.record.claims] == [0, 0]


def test_a_frozen_worker_spends_none_of_the_limit():
    world, (machine,) = idle(1)
    machine.process.submit(request("1x1", seconds=30))
    world.run(10)
    for process in machine.process.workers.values():
        process.frozen_until = world.now + 40
    assert world.run(120, until=lambda: all_have_ended(world))
    assert machine.process.peer.record.claims[0].generation == pytest.approx(30, abs=3)


def test_a_queued_runs_cells_spread_although_one_node_is_ready_first():
    world, machines = idle(3)
    for machine in machines:
        machine.seconds = 20
        machine.load_seconds = 0 if machine is machines[0] else 6
    machines[0].process.submit(request("1x1", 1, generations=1))
    queued = machines[0].process.submit(request("1x3", 2, generations=1))

    def is_placed():
        return machines[0].process.peer.run.id == queued.id and len(owners(world)) == 3

    world.run(2)
    assert world.run(120, until=is_placed)
    assert len(set(owners(world).values())) == 3


def test_a_node_that_never_gets_ready_delays_the_start_only_a_little():
    world, machines = idle(2)
    machines[1].load_seconds = 10**6
    machines[0].process.submit(request("1x2", generations=ENDLESS))
    assert world.run(world.timing.latecomers + 10, until=lambda: len(owners(world)) == 2)


def test_a_nodes_cells_spread_over_its_workers():
    world = World(1, Timing())
    machine = Machine(world, "only")
    machine.devices = 3
    machine.start().submit(request("2x3", generations=ENDLESS))
    world.run(20)
    assert [len(worker.cells) for worker in machine.process.workers] == [2, 2, 2]


def test_a_run_is_never_queued_behind_itself():
    world, (machine,) = idle(1)
    machine.process.submit(request("1x2", generations=ENDLESS))
    world.run(10)
    extended = machine.process.submit(request("1x2", generations=500))
    activity = overview.Activity(None, "", 1, set(), {})
    status = overview.describe(machine.process.peer, SimpleNamespace(runs={}), activity, None)
    assert (status["run"]["id"], status["run"]["state"]) == (extended.id, "waiting")


def test_a_crash_on_a_fast_path_turns_it_off_once_and_other_crashes_leave_it_on():
    worker = Worker(0)
    worker.died(Death("crash", "a plugin raised an error"))
    assert worker.fast_paths
    worker.died(Death("crash", "it ended with status -11", stack=8, on_fast_path=True))
    assert (worker.fast_paths, worker.failures) == (False, 1)
    for _ in range(MOST_FAILURES - 1):
        assert worker.standby is None
        worker.died(Death("crash", "it ended with status -11", stack=8, on_fast_path=True))
    assert worker.standby.cause == "crash"


def test_the_plan_is_made_by_a_worker_on_its_own_gpu():
    pool = WorkerPool(1)
    pool.devices = ["cpu", "cuda:0", "cuda:1"]
    pool.resize(None)
    pool.workers[0].started = pool.workers[2].started = True
    assert pool.planner() is None
    pool.workers[1].started = True
    assert pool.planner() is pool.workers[1]
