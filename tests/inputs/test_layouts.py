"""Splits and classes, from folders, sidecars, Parquet files and published datasets."""

import io
import json
import os
import shutil
from unittest import mock

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from lipnode.node.config.schema import DataSettings
from lipnode.node.data.packing import pack
from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError
from tests.inputs.pictures import greys, read, save
from tests.inputs.test_data import COLOUR, LABELS, write_idx

GREYS = greys(40)


def tree(root, counts):
    for seed, (folder, count) in enumerate(counts.items()):
        save(root / folder, greys(count, seed))
    return root


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [
        ("train/{}", "val/{}", "test/{}"),
        ("pets/TRAIN/{}", "pets/Valid/{}", "pets/Testing/{}"),
        ("Training Set/{}", "validation_data/{}", "test2017/{}"),
        ("seg_train/{}/images", "seg_val/{}/images", "seg_test/{}/images"),
        ("{}/train", "{}/dev", "{}/test"),
    ],
)
def test_split_folders_under_their_usual_names(tmp_path, train, validation, test):
    sizes = {train: 6, validation: 3, test: 2}
    tree(tmp_path, {name.format(kind): sizes[name] for name in sizes for kind in ("cat", "dog")})
    assert read(tmp_path).to_dict()["splits"] == {"train": 12, "validation": 6, "test": 4}
    for split, each in ("train", 6), ("val", 3), ("test", 2), ("all", 11):
        assert read(tmp_path, split=split).classes == {"cat": each, "dog": each}


@pytest.mark.parametrize(
    ("counts", "classes", "left_out"),
    [
        ({"bus": 10, "train": 10}, {"bus": 10, "train": 10}, 0),
        ({"bullet_train": 10, "test_tube": 10}, {"bullet_train": 10, "test_tube": 10}, 0),
        ({"trainA": 4, "trainB": 3, "testA": 2, "testB": 2}, {"trainA": 4, "trainB": 3}, 0),
        ({"train/a": 3, "train/b": 3, "test": 5, "extra": 2}, {"a": 3, "b": 3}, 2),
        ({"images": 10, "masks": 10, ".": 1}, {"images": 10, "masks": 10}, 1),
        ({"images": 10, "masks": 10, ".": 10}, {}, 0),
        ({"2023/may": 10, "2024/june": 10}, {}, 0),
        ({"a": 3, "b": 3}, {}, 0),
    ],
)
def test_which_folders_are_classes(tmp_path, counts, classes, left_out):
    found = read(tree(tmp_path, counts))
    assert (found.classes, len(found.left_out)) == (classes, left_out)
    assert read(tmp_path, class_column="none").classes == {}


def without_a_test_split(root, kind):
    """Makes data of that kind, and returns it with the name of its dataset."""
    if kind in ("folder", "zip", "gztar", "celeba"):
        folder = save(root / "img_align_celeba", GREYS[:3])
        if kind in ("zip", "gztar"):
            return root / shutil.make_archive(root / "all", kind, folder), "files"
        return (root, kind) if kind == "celeba" else (folder, "files")
    if kind == "other splits":
        return tree(root, {"train": 2, "val": 2}), "files"
    if kind == "idx":
        write_idx(root)
        return root, "mnist"
    if kind == "cifar":
        np.c_[LABELS, COLOUR.reshape(24, -1)].tofile(root / "data_batch_1.bin")
        return root, "cifar10"
    if kind == "memory":
        return InMemory(GREYS), "files"
    if kind == "torchvision":
        return root, "torchvision:Omniglot"
    np.save(root / "a.npy", GREYS)
    np.savez(root / "a.npz", x=GREYS)
    (root / "a.csv").write_text("a,b\n1,2\n3,4\n")
    write_parquet(root / "a.parquet", GREYS[:3])
    return root / f"a.{kind}", "files"


@pytest.mark.parametrize(
    "kind",
    [
        *("folder", "zip", "gztar", "other splits", "npy", "npz", "csv", "parquet"),
        *("idx", "cifar", "celeba", "memory", "torchvision"),
    ],
)
def test_a_split_that_does_not_exist_is_refused(tmp_path_factory, kind):
    data, dataset = without_a_test_split(tmp_path_factory.mktemp("data"), kind)
    with pytest.raises(InputError, match="has no test split"):
        read(data, dataset=dataset, split="test")


def test_data_that_is_named_as_a_split_is_that_split(tmp_path):
    assert read(save(tmp_path / "test", GREYS[:3]), split="test").count == 3


def test_the_splits_of_an_npz(tmp_path):
    labels = np.arange(40)[:, None] % 2
    arrays = {"train_images": GREYS[:30], "val_images": GREYS[30:36], "X_test": GREYS[36:]}
    arrays |= {"train_labels": labels[:30], "val_labels": labels[30:36], "y_test": labels[36:]}
    np.savez(tmp_path / "a.npz", **arrays)
    for split, rows in {"val": slice(30, 36), "test": slice(36, 40), "all": slice(40)}.items():
        found = read(tmp_path / "a.npz", split=split)
        assert np.array_equal(found.samples()[..., 0], GREYS[rows])
        assert np.array_equal(found.prepared.labels(), labels[rows, 0])


def test_celebas_own_splits(tmp_path):
    save(tmp_path / "celeba/img_align_celeba", GREYS[:9])
    lines = [f"{number:03}.png {part}\n" for number, part in enumerate("000011222")]
    (tmp_path / "celeba/list_eval_partition.txt").write_text("".join(lines))
    for split, rows in ("train", slice(4)), ("test", slice(6, 9)):
        found = read(tmp_path, dataset="celeba", split=split)
        assert np.array_equal(found.samples()[..., 0], GREYS[rows])


