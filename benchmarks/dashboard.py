"""How long the dashboard takes to open a run of 10,000 generations: python -m benchmarks.dashboard

The clock runs from the browser's first request until the grid and the curves are drawn. The server
has read nothing by then, as if the address were opened the moment it is printed.
"""

import json
import random
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from lipnode.cli.dashboard.board import Board
from lipnode.cli.dashboard.folder_feed import FolderFeed
from lipnode.cli.dashboard.server import Dashboard

GENERATIONS = 10_000
SIDES = (2, 5)
REPEATS = 3


def write_folder(folder, side):
    """A run folder whose log has lines like a real one's, and made-up figures."""
    rng, cells = random.Random(0), side * side
    described = {
        "run": "0" * 12,
        "request": "0" * 64,
        "config": {"name": "long", "grid": f"{side}x{side}"},
        "scorer": "fourier-0123456789ab",
        "niches": list(range(cells)),
    }
    (folder / "run.yaml").write_text(json.dumps(described))
    with (folder / "log.jsonl").open("w") as log:
        for generation in range(1, GENERATIONS + 1):
            for cell in range(cells):
                line = {
                    "cell": cell,
                    "generation": generation,
                    "niche": cell,
                    "loss": "non-saturating",
                    "losses": {"generator": rng.random(), "discriminator": 1 + rng.random()},
                    "learning_rates": {"generator": rng.random(), "discriminator": rng.random()},
                    "parent": {"generator": cell, "discriminator": cell},
                    "score": (100 + 10 * rng.random()) / generation**0.5,
                    "scorer": described["scorer"],
                    "score_samples": 1000,
                    "samples": 60_000,
                    "seconds": 1.0247,
                    "training_seconds": 0.9111,
                    "diverged": False,
                    "node": "workstation",
                    "machine": "0123456789ab",
                    "time": 1.8e9 + generation,
                    "version": 1,
                }
                log.write(json.dumps(line) + "\n")


def cpu_seconds():
    """Of this process, which is the server, and of the browser's."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def seconds_to_draw(page, url):
    """By the clock, and in CPU time."""
    cpu_at_start, started = cpu_seconds(), time.monotonic()
    page.goto(url)
    drawn = f"document.querySelector('#time output').textContent == 'generation {GENERATIONS}'"
    page.wait_for_function(f"() => {drawn}", polling=50, timeout=120_000)
    return time.monotonic() - started, cpu_seconds() - cpu_at_start


def measure(browser, folder):
    """The seconds for the first opening, and for opening it again."""
    with Dashboard(Board(FolderFeed(folder)), 0) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seconds = [*seconds_to_draw(page, server.url), *seconds_to_draw(page, server.url)]
        server.shutdown()
    return seconds


def main():
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as name:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for side in SIDES:
            write_folder(Path(name), side)
            rounds = [measure(browser, Path(name)) for _ in range(REPEATS)]
            first, cpu, again, cpu_again = map(statistics.median, zip(*rounds, strict=True))
            megabytes = Path(name, "log.jsonl").stat().st_size / 1e6
            print(
                f"{side}x{side}, {megabytes:.0f} MB of log: {first:.2f} s "
                f"({cpu:.2f} s of CPU), and again in {again:.2f} s ({cpu_again:.2f} s)"
            )


if __name__ == "__main__":
    main()
