"""One browser for all tests. With SCREENSHOTS=FOLDER, each state that they reach is saved there."""

import contextlib
import os
import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from lipnode.cli.dashboard.board import Board
from lipnode.cli.dashboard.server import Dashboard


class Tabs:
    """Opens pages, and notes any error in them and any request that they send elsewhere."""

    def __init__(self, browser, stack):
        self._browser, self._stack, self.faults = browser, stack, []

    def open(self, url, width=1400, **options):
        page = self._browser.new_page(viewport={"width": width, "height": 900}, **options)
        self._stack.callback(page.close)
        page.on("pageerror", self.faults.append)
        page.on("dialog", self.faults.append)
        page.on("request", lambda sent: sent.url.startswith(url) or self.faults.append(sent.url))
        page.goto(url)
        return page

    def serve(self, feed):
        """The address of a dashboard in this process."""
        server = self._stack.enter_context(Dashboard(Board(feed), 0))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self._stack.callback(server.shutdown)
        return server.url

    def photograph(self, page, name):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def tabs(browser):
    with contextlib.ExitStack() as stack:
        made = Tabs(browser, stack)
        yield made
    assert made.faults == []