def test_stylegans_labels_are_the_classes_and_its_shards_are_not(tmp_path):
    folder = tree(tmp_path / "set", {"00000": 12, "00001": 12})
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    labels = [[name, number % 12] for number, name in enumerate(names)]
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))
    found = read(tmp_path / shutil.make_archive(tmp_path / "set", "zip", folder))
    assert found.prepared.labels().tolist() == [label for _, label in labels]
    (folder / "dataset.json").write_text('{"labels": null}')
    assert (read(folder).classes, read(folder).left_out) == ({}, [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,label,site\n{}.png,ant,x\n"),
        ("metadata.csv", "\ufeffFile_Name;Label;site\r\n.\\{}.png; ant;x\r\n"),
        ("metadata.jsonl", '{"file_name": "{}.png", "label": "ant", "site": "x"}\n'),
    ],
)
def test_a_metadata_file_gives_the_classes(tmp_path, name, content):
    header, _, row = content.partition("\n") if name.endswith("csv") else ("", "", content)
    rows = [row.replace("{}", f"{number:03}") for number in (0, 1, 2, 3, 9)]
    rows[0] = rows[0].replace("ant", "bee")
    rows[1] = rows[1].replace("x", "y")
    save(tmp_path / "train", GREYS[:5])
    save(tmp_path / "test", GREYS[5:7])
    (tmp_path / "train" / name).write_text("".join([header and header + "\n", *rows]))
    found = read(tmp_path)
    assert (found.space.classes, found.prepared.labels().tolist()) == (("ant", "bee"), [1, 0, 0, 0])
    assert dict(found.left_out) == {
        "train/009.png": "it is listed, but is not there",
        "train/004.png": f"it has no class in train/{name}",
    }
    assert read(tmp_path, class_column="site").classes == {"x": 3, "y": 1}
    with pytest.raises(InputError, match=r"has no kind; it has .*site"):
        read(tmp_path, class_column="kind")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("dataset.json", b'{"labels": [["000.png"', "cannot be read"),
        ("metadata.csv", "file_name,label\né.png,a\n".encode("latin-1"), "not UTF-8"),
        ("metadata.csv", b"file_name,label\nelsewhere/000.png,a\n", "none of the files"),
    ],
)
def test_a_bad_sidecar_is_refused(tmp_path, name, content, complaint):
    (save(tmp_path, GREYS[:2]) / name).write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        read(tmp_path)


def write_parquet(path, pictures, labels=None):
    """Writes a shard as the Hugging Face `datasets` library lays it out."""
    cells = []
    for pixels in pictures:
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        cells.append({"bytes": buffer.getvalue(), "path": "a.png"})
    features = {"image": {"_type": "Image"}, "label": {"names": ["zebra", "ant"]}}
    table = pyarrow.table(
        {"image": cells, "label": labels or [-1] * len(cells)},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=7)


def test_parquet_shards_with_their_splits_and_class_names(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", GREYS[:20], [0, 1] * 10)
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", GREYS[20:30], [1] * 9 + [-1])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", GREYS[30:])
    found = read(tmp_path)
    assert np.array_equal(found.samples()[..., 0], GREYS[:29])
    assert list(found.classes.items()) == [("zebra", 10), ("ant", 19)]
    assert found.left_out == [("data/train-00001-of-00002.parquet, row 10", "it has no class")]
    for data in tmp_path, tmp_path / "data/test-00000-of-00001.parquet":
        assert np.array_equal(read(data, split="test").samples()[..., 0], GREYS[30:])
    (tmp_path / "data/test-00000-of-00001.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(tmp_path)


def test_names_that_are_not_text_are_spelt_out(tmp_path):
    tree(tmp_path, {os.fsdecode(b"caf\xe9"): 10, "red\x1b[31m": 10})
    (tmp_path / os.fsdecode(b"\xff.txt")).touch()
    found = read(tmp_path)
    assert list(found.classes) == ["caf\\xe9", "red\x1b[31m"]
    assert "red\\x1b[31m (10)" in str(found)
    assert "\\xff.txt" in str(found)


def test_data_that_packed_rightly_before_has_the_hash_that_it_had(tmp_path):
    """The hashes are those of release 0.1.0, so that its runs resume."""
    settings = DataSettings(dataset="files")
    noise = (np.arange(24 * 40 * 40 * 3) ** 2 % 251).astype(np.uint8).reshape(24, 40, 40, 3)
    np.savez(tmp_path / "a.npz", x=noise / 255, y=LABELS)
    save(save(tmp_path / "pets/cat", noise[:12]).with_name("dog"), noise[12:])
    for data in "a.npz", "pets":
        assert (
            pack(settings, tmp_path / data, class_names=data != "pets")[1].blob[:12]
            == "d5cb5ebf6bf1"
        )


def test_torchvision_downloads_qmnist(tmp_path, monkeypatch):
    import torch
    from torchvision.datasets import QMNIST

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    download = mock.Mock()
    digits = (torch.from_numpy(GREYS[:20, :28, :28]), torch.arange(20)[:, None] % 10)
    monkeypatch.setattr(QMNIST, "download", download)
    monkeypatch.setattr(QMNIST, "_check_exists", lambda self: download.called)
    monkeypatch.setattr(QMNIST, "_load_data", lambda self: digits)
    assert read(None, dataset="torchvision:QMNIST").classes == dict.fromkeys("0123456789", 2)


def test_torchvision_has_what_it_downloads_celeba_with(tmp_path):
    from torchvision.datasets.utils import download_file_from_google_drive

    def arrive(output, **options):
        (tmp_path / "list.txt").write_text("2\n")

    with mock.patch("gdown.download", autospec=True, side_effect=arrive):
        download_file_from_google_drive("an-id", tmp_path, "list.txt")
    assert (tmp_path / "list.txt").exists()
