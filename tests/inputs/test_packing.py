"""The packed file and its cache."""

import errno
import os
import stat

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data import packed_file, packing
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.packing import cache_dir, pack
from lipnode.node.data.source import InMemory, Remarks
from lipnode.node.errors import InputError, NodeError
from lipnode.node.store.blobs import Blobs

FILES = DataSettings(dataset="files")
PICTURES = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (12, 3, 32, 32), np.uint8))
LABELS = torch.arange(12) % 3


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (InMemory(PICTURES, LABELS), ()),
        (InMemory((PICTURES / 255).requires_grad_(), LABELS + 5), ("5", "6", "7")),
        (InMemory(PICTURES.numpy(), ["ant", "bee", "cat"] * 4), ("ant", "bee", "cat")),
        (InMemory(TensorDataset(PICTURES, LABELS)), ()),
        (InMemory(list(PICTURES), LABELS), ()),
    ],
)
def test_data_in_memory_keeps_its_labels(data, names):
    dataset = Dataset.open(pack(FILES, data)[0])
    assert torch.equal(dataset.samples, PICTURES.movedim(1, 3))
    assert torch.equal(dataset.labels, LABELS)
    assert dataset.space.classes == names
    assert dataset.classes == (names or ("0", "1", "2"))


def test_labels_that_are_not_classes_are_ignored_and_too_many_are_refused(caplog):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    for labels in np.arange(300), rows[:, 0], rows:
        caplog.clear()
        assert not pack(FILES, InMemory(rows, labels))[1].has_labels
        assert "the labels of the data" in caplog.text
    for samples in PICTURES, iter(PICTURES):
        with pytest.raises(InputError, match="12 samples but 14 labels"):
            pack(FILES, InMemory(samples, [0, 1] * 7))


def test_a_worker_sees_the_labels_once_they_arrive(tmp_path):
    path, packed = pack(FILES, InMemory(PICTURES, LABELS))
    blobs = Blobs(tmp_path)
    blobs.unfinished(packed.blob).write_bytes(bytes(packed.size))
    dataset = Dataset.mapped(packed, blobs)
    with blobs.unfinished(packed.blob).open("r+b") as file:
        file.write(path.read_bytes())
    assert list(packed.label_pieces) == [0]
    assert torch.equal(dataset.labels_at(torch.arange(12)), LABELS)


def test_a_sources_own_space_is_kept_however_long(tmp_path):
    rows = np.arange(24, dtype=np.float32).reshape(12, 2)
    space = Space(shape=(2,), shift=(0,), scale=(1,), columns=("a" * 20_000, "b"))
    remarks = Remarks()

    def blocks():
        yield rows, LABELS.numpy()
        remarks.space = space

    with (tmp_path / "packed").open("w+b") as file:
        packed_file.write(file, "rows", blocks(), remarks)
    dataset = Dataset.open(tmp_path / "packed")
    assert dataset.space == space
    assert np.array_equal(dataset.samples, rows)
    assert torch.equal(dataset.labels, LABELS)


def test_a_killed_commands_draft_is_collected_and_a_live_one_is_not():
    def items():
        pack(FILES, InMemory(PICTURES))
        yield from PICTURES

    pack(FILES, InMemory(PICTURES))
    abandoned = cache_dir() / "packed/.0123456789ab.part"
    abandoned.write_bytes(b"half")
    assert pack(FILES, InMemory(items()))[1].count == 12
    assert not list(abandoned.parent.glob(".*"))


def test_a_full_cache_is_named(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NodeError, match=f"{cache_dir()}/packed.*XDG_CACHE_HOME"):
        pack(FILES, InMemory(PICTURES))
    assert not list(cache_dir().glob("packed/.*"))


def test_the_cache_is_private_whatever_mode_it_had(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "lipnode/packed").mkdir(parents=True, mode=0o755)
    path = packing.pack(FILES, InMemory(PICTURES))[0]
    assert tmp_path / "lipnode" in path.parents
    assert stat.S_IMODE((tmp_path / "lipnode").stat().st_mode) == 0o700
