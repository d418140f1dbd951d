"""The protocol under faults and at scale.

usage: python -m benchmarks.faults CASE [--count N] [--first SEED] [--hosts N] [--delay MS]

  simulate  10,000 seeded schedules in the simulator
  scale     250 simulated nodes and 1,024 cells
  chaos     20 schedules of faults on 6 real daemons in namespaces (needs root)
  crowd     64 idle daemons in namespaces (needs root)
"""

import argparse
import shutil
import sys
import tempfile
import time
import traceback

import psutil

from lipnode.protocol.timing import Timing
from testbed.chaos import KINDS, Chaos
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
    mean = sum(rates) / len(rates)
    print(f"gossip, in and out: {mean:.0f} KB/s a node, and {max(rates):.0f} at the busiest")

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


def chaos(first, count=20, hosts=6, delay=10):
    if delay and not shutil.which("wirefilter"):
        sys.exit("delaying packets needs the package vde2; install it, or pass --delay 0")
    failed = 0
    for seed in range(first, first + count):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, Network() as network, Lab(folder) as lab:
            schedule = Chaos(lab, network, seed, hosts, delay_ms=delay)
            outcome = "passed"
            try:
                schedule.play(KINDS[seed] if seed < len(KINDS) else "mixed")
            except (AssertionError, TimeoutError):
                failed += 1
                logs = "".join(f"--- {node.name}\n{node.said[-3000:]}" for node in lab.nodes)
                outcome = f"FAILED\n{traceback.format_exc()}{logs}"
        seconds = time.monotonic() - started
        print(f"seed {seed}, {seconds:.0f} s, {', '.join(schedule.story)}: {outcome}", flush=True)
    print(f"in {count - failed} of {count} the survivors finished every cell and agreed")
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
        seconds = time.monotonic() - started
        print(f"all {count} saw all {count}, {seconds:.1f} s after the last had started")
        processes = [psutil.Process(node.process.pid) for node in nodes]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(10)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        print(f"each uses {used / 10 / count:.1%} of a core")
        largest = max(process.memory_info().rss for process in processes)
        print(f"the largest holds {largest / 2**20:.0f} MiB")
        return any(process.children() for process in processes)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (simulate, scale, chaos, crowd)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int)
    parser.add_argument("--hosts", type=int, help="for chaos only")
    parser.add_argument("--delay", type=int, help="for chaos only: milliseconds a link")
    given = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    sys.exit(bool(cases[given.pop("case")](**given)))
