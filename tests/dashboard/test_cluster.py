"""The page against `status --json`, while two real daemons of one name go through a bad day."""

import contextlib
import json
import re
import signal
import socket
import socketserver
import struct
import subprocess
import threading
import urllib.parse

import psutil
import pytest
from playwright.sync_api import expect

from lipnode.api import client
from lipnode.cli.dashboard.cluster_feed import ClusterFeed
from lipnode.cli.dashboard.folder_feed import FolderFeed
from lipnode.node.options import Address, NodeOptions
from testbed.lab import LIPNODE, settings, wait_for

SLY = "<img src=x onerror=alert(1)>"
SHAPES = {
    "generations": 10**6,
    "time_limit": "1h",
    "samples_per_generation": 2000,
    "score_samples": 100,
    "scorer": "random",
    "network.width": 32,
}


@contextlib.contextmanager
def command(node):
    """`lipnode dashboard`, which must end without having printed a traceback."""
    with subprocess.Popen(
        [*LIPNODE, "dashboard"],
        env=node.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as served:
        try:
            yield served.stdout.readline().strip()
        finally:
            served.kill()
        assert "Traceback" not in (said := served.stderr.read()), said


@contextlib.contextmanager
def forwarded(url):
    """The same address under another host name and port, as `ssh -L` gives it."""
    address = urllib.parse.urlsplit(url)

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)

    def forward(near, *_):
        with socket.create_connection((address.hostname, address.port)) as far:
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            copy(far, near)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://localhost:{server.server_address[1]}{address.path}"
        server.shutdown()


@contextlib.contextmanager
def held_still(*nodes):
    """Stops the workers, so that the page can catch up with figures that no longer change."""
    workers = [worker for node in nodes for worker in node.workers]
    for worker in workers:
        worker.suspend()
    yield
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()


def cells_on(page):
    titles = page.locator("#grid button").evaluate_all("(cells) => cells.map((c) => c.title)")
    found = [re.search(r"generation (\d+), score (\S+), on (.*)", title) for title in titles]
    return [(int(each[1]), each[2] == "\N{EN DASH}" or float(each[2]), each[3]) for each in found]


def agrees(page, ask):
    """Waits until the page's cells are those of the run that `ask` gives."""

    def expected():
        return [
            (
                cell["generation"],
                pytest.approx(cell["score"], rel=0.006),
                f"{SLY} #{cell['machine'][:4]}",
            )
            for cell in ask()["cells"]
        ]

    with contextlib.suppress(TimeoutError):
        wait_for(lambda: cells_on(page) == expected(), 30)
    assert cells_on(page) == expected()


def colours_on(page):
    return page.locator("#nodes i").evaluate_all("(dots) => dots.map((dot) => dot.style.cssText)")


def hang_up_on(url):
    address = urllib.parse.urlsplit(url)
    with socket.create_connection((address.hostname, address.port)) as tab:
        tab.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        tab.sendall(f"GET {address.path}state.json HTTP/1.0\r\n\r\n".encode())


def test_the_page_says_what_status_says(tabs, lab):
    ours, theirs = lab.node("ours"), lab.node("theirs")

    def status():
        return json.loads(ours.run("status", "--json").stdout)

    def served():
        return status()["run"]

    with command(ours) as url, forwarded(url) as tunnel:
        page = tabs.open(tunnel)
        expect(page.locator("#stale")).to_contain_text("Nothing to show yet: no daemon")
        tabs.photograph(page, "no-daemon")
        assert page.request.get(url[:-2] + "/state.json").status == 403
        hang_up_on(url)

        ours.start("--name", SLY, "--minority-wait", "0")
        expect(page.locator("#nodes li")).to_have_count(1)
        (colour,) = colours_on(page)
        theirs.start("--name", SLY, join=[ours])
        expect(page.locator("#nodes li")).to_have_count(2)
        assert colours_on(page)[0] == colour != colours_on(page)[1]

        ours.run("submit", "demo", *settings(SHAPES | {"min_nodes": 2}))
        ours.run("submit", "demo", *settings(SHAPES | {"name": "second", "grid": "1x1"}))
        expect(page.locator("#score-note")).to_contain_text("Real data would score about")
        wait_for(lambda: ours.reaches(6).own_cells and theirs.own_cells)
        with held_still(ours, theirs):
            first = served()["id"]
            agrees(page, served)
            expect(page.locator("#runs span")).to_have_text([re.compile("training"), "queued"])
            assert [run["name"] for run in status()["queue"]] == ["second"]
            expect(page.locator("#made canvas")).to_have_count(24)
            expect(page.locator("#nearest canvas")).to_have_count(5)
            tabs.photograph(page, "queue")
            page.locator("#subject").select_option(index=2)
            expect(page.locator("#subject")).to_have_value(re.compile("class="))
            expect(page.locator("#samples")).to_have_attribute("aria-busy", "false")
            expect(page.locator("#sheets")).to_be_visible()
            tabs.photograph(page, "class")

            host, _, port = theirs.address.rpartition(":")
            options = NodeOptions(cluster=lab.key, join=(Address(host, int(port)),))
            joined = tabs.open(tabs.serve(ClusterFeed(options)))
            agrees(joined, served)
            expect(joined.locator("#nodes small")).to_have_text([re.compile(r"\d%")] * 2)
            joined.locator("#grid button").nth(2).click()
            expect(joined.locator("#subject")).to_have_value("cell=2")
            expect(joined.locator("#real canvas")).to_have_count(12)
            tabs.photograph(joined, "join-cell")
            joined.close()

            lost = sorted(theirs.own_cells)
            theirs.kill()
            expect(page.locator("#grid .lost")).to_have_count(len(lost))
            tabs.photograph(page, "lost")

        wait_for(lambda: len(ours.own_cells) == 4)
        page.locator("#time input").fill("0")
        expect(page.locator("#time button")).to_be_enabled()
        ours.run("stop")
        wait_for(lambda: ours.status["run"]["name"] == "second" and ours.reaches(2))
        with held_still(ours):
            agrees(page, served)
            expect(page.locator("#time button")).to_be_disabled()

            daemon = client.local(NodeOptions(state_dir=ours.state))
            page.locator("#runs a", has_text="done, FID").click()
            folder = tabs.open(tabs.serve(FolderFeed(ours.out)), color_scheme="dark")
            for name, shown in {"killed": page, "killed-folder": folder}.items():
                agrees(shown, lambda: daemon.status(first)["run"])
                expect(shown.locator("#nodes .dead")).to_contain_text("not answering")
                move = shown.locator("#events .move").first
                expect(move).to_contain_text(f"{', '.join(map(str, lost))} moved from {SLY} #")
                expect(shown.locator("#film output")).to_have_text("the result")
                tabs.photograph(shown, name)
            folder.close()

            ours.process.send_signal(signal.SIGSTOP)
            expect(page.locator("#stale")).to_contain_text(re.compile(r"Not up to date for \d s"))
            second_tab = tabs.open(url, 600)
            expect(second_tab.locator("#stale")).to_contain_text("Not up to date")
            tabs.photograph(second_tab, "frozen")
            ours.process.send_signal(signal.SIGCONT)
            expect(page.locator("#stale")).to_be_hidden()
            agrees(second_tab, served)

        ours.kill()
        expect(page.locator("#note")).to_contain_text("No daemon is running")
        expect(page.locator("#runs span")).to_have_text(["interrupted", re.compile("done, FID")])
        tabs.photograph(page, "stored")
    expect(page.locator("#stale")).to_contain_text("`lipnode dashboard` does not answer")
