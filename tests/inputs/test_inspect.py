"""`lipnode inspect`, as a command and from Python."""

import json
import logging

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import lipnode
from lipnode.api.submitting import PreparedRun, Wish
from lipnode.cli.main import lipnode as command
from lipnode.node.errors import InputError
from tests.inputs.pictures import save, spots

FRAMES = (spots(12, 60, 80) * 4095).astype(np.uint16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("cells")
    save(root / "images", FRAMES)
    save(root / "masks", (FRAMES > 2000) * np.uint16(4095))
    for name in "notes.txt", "images/scan.czi", "images/cut.png", ".hidden.png":
        (root / name).write_text("?")
    return root


def inspect(*words):
    result = CliRunner().invoke(command, ["inspect", *map(str, words)], catch_exceptions=False)
    return result.stdout


def test_the_report_shows_the_form_the_classes_and_what_is_left_out(folder):
    report = " ".join(inspect(folder, "--set", "image_size=32", "--set", "grid=2x2").split())
    for line in (
        "samples 24 pictures of 32x32, grey",
        "values 16 bits, from 0 to 4095",
        "classes 2: images (12), masks (12)",
        "originals 24 of 80x60",
        "cropped 25% of each picture, at the left and right",
        "1 it is hidden .hidden.png",
        "1 it is not a picture notes.txt",
        "1 its format is not read; export it as TIFF images/scan.czi",
        "1 it is not in a known format images/cut.png",
    ):
        assert line in report


def test_a_run_says_the_same_before_it_is_submitted(folder, caplog):
    caplog.set_level(logging.INFO, "lipnode")
    wish = Wish("images", folder)
    PreparedRun.of(wish, wish.config(), client=None)
    assert lipnode.inspect(folder).summary() in caplog.text


def test_json_and_python_say_the_same(folder):
    report = json.loads(inspect(folder, "--json"))
    assert report == lipnode.inspect(folder).to_dict()
    assert (report["count"], report["shape"], report["pixel_type"]) == (24, [48, 64, 1], "uint16")
    assert (report["classes"], len(report["left_out"])) == ({"images": 12, "masks": 12}, 4)


def test_out_writes_a_sheet_or_the_samples_but_spares_a_users_file(folder, tmp_path):
    inspect(folder, "--out", tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        images, masks = np.array_split(np.asarray(sheet.convert("L")), 2)
    assert (masks == 255).mean() > 10 * (images == 255).mean() > 0
    inspect(folder, "--set", "image_size=80x60", "--out", tmp_path / "all.npy")
    assert np.array_equal(np.load(tmp_path / "all.npy")[:12, ..., 0], FRAMES)
    inspect(folder, "--out", tmp_path / "again")
    assert lipnode.inspect(tmp_path / "again").classes == {"images": 12, "masks": 12}
    (tmp_path / "mine.npy").write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        lipnode.inspect(folder, out=tmp_path / "mine.npy")


def test_a_dataset_by_name_and_data_in_memory():
    assert "disc (2,500), square (2,500), triangle (2,500), cross (2,500)" in inspect("shapes")
    found = lipnode.inspect(FRAMES, np.arange(12) % 8, settings={"patches": 2, "image_size": 16})
    assert "24 patches of 16x16" in found.summary()
    assert "7 (2)" not in found.summary()
    assert str(found).split()[-2:] == ["7", "2"]
