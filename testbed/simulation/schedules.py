"""Random schedules of faults.

`play(seed)` raises if a promise is broken, and does so again for the same seed.
"""

import itertools
from collections import Counter

from lipnode.protocol.runs import Limits, Run
from lipnode.protocol.timing import Timing
from testbed.simulation.machine import Machine
from testbed.simulation.promises import promise
from testbed.simulation.world import World

# Most schedules run on short waits, which makes races likelier and schedules cheaper. Every eighth
# has the real ones.
BRISK = Timing(round=1, dead_after=6, settle=2, minority_wait=6, latecomers=4)
PATIENCE_ROUNDS = 600
ENDLESS = 10**6


def request(grid, number=0, **limits):
    return Run(request=f"{number:064x}", name=grid, limits=Limits(**limits))


def cluster(world, count, **traits):
    """Each machine knows one address, as with `--join`."""
    machines = [Machine(world, f"m{number}", **traits) for number in range(count)]
    for number, machine in enumerate(machines):
        machine.seeds = [machines[world.rng.randrange(number)].name] if number else []
        machine.start()
    return machines


def owners(world):
    return {
        claim.cell: process for process in world.processes for claim in process.peer.record.claims
    }


def each_cell_has_one_owner(world):
    """Within each open run that a node serves."""
    served = {each.peer.run.id: each.peer.run for each in world.processes if each.peer.run}
    for run in served.values():
        if not run.is_open:
            continue
        if run.plan is None:
            return False
        records = [each.peer.record for each in world.processes]
        members = [record for record in records if record.stage == run.stage]
        counts = Counter(claim.cell for member in members for claim in member.claims)
        size = run.plan.grid.size
        has_room = sum(member.slots for member in members) >= size
        if set(counts.values()) != {1} or (has_room and len(counts) < size):
            return False
    return True


def all_have_ended(world):
    """Every survivor knows that every run has ended, and those at one hold the same result."""
    held = {}
    for process in world.processes:
        peer = process.peer
        if (
            any(run.is_open for run in peer.runs.values())
            or len(peer.live()) != len(world.processes) - 1
        ):
            return False
        if peer.run and not peer.run.cancelled and not peer.run.failure:
            if peer.record.stage != peer.run.stage:
                return False
            held.setdefault(peer.record.stage, set()).add(peer.record.result)
    return all(len(results) == 1 for results in held.values())


def partition(world, machine, asked):
    side = set(world.rng.sample(list(world.machines), world.rng.randrange(1, len(world.machines))))
    pairs = itertools.product(world.machines, repeat=2)
    world.blocked = {(a, b) for a, b in pairs if (a in side) != (b in side)}


def block_one_way(world, machine, asked):
    world.blocked |= {(machine.name, other) for other in world.rng.sample(list(world.machines), 2)}


def degrade_network(world, machine, asked):
    world.loss = world.rng.uniform(0, 0.5)
    world.duplication = world.rng.uniform(0, 0.3)
    world.delay = world.rng.uniform(0.01, 1.5)


def slow_transfers(world, machine, asked):
    world.transfer_seconds = world.rng.uniform(1, 10)


def heal(world, machine, asked):
    world.heal()


def add_machine(world, machine, asked):
    clone_of = machine if world.rng.random() < 0.3 else None
    newcomer = Machine(world, f"m{len(world.machines)}", clone_of=clone_of)
    newcomer.seeds = [machine.name]
    if world.rng.random() < 0.3:
        newcomer.lacks_plugin_of.add(asked.request)
    newcomer.start()


def kill(world, machine, asked):
    machine.kill()


def restart(world, machine, asked):
    machine.kill()
    machine.start()


def suspend(world, machine, asked):
    machine.process.asleep_until = world.now + world.rng.uniform(2, 25)


def leave(world, machine, asked):
    machine.process.leave()


def pause(world, machine, asked):
    machine.process.scheduler.paused = True


