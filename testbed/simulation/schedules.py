"""Random schedules of faults. `play(seed)` raises if a promise is broken, and does so again for the same seed."""

from collections import Counter

from lipnode.protocol.runs import Limits, Run
from lipnode.protocol.timing import Timing
from testbed.simulation.machine import Machine, promise
from testbed.simulation.world import World

# Most schedules run on short waits, which makes races likelier and schedules cheaper. Every eighth has the real ones.
BRISK = Timing(round=1, dead_after=6, settle=2, minority_wait=6)
PATIENCE_ROUNDS = 600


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
    """Within each run that is training. Two runs that started apart go on side by side."""
    for run in {
        process.peer.run.id: process.peer.run for process in world.processes if process.peer.run
    }.values():
        records = [
            process.peer.record
            for process in world.processes
            if process.peer.record.stage == run.stage
        ]
        counts = Counter(claim.cell for record in records for claim in record.claims)
        has_room = (
            run.resolution and sum(record.slots for record in records) >= run.resolution.grid.size
        )
        if run.is_open and (not run.resolution or max(counts.values(), default=2) > 1):
            return False
        if run.is_open and has_room and len(counts) < run.resolution.grid.size:
            return False
    return True


def all_have_ended(world):
    """Every survivor knows every run has ended, and those at a finished one hold the same result."""
    held = {}
    for process in world.processes:
        peer = process.peer
        if (
            any(run.is_open for run in peer.runs.values())
            or len(peer.live()) != len(world.processes) - 1
        ):
            return False
        if peer.run and not peer.run.cancelled:
            if peer.record.stage != peer.run.stage:
                return False
            held.setdefault(peer.record.stage, set()).add(peer.record.result)
    return all(len(results) == 1 for results in held.values())


def inject_fault(world, asked):
    rng, machines = world.rng, list(world.machines.values())
    machine, kind = rng.choice(machines), rng.randrange(15)
    process = machine.process
    if kind < 2:
        side = set(rng.sample(list(world.machines), rng.randint(1, len(machines) - 1)))
        world.blocked = {
            (a, b) for a in world.machines for b in world.machines if (a in side) != (b in side)
        }
    elif kind == 2:
        world.blocked |= {(machine.name, other) for other in rng.sample(list(world.machines), 2)}
    elif kind == 3:
        world.loss, world.duplication, world.delay = (
            rng.uniform(0, 0.5),
            rng.uniform(0, 0.3),
            rng.uniform(0.01, 1.5),
        )
    elif kind == 4:
        world.transfer_seconds = rng.uniform(1, 10)
    elif kind == 5:
        world.heal()
    elif kind == 6 and len(machines) < 7:
        newcomer = Machine(
            world, f"m{len(machines)}", clone_of=machine if rng.random() < 0.3 else None
        )
        newcomer.seeds = [machine.name]
        newcomer.start()
    elif process is None:
        machine.start()
    elif kind < 10:
        machine.kill()
        if kind == 9:
            machine.start()
    elif kind == 10:
        process.asleep_until = world.now + rng.uniform(2, 25)
    elif kind == 11:
        process.leave_by = world.now + 7.5
    elif kind == 12:
        process.flag(rng.choice(["stop", "stop", "cancelled"]))
    elif kind == 13:
        process.submit(
            asked.model_copy(update={"limits": Limits(generations=rng.randint(8, 12))}),
            rng.random() < 0.2,
        )
    else:
        process.submit(request("1x2", 1, generations=3))


def play(seed):
    world = World(seed, BRISK if seed % 8 else Timing())
    rng, patience = world.rng, PATIENCE_ROUNDS * world.timing.round
    machines = cluster(world, rng.randint(2, 5))
    for machine in machines:
        machine.slots, machine.seconds = rng.choice([3, 6, 64]), rng.choice([0.3, 0.5, 3])
    machines[0].slots = 64
    limits = rng.choice(
        [
            {"generations": rng.randint(2, 7)},
            {"seconds": rng.uniform(3, 20)},
            {"generations": 10**6},
        ]
    )
    asked = request(rng.choice(["1x1", "1x3", "2x2", "2x3"]), **limits)
    for machine in rng.sample(machines, rng.randint(1, 2)):
        machine.process.submit(asked)
    for _ in range(rng.randint(2, 9)):
        world.run(rng.expovariate(1 / 5))
        inject_fault(world, asked)

    world.run(rng.uniform(0, 12))
    world.heal()
    world.run(9, until=lambda: all(process.leave_by is None for process in world.processes))
    # The first machine is back for good. Processes that met before must find each other again unaided.
    machines[0].start()
    for process in world.processes:
        if machines[0].process.id not in {
            record.id for record in (*process.peer.live(), *process.peer.gone())
        }:
            process.machine.seeds = [machines[0].name] if process is not machines[0].process else []
        else:
            process.machine.seeds = []
    is_connected = lambda: all(  # noqa: E731
        len(p.peer.live()) == len(world.processes) - 1 for p in world.processes
    )
    promise(world.run(patience, until=is_connected), "a partition never healed")
    promise(
        world.run(patience, until=lambda: each_cell_has_one_owner(world)),
        "a cell has no single owner",
    )

    def finished():
        for process in world.processes:
            if process.peer.run and process.peer.run.limits.generations == 10**6:
                process.flag("stop")
        return all_have_ended(world)

    promise(world.run(patience, until=finished), "the run never ended with one result")
    return world
