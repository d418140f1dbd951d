"""Tells supervisors how the daemon is: systemd through its notify socket, and Prometheus over HTTP."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from lipnode.node.status import Status


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(
                message.encode(), "\0" + address[1:] if address.startswith("@") else address
            )


async def feed_watchdog(describe: Callable[[], Status]) -> None:
    """It runs on the event loop, so a loop that is stuck gets the service restarted."""
    while os.environ.get("NOTIFY_SOCKET"):
        status = describe()
        run, nodes = status["run"], status["nodes"]
        doing = (
            f"{run['name']} {run['state']} {run['progress']:.0%}, {len(nodes[0]['cells'])} cells here"
            if run
            else "idle"
        )
        notify(
            f"WATCHDOG=1\nSTATUS={nodes[0]['trouble'] or doing}; nodes: {sum(node['live'] for node in nodes)}"
        )
        await asyncio.sleep(min(5, int(os.environ.get("WATCHDOG_USEC", 10**8)) / 4e6))


def metrics_application(describe: Callable[[], Status]) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        return web.Response(text=exposition(describe()), content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    return app


def exposition(status: Status) -> str:
    """Each node reports its own cells, so that summing over nodes counts nothing twice."""
    own, run, lines = status["nodes"][0], status["run"], []

    def family(name: str, text: str, samples: dict[str, float], kind: str = "gauge") -> None:
        lines.extend([f"# HELP lipnode_{name} {text}", f"# TYPE lipnode_{name} {kind}"])
        lines.extend(f"lipnode_{name}{labels} {value}" for labels, value in samples.items())

    # No label holds a user's text, so none needs escaping.
    cells = (
        {
            f'{{run="{run["id"]}",cell="{c["cell"]}"}}': c
            for c in run["cells"]
            if c["owner"] == own["id"]
        }
        if run
        else {}
    )
    family(
        "live_nodes",
        "Nodes that this one sees alive.",
        {"": sum(node["live"] for node in status["nodes"])},
    )
    family("slots", "Cells that this node can hold.", {"": own["slots"]})
    family("cells", "Cells that this node holds.", {"": len(own["cells"])})
    family("samples_per_second", "This node's training speed.", {"": own["samples_per_second"]})
    family("queued_runs", "Runs that wait their turn.", {"": len(status["queue"])})
    family(
        "run_progress",
        "From 0 to 1.",
        {f'{{run="{run["id"]}",state="{run["state"]}"}}': run["progress"]} if run else {},
    )
    family(
        "cell_generation",
        "Generations trained.",
        {key: cell["generation"] for key, cell in cells.items()},
    )
    family(
        "cell_fid",
        "FID on the cell's niche.",
        {k: c["score"] for k, c in cells.items() if c["score"] is not None},
    )
    fetched = {
        f'{{purpose="{purpose}"}}': float(size) for purpose, size in status["bytes_fetched"].items()
    }
    family("fetched_bytes_total", "Bytes fetched from peers.", fetched, "counter")
    return "\n".join(lines) + "\n"
