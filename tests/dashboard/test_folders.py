"""The page itself, on run folders."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from lipnode.api import account
from lipnode.cli.dashboard.folder_feed import FolderFeed
from lipnode.node.config.yaml_files import read_settings
from lipnode.node.data.packing import packed_path
from tests.dashboard.making import cell, line, node, run, status

RELEASED = Path(__file__).parents[1] / "stored/1/out"
ONE = node(1)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "out")


def train(folder, side, scores, **changes):
    """Makes the folder that of a square grid whose cells score `scores(cell, generation)`."""
    numbers = range(side * side)
    lines = [line(n, each, scores(n, each), ONE) for each in range(1, 9) for n in numbers]
    (folder / "log.jsonl").write_bytes(b"".join(lines))
    cells = [cell(number, ONE, 8, scores(number, 8)) for number in numbers]
    account.save(folder, status([ONE], run(cells, grid=[side, side], **changes)))


def colour(locator):
    return locator.evaluate("(cell) => getComputedStyle(cell).backgroundColor")


def test_a_released_folder_opens_and_a_damaged_mixture_hides_nothing_else(tabs, folder):
    data = read_settings(folder / "run.yaml")["data"]["sha256"]
    packed_path(data).parent.mkdir(exist_ok=True)
    shutil.copy(RELEASED.parent / "state/blobs" / data, packed_path(data))
    page = tabs.open(tabs.serve(FolderFeed(folder)))
    expect(page.locator("#grid b")).to_have_text(["147", "116"])
    expect(page.locator("#headline")).to_contain_text("done")
    expect(page.locator("#weights-title")).to_contain_text("2 generators")
    expect(page.locator("#plot")).to_be_visible()
    expect(page.locator("#samples-note")).to_be_empty()
    with page.expect_download() as download:
        page.locator("#download").click()
    assert download.value.path().read_bytes() == (RELEASED / "mixture.safetensors").read_bytes()
    tabs.photograph(page, "released-table")

    (folder / "mixture.safetensors").write_bytes(bytes(100))
    page.reload()
    expect(page.locator("#weights-title")).to_contain_text("damaged")
    expect(page.locator("#grid b")).to_have_text(["147", "116"])
    expect(page.locator("#download")).to_be_hidden()


def test_a_folder_says_its_true_state(tabs, folder):
    train(folder, 1, lambda number, generation: 100 / generation)
    page = tabs.open(tabs.serve(FolderFeed(folder)), color_scheme="dark")
    expect(page.locator("#headline")).to_contain_text("training")
    expect(page.locator("#download")).to_have_text("Download the earlier mixture")
    expect(page.locator("#trend")).to_have_text("Still improving")
    expect(page.locator("#preview")).to_be_visible()
    expect(page.locator("#stale")).to_be_hidden()
    tabs.photograph(page, "extended-1x1-dark")

    os.utime(folder / "status.json", (0, (folder / "log.jsonl").stat().st_mtime - 600))
    abandoned = tabs.open(tabs.serve(FolderFeed(folder)))
    expect(abandoned.locator("#stale")).to_contain_text("Not up to date for 10 min")

    train(folder, 1, lambda number, generation: 100 / generation, state="cancelled")
    expect(abandoned.locator("#headline")).to_contain_text("cancelled")
    expect(abandoned.locator("#stale")).to_be_hidden()
    expect(abandoned.locator("#grid b")).to_have_text("12.5")


@pytest.mark.parametrize(("side", "width"), [(8, 1400), (16, 400)])
def test_the_worst_cell_stands_out_and_keys_reach_it(tabs, folder, side, width):
    def falling(number, generation):
        last = 30 if number == side + 1 else 10 + number % 7
        return None if number == 3 else last * 2 ** (8 - generation)

    train(folder, side, falling, state="cancelled")
    page = tabs.open(tabs.serve(FolderFeed(folder)), width)
    cells = page.locator("#grid button")
    expect(page.locator("#grid .worst small")).to_have_text(str(side + 1))
    expect(page.locator("#worst")).to_have_text(f"worst: cell {side + 1}, 30")
    assert len({colour(cells.nth(number)) for number in (0, 3, 6, side + 1)}) == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    overflowing = "(cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).length"
    assert cells.evaluate_all(overflowing) == 0

    cells.first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#cell-title")).to_have_text(f"Cell {side + 1}")
    expect(page.locator("#cell-charts canvas").first).to_be_visible()
    tabs.photograph(page, f"{side}x{side}")

    page.locator("#time input").fill("0")
    expect(cells.first).to_have_attribute("title", re.compile("generation 1, score 1280,"))
    page.locator("#time button").click()
    expect(cells.first).to_have_attribute("title", re.compile("generation 8, score 10,"))
