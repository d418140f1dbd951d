"""The protocol under faults and at scale.

usage: python -m benchmarks.faults simulate [--count 10000] [--first 0]   seeded schedules in the simulator
       python -m benchmarks.faults scale                                  250 simulated nodes and 1,024 cells
       python -m benchmarks.faults chaos [--count 20] [--first 0]         real daemons in namespaces (needs root)
       python -m benchmarks.faults crowd [--count 64]                     idle daemons in namespaces (needs root)
"""

import argparse
import sys
import tempfile
import time
import traceback

import psutil

from lipnode.protocol.timing import Timing
from testbed import chaos as real
from testbed.hosts import Network
from testbed.lab import Lab, wait_for
from testbed.simulation.promises import BrokenPromiseError
from testbed.simulation.schedules import cluster, owners, play, request
from testbed.simulation.world import World


def simulate(first, count=10_000):
    failed = 0
    for seed in range(first, first + count):
        try:
            play(seed)
        except BrokenPromiseError as error:
            failed += 1
            print(f"seed {seed}: {error}")
    print(f"{count - failed} of {count} schedules kept every promise")
    return failed


def scale(first, count=250):
    world = World(first, Timing())
    machines = cluster(world, count, seconds_per_generation=1)
    assert world.run(
        60, until=lambda: all(len(process.peer.live()) == count - 1 for process in world.processes)
    )
    print(f"{count} nodes met in {world.now:.1f} s")
    machines[0].process.submit(request("32x32", generations=10**6))
    assert world.run(120, until=lambda: len(owners(world)) == 1024)
    world.run(8)
    world.traffic.clear()
    world.run(seconds := world.timing.between_versions(count))
    rates = [size / seconds / 1000 for size in world.traffic.values()]
    print(
        f"gossip, sent and received: {sum(rates) / len(rates):.0f} KB/s a node, and {max(rates):.0f} at the busiest"
    )

    changed, started = machines[7].process, world.now
    changed.scheduler.addresses_changed((machines[7].name, "new"))

    def has_heard(process):
        return process is changed or any(
            record.id == changed.id and "new" in record.addresses for record in process.peer.live()
        )

    assert world.run(30, until=lambda: all(map(has_heard, world.processes)))
    print(f"all learned of a change in {(world.now - started) / world.timing.round:.0f} rounds")

    before, victim, started = owners(world), machines[9].process, world.now
    machines[9].kill()
    assert world.run(120, until=lambda: len(owners(world)) == 1024)
    taken = world.now - started
    world.run(8)
    moved = {cell for cell, owner in owners(world).items() if owner is not before[cell]}
    lost = {cell for cell, owner in before.items() if owner is victim}
    print(f"a death lost {len(lost)} cells and moved {len(moved)}, in {taken:.0f} s")
    return moved != lost


def chaos(first, count=20):
    failed = 0
    for seed in range(first, first + count):
        kind, started = real.KINDS[seed] if seed < len(real.KINDS) else "mixed", time.monotonic()
        with tempfile.TemporaryDirectory() as folder, Network() as network, Lab(folder) as lab:
            try:
                story = ", ".join(real.play(lab, network, seed, kind, delay_ms=10))
            except (AssertionError, TimeoutError):
                failed, story = (
                    failed + 1,
                    f"FAILED\n{traceback.format_exc()}"
                    + "".join(f"--- {n.name}\n{n.said[-3000:]}" for n in lab.nodes),
                )
        print(f"seed {seed}, {time.monotonic() - started:.0f} s: {story}", flush=True)
    print(
        f"in {count - failed} of {count} schedules the survivors finished every cell and held the same bytes"
    )
    return failed


def crowd(first, count=64):
    with tempfile.TemporaryDirectory() as folder, Network() as network, Lab(folder) as lab:
        nodes = [lab.node(f"n{number}", network.host()) for number in range(count)]
        for node in nodes:
            node.start()
        for node in nodes:
            wait_for(lambda: node.status["nodes"], 300)  # noqa: B023
        started = time.monotonic()
        wait_for(
            lambda: all(
                sum(each["live"] for each in node.status["nodes"]) == count for node in nodes
            ),
            300,
        )
        print(
            f"all {count} saw all {count}, {time.monotonic() - started:.1f} s after the last had started"
        )
        processes = [psutil.Process(node.process.pid) for node in nodes]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(10)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        print(f"each uses {used / 10 / count:.1%} of a core")
        print(
            f"the largest holds {max(process.memory_info().rss for process in processes) / 2**20:.0f} MiB"
        )
        return any(process.children() for process in processes)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (simulate, scale, chaos, crowd)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int)
    arguments = parser.parse_args()
    sys.exit(
        bool(cases[arguments.case](arguments.first, *[arguments.count] * bool(arguments.count)))
    )
