"""The network's part of `benchmarks.speed`."""

import asyncio
import os
import threading
import time

import uvloop

from lipnode.node.daemon.transfers import Purpose
from lipnode.node.options import Address
from lipnode.node.store.blobs import Blobs
from testbed import hosts
from testbed.fetching import fetcher
from testbed.lab import settings


def traffic(lab, arguments):
    run = settings(
        {"grid": "1x3", "min_nodes": 3, "generations": 10**6, "samples_per_generation": 20_000}
    )
    nodes = [lab.node("first").start("paper-lipizzaner", "--data", arguments.mnist, *run)]
    nodes += [lab.node(name).start(join=nodes[:1]) for name in ("second", "third")]
    readings = []
    for generation in (16, 64):
        done = sum(cell["generation"] for cell in nodes[0].reaches(generation, 900).cells)
        readings.append(
            (
                done,
                *(
                    sum(node.status["bytes_fetched"].get(kind, 0) for node in nodes)
                    for kind in ("neighbours", "checkpoints")
                ),
            )
        )
    done, weights, replicas = (after - before for before, after in zip(*readings, strict=True))
    print(f"two remote neighbours: {weights / done / 1e6:.2f} MB a cell-generation")
    print(f"replicas add {replicas / weights:.0%}")


def large_transfer(lab, arguments):
    """The holder's stalls show as the longest wait for its status."""
    holder = lab.node("holder").start()
    address, store = Address.parse(holder.address), Blobs(holder.state / "blobs")
    blobs, waits, done = (
        [store.put([os.urandom(2 * 10**8)]) for _ in range(3)],
        [],
        threading.Event(),
    )

    def watch_holder():
        while not done.wait(0.005):
            started = time.perf_counter()
            assert holder.status["nodes"]
            waits.append(time.perf_counter() - started)

    async def fetch():
        async with fetcher(lab, [address]) as transfers:
            holders = transfers.client.live_peers()
            started, stall = time.perf_counter(), 0
            for blob in blobs:
                transfer = asyncio.create_task(transfers.fetch([blob], holders, Purpose.NEIGHBOURS))
                while not transfer.done():
                    before = time.perf_counter()
                    await asyncio.sleep(0.002)
                    stall = max(stall, time.perf_counter() - before)
                await transfer
            seconds = time.perf_counter() - started
        return seconds, stall

    (watcher := threading.Thread(target=watch_holder)).start()
    seconds, stall = uvloop.run(fetch())
    done.set()
    watcher.join()
    print(f"200 MB blobs cross loopback at {600 / seconds:.0f} MB/s")
    print(f"the fetcher's longest stall is {1e3 * stall:.0f} ms")
    print(f"the holder's longest stall is {1e3 * max(waits):.0f} ms")


def slow_link(lab, arguments):
    if not hosts.available():
        return print("skipped: network namespaces need root")
    with hosts.Network() as network:
        first, second = (lab.node(name, network.host()) for name in ("first", "second"))
        run = settings({"grid": "2x2", "min_nodes": 2, "generations": 10**6, "lockstep": "false"})
        first.start("paper-lipizzaner", "--data", arguments.mnist, *run)
        second.start().reaches(1)
        rates = {"10gbit": 0, "100mbit": 0}
        # The links take turns, so that a change in the machine's load falls on both.
        for link in 4 * list(rates):
            network.throttle(second.host, link)
            started = time.time()
            time.sleep(15)
            times = [
                [entry["time"] for entry in node.log if entry["time"] > started]
                for node in (first, second)
            ]
            rates[link] += sum((len(each) - 1) / (each[-1] - each[0]) for each in times)
        kept = rates["100mbit"] / rates["10gbit"]
        print(f"on a 100 Mbit link training keeps {kept:.0%} of its speed")
        first.kill()
        second.kill()
