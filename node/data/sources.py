"""Picks the reader for a run's dataset and `--data`."""

import tarfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lipnode.node.config import plugins
from lipnode.node.config.schema import DATASET_NAMES, DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data import arrays, collections, idx, published, synthetic
from lipnode.node.data.source import Block, InMemory, Source, stamps
from lipnode.node.data.tables.opening import is_table, table_source
from lipnode.node.errors import InputError


def open_source(
    settings: DataSettings, data: Path | InMemory | None, cache: Path, like: Space | None
) -> Source:
    name, split = settings.dataset, settings.split
    size = None if settings.image_size == "auto" else settings.image_size
    if size is None and like and like.is_image:
        size = like.shape[0]
    if name == "files" and is_table(data):
        return table_source(settings, data, like)
    if isinstance(data, InMemory):
        return arrays.in_memory(data, size)
    if data is not None and not data.exists():
        raise InputError(f"--data {data} does not exist")
    data = data and data.absolute()
    if name in synthetic.DRAWN:
        if data is not None:
            raise InputError(
                f"the dataset {name} is drawn by code and takes no --data; for your own, run `images`"
            )
        return Source(
            name,
            (name, split),
            lambda advance, remarks: iter([synthetic.DRAWN[name](int(split == "test"))]),
        )
    if name.startswith("torchvision:"):
        root = data or cache / "downloads"
        return _from_items(
            name,
            lambda: published.from_torchvision(name.partition(":")[2], root, split, not data),
            size,
        )
    if name not in DATASET_NAMES:
        return _from_items(name, lambda: plugins.find("dataset", name).value(data), size)
    if data is None and name == "files":
        raise InputError(
            "this run needs --data: a folder or archive of images, a .npy or .npz array, or a .csv table"
        )
    data = data or published.download(name, cache / "downloads")
    if name == "celeba":
        return _from_files(published.celeba_pictures(data), split, size, cache)
    if name != "cifar10":
        with suppress(*[InputError] * (name == "files")):
            paths = idx.find_files(data, published.TORCHVISION_NAMES.get(name, "MNIST"), split)
            return _from_arrays(list(paths), lambda: idx.read_files(*paths), size)
    if batches := published.cifar_files(data, split):
        return _from_arrays(batches, lambda: published.read_cifar(batches), size)
    if name == "cifar10":
        raise InputError(
            f"no data_batch_1 or test_batch in {data}; unpack CIFAR-10, and pass its folder to --data"
        )
    return _from_files(data, split, size, cache)


def _from_files(path: Path, split: str, size: int | None, cache: Path) -> Source:
    suffix = path.suffix.lower()
    if path.is_dir():
        return collections.from_folder(path, size)
    if suffix in (".npy", ".npz"):
        return _from_arrays([path], lambda: arrays.load(path, split), size, split)
    if suffix == ".zip":
        return collections.from_zip(path, size)
    if ".tar" in path.name.lower() or tarfile.is_tarfile(path):
        return collections.from_tar(path, size, cache)
    raise InputError(
        f"--data {path} is not a folder, a zip or tar of images, a .npy or .npz array, or a .csv table"
    )


def _from_arrays(
    paths: list[Path], read: Callable[[], Block], size: int | None, split: str = ""
) -> Source:
    title = str(paths[0])
    return Source(
        title,
        (size, split, stamps(paths)),
        lambda advance, _: arrays.blocks(*read(), size, title, advance),
    )


def _from_items(title: str, read: Callable[[], Iterable[Any]], size: int | None) -> Source:
    return Source(
        title, None, lambda advance, remarks: arrays.from_items(read(), size, title, advance)
    )
