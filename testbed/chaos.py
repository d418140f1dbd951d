"""Real daemons in namespaces, under kills, partitions, loss and delay."""

import random
import time

from lipnode.node.mixture import file
from testbed import unhurried
from testbed.lab import tiny, wait_for

KINDS = ("mixed", "all but one", "replace all")


def play(
    lab, network, seed, kind="mixed", hosts=6, faults=4, generations=8, loss_percent=10, delay_ms=0
):
    """Raises unless the survivors finish every cell and hold the same bytes. Returns what was done to them."""
    rng, story = random.Random(seed), []
    plugin = ("--plugin", unhurried.__file__)
    options = ("--minority-wait", "5s", *plugin)

    def add_node(*arguments):
        host = network.host()
        if delay_ms:
            network.delay(host, delay_ms, delay_ms // 4, lab.root)
        host.filter(loss_percent=loss_percent)
        return lab.node(f"n{len(lab.nodes)}", host).start(*arguments, *options)

    # The run is open-ended while faults last, so that it cannot slip out before them, and gets its limit after.
    def request(limit):
        run = {"samples_per_generation": 1000, "training__loss": "unhurried", "min_nodes": hosts}
        return *tiny(grid=f"2x{hosts // 2 + 1}", generations=limit, **run), *plugin

    alive, dead = [add_node() for _ in range(hosts)], []
    alive[0].address  # noqa: B018 - waits until it listens
    alive[0].run("submit", *request(10**6))
    for node in alive:
        node.reaches(2, seconds=240)
    if kind == "all but one":
        rng.shuffle(alive)
        while len(alive) > 1:
            alive.pop().kill()
        story.append("killed all but one")
    elif kind == "replace all":
        for _ in range(hosts):
            alive.append(newcomer := add_node())
            wait_for(lambda: any(each["slots"] for each in newcomer.status["nodes"][:1]), 240)
            alive.pop(0).kill()
        story.append("replaced every machine")
    for _ in range(faults if kind == "mixed" else 0):
        fault = rng.choice(["kill", "partition"] * 2 + ["restart"] * bool(dead))
        if fault == "kill" and len(alive) > 2:
            dead.append(alive.pop(rng.randrange(len(alive))))
            dead[-1].kill()
        elif fault == "restart":
            alive.append(dead.pop().start(*options))
        else:
            fault = "partition"
            network.partition(rng.sample(network.hosts, rng.randint(1, hosts // 2)), loss_percent)
            time.sleep(rng.uniform(6, 12))
        story.append(fault)
        time.sleep(rng.uniform(0, 3))
    network.partition([], loss_percent)
    wait_for(
        lambda: all(sum(n["live"] for n in node.status["nodes"]) == len(alive) for node in alive),
        240,
        "to heal",
    )
    limit = max(cell["generation"] for cell in alive[0].reaches(1, 240).cells) + generations
    alive[0].run("submit", *request(limit))
    # Half of the schedules also lose a node while the run ends.
    if len(alive) > 1 and rng.random() < 0.5:
        wait_for(lambda: any(cell["finished"] for cell in alive[0].cells), 400, "for the finale")
        alive.pop(rng.randrange(len(alive))).kill()
        story.append("kill in the finale")
    for node in alive:
        wait_for(
            lambda: "mixture:" in (node.home / "stdout").read_text(),  # noqa: B023
            400,
            f"for {node.name}'s mixture",
        )
        assert "Traceback" not in node.said, node.said
    assert len({node.mixture for node in alive}) == 1
    assert not file.load(alive[0].out).manifest.missing_cells
    finished = {entry["cell"] for entry in alive[0].log if entry["generation"] >= limit}
    finished |= {cell["cell"] for cell in alive[0].cells if cell["generation"] >= limit}
    assert len(finished) == len(alive[0].cells), story
    return story
