"""Tells supervisors how the daemon is: systemd by its notify socket, and Prometheus over HTTP."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lipnode.node.status import Status

_LONGEST_WATCHDOG_SECONDS = 5


def notify(message: str) -> None:
    """Send a message of sd_notify(3), if systemd is listening."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
        sender.setblocking(False)
        sender.sendto(message.encode(), address)


async def feed_watchdog(describe: Callable[[], Status]) -> None:
    """Keep telling systemd that all is well, so that a stuck event loop gets a restart."""
    timeout_seconds = int(os.environ.get("WATCHDOG_USEC", 10**8)) / 1e6
    while os.environ.get("NOTIFY_SOCKET"):
        notify(f"WATCHDOG=1\nSTATUS={_summary(describe())}")
        await asyncio.sleep(min(_LONGEST_WATCHDOG_SECONDS, timeout_seconds / 4))


def _summary(status: Status) -> str:
    own = status["nodes"][0]
    run = status["run"]
    if own["trouble"]:
        doing = own["trouble"]
    elif run:
        doing = f"{run['name']} {run['state']} {run['progress']:.0%}"
        doing += f", {len(own['cells'])} cells here"
    else:
        doing = "idle"
    return f"{doing}; nodes: {_live_nodes(status)}"


def _live_nodes(status: Status) -> int:
    return sum(node["live"] for node in status["nodes"])


def metrics_application(describe: Callable[[], Status]) -> web.Application:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(describe))

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    return app


class _StatusCollector(Collector):
    """Each node reports its own cells, so that summing over nodes counts nothing twice."""

    def __init__(self, describe: Callable[[], Status]) -> None:
        self._describe = describe

    def collect(self) -> Iterator[Metric]:
        status = self._describe()
        own = status["nodes"][0]
        for name, text, value in (
            ("live_nodes", "Nodes that this one sees alive.", _live_nodes(status)),
            ("slots", "Cells that this node can hold.", own["slots"]),
            ("cells", "Cells that this node holds.", len(own["cells"])),
            ("samples_per_second", "This node's training speed.", own["samples_per_second"]),
            ("queued_runs", "Runs that wait their turn.", len(status["queue"])),
        ):
            yield GaugeMetricFamily(f"lipnode_{name}", text, value)
        fetched = CounterMetricFamily(
            "lipnode_fetched_bytes", "Bytes fetched from peers.", labels=["purpose"]
        )
        for purpose, size in status["bytes_fetched"].items():
            fetched.add_metric([purpose], size)
        yield fetched

        run = status["run"]
        if run is None:
            return
        progress = _gauge("run_progress", "From 0 to 1.", "run", "state")
        progress.add_metric([run["id"], run["state"]], run["progress"])
        generations = _gauge("cell_generation", "Generations trained.", "run", "cell")
        scores = _gauge("cell_fid", "FID on the cell's niche.", "run", "cell")
        for cell in run["cells"]:
            if cell["owner"] == own["id"]:
                labels = [run["id"], str(cell["cell"])]
                generations.add_metric(labels, cell["generation"])
                if cell["score"] is not None:
                    scores.add_metric(labels, cell["score"])
        yield from (progress, generations, scores)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"lipnode_{name}", text, labels=labels)