def end_run(world, machine, asked):
    machine.process.flag(world.rng.choice(["stop", "stop", "cancelled"]))


def change_limits(world, machine, asked):
    limits = Limits(generations=world.rng.randint(8, 12))
    again = world.rng.random() < 0.2
    machine.process.submit(asked.model_copy(update={"limits": limits}), again)


def queue_run(world, machine, asked):
    machine.process.submit(request("1x2", 1, generations=3))


def queue_bad_run(world, machine, asked):
    number, defect = world.rng.choice([(2, "input"), (3, "crash"), (4, "diverged")])
    bad = request("1x2", number, generations=2)
    world.defects[bad.request] = defect
    machine.process.submit(bad)


def crash_worker(world, machine, asked):
    """Never so often that the worker is given up, which could leave a run with too few slots."""
    for process in list(machine.process.workers.values())[:1]:
        if not process.worker.failures:
            process.die("crash", "it ended with status -11")


def freeze_workers(world, machine, asked):
    for process in machine.process.workers.values():
        process.frozen_until = world.now + world.rng.uniform(2, 25)


def lose_blobs(world, machine, asked):
    machine.lose_blobs()


# Each is as likely as it is frequent here.
FAULTS = (
    *(partition, partition, block_one_way, degrade_network, slow_transfers, heal),
    *(add_machine, kill, kill, restart, suspend, leave, pause),
    *(end_run, change_limits, queue_run, queue_bad_run),
    *(crash_worker, freeze_workers, lose_blobs),
)


def begin(world):
    """Makes a cluster of unequal machines, and submits a run to one or two of them."""
    rng = world.rng
    machines = cluster(world, rng.randint(2, 5))
    for machine in machines:
        machine.slots = rng.choice([2, 6, 64])
        machine.seconds = rng.choice([0.3, 0.5, 3])
        machine.devices = rng.choice([1, 1, 2])
    machines[0].slots = 64
    limits = rng.choice(
        [
            {"generations": rng.randint(2, 7)},
            {"seconds": rng.uniform(3, 20)},
            {"generations": ENDLESS},
        ]
    )
    asked = request(rng.choice(["1x1", "1x3", "2x2", "2x3"]), **limits)
    for machine in rng.sample(machines, rng.randint(1, 2)):
        machine.process.submit(asked)
    return asked


def end_faults(world):
    """Brings the first machine back for good, with every run's data."""
    world.heal()
    world.run(9, until=lambda: all(process.leave_by is None for process in world.processes))
    first = world.machines["m0"]
    first.start()
    first.datasets.update(f"{number:064x}" for number in range(5))
    # Processes that have met before must find each other again unaided.
    for process in world.processes:
        known = {record.id for record in (*process.peer.live(), *process.peer.gone())}
        has_met = process is first.process or first.process.id in known
        process.machine.seeds = [] if has_met else [first.name]


def play(seed):
    world = World(seed, BRISK if seed % 8 else Timing())
    rng = world.rng
    asked = begin(world)
    for _ in range(rng.randint(2, 9)):
        world.run(rng.expovariate(1 / 6))
        machine = rng.choice(list(world.machines.values()))
        if machine.process is None:
            machine.start()
        else:
            rng.choice(FAULTS)(world, machine, asked)
    world.run(rng.uniform(0, 12))
    end_faults(world)

    def is_connected():
        return all(len(each.peer.live()) == len(world.processes) - 1 for each in world.processes)

    def has_owners():
        return each_cell_has_one_owner(world)

    def has_ended():
        for process in world.processes:
            if process.peer.run and process.peer.run.limits.generations == ENDLESS:
                process.flag("stop")
        return all_have_ended(world)

    patience = PATIENCE_ROUNDS * world.timing.round
    promise(world.run(patience, until=is_connected), "a partition never healed")
    promise(world.run(patience, until=has_owners), "a cell has no single owner")
    promise(world.run(patience, until=has_ended), "the run never ended with one result")
    return world
