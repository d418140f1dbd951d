"""Picks the reader for a run's dataset and `--data`."""

import tarfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lipnode.node.config import plugins
from lipnode.node.config.schema import DATASET_NAMES, DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data import arrays, idx, published, splits, synthetic
from lipnode.node.data.images import collections, layout, parquet
from lipnode.node.data.images.frame import ImageOptions, size_of
from lipnode.node.data.source import Advance, Block, InMemory, Remarks, Source, stamps
from lipnode.node.data.tables.opening import PARQUET_SUFFIXES, is_table, table_source
from lipnode.node.errors import InputError

_KINDS_OF_DATA = "a folder, archive or Parquet file of images, a .npy or .npz array, or a table"


def open_source(
    settings: DataSettings, data: Path | InMemory | None, cache: Path, like: Space | None
) -> Source:
    """The source of a run's samples. With `like`, they take the form of that space."""
    name, options = settings.dataset, ImageOptions.of(settings, like, cache)
    if isinstance(data, Path):
        if not data.exists():
            raise InputError(f"--data {data} does not exist")
        data = data.absolute()
    if name == "files" and is_table(data) and not _is_parquet_of_pictures(data):
        source = table_source(settings, data, like)
        own_name = data.name if isinstance(data, Path) else ""
        splits.check_undivided(source.title, settings.split, own_name)
        return source
    if isinstance(data, InMemory):
        splits.check_undivided("the data", settings.split)
        return Source("the data", None, partial(arrays.in_memory, data, options, "the data"))
    if name in synthetic.DRAWN:
        return _drawn(name, data, options)
    if name.startswith("torchvision:"):
        root, kind = data or cache / "downloads", name.partition(":")[2]
        read = partial(published.from_torchvision, kind, root, settings.split, data is None)
        return _from_items(name, read, options)
    if name not in DATASET_NAMES:
        splits.check_undivided(f"the dataset {name}", settings.split, data.name if data else "")
        return _from_items(name, lambda: plugins.find("dataset", name).value(data), options)
    if name != "files":
        return _published(name, data or published.download(name, cache / "downloads"), options)
    if data is None:
        raise InputError(f"this run needs --data: {_KINDS_OF_DATA}")
    return (
        _from_idx(data, "mnist", options) or _from_cifar(data, options) or _from_path(data, options)
    )


def dataset_and_data(given: Path | str | InMemory) -> tuple[str, Path | InMemory | None]:
    """The `dataset` setting and the data, for a command that takes a path or a dataset's name."""
    if isinstance(given, InMemory):
        return "files", given
    name, path = str(given), Path(given).expanduser()
    is_dataset = name != "files" and (name in DATASET_NAMES or name.startswith("torchvision:"))
    return (name, None) if is_dataset and not path.exists() else ("files", path)


def _is_parquet_of_pictures(data: object) -> bool:
    if not isinstance(data, Path) or data.suffix.lower() not in PARQUET_SUFFIXES:
        return False
    return parquet.holds_pictures(data)


def _drawn(name: str, data: Path | None, options: ImageOptions) -> Source:
    if data is not None:
        raise InputError(
            f"the dataset {name} is drawn by code and takes no --data; for your own, run `images`"
        )

    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        remarks.classes = synthetic.CLASSES.get(name, ())
        samples, labels = synthetic.DRAWN[name](synthetic.SEEDS[options.split])
        # They are drawn at the size that suits them.
        size = options.size or (size_of(samples[0]) if samples.ndim > 2 else None)
        return arrays.blocks(samples, labels, replace(options, size=size), name, advance, remarks)

    return Source(name, (name, options), blocks)


def _published(name: str, root: Path, options: ImageOptions) -> Source:
    if name == "celeba":
        return _celeba(root, options)
    if name == "cifar10":
        if source := _from_cifar(root, options):
            return source
        raise InputError(
            f"no data_batch_1 or test_batch in {root}; "
            "unpack CIFAR-10, and pass its folder to --data"
        )
    if source := _from_idx(root, name, options):
        return source
    if not root.is_dir():
        raise InputError(f"--data {root} is not a folder; name the folder that holds the IDX files")
    raise InputError(f"no train-images-idx3-ubyte, plain or .gz, in {root}; check --data")


def _from_idx(root: Path, name: str, options: ImageOptions) -> Source | None:
    folder = published.TORCHVISION_NAMES[name]
    available = idx.splits_in(root, folder)
    if not available:
        return None
    chosen = splits.choose(str(root), options.split, available)
    pairs = [idx.find_files(root, folder, split) for split in chosen]

    def read(remarks: Remarks) -> Block:
        remarks.classes = published.CLASSES.get(name, ())
        return arrays.joined([idx.read_files(*pair) for pair in pairs])

    return _from_arrays(root, [path for pair in pairs for path in pair], read, options, name)


def _from_cifar(root: Path, options: ImageOptions) -> Source | None:
    available = published.cifar_files(root)
    if not available:
        return None
    chosen = splits.choose(str(root), options.split, available)
    paths = [path for split in chosen for path in available[split]]

    def read(remarks: Remarks) -> Block:
        remarks.classes = published.CLASSES["cifar10"]
        return published.read_cifar(paths)

    return _from_arrays(root, paths, read, options)


def _celeba(root: Path, options: ImageOptions) -> Source:
    pictures, partition = published.celeba_files(root)
    if partition is None:
        return _from_path(pictures, options)
    names = published.celeba_split(partition, options.split)

    def is_chosen(name: str) -> bool:
        return Path(name).name in names

    read = collections.from_folder if pictures.is_dir() else collections.from_zip
    source = read(pictures, replace(options, split="all"), is_chosen)
    return replace(source, identity=(source.identity, options.split, stamps([partition])))


def _from_path(path: Path, options: ImageOptions) -> Source:
    suffix = path.suffix.lower()
    if path.is_dir():
        return collections.from_folder(path, options)
    if suffix in (".npy", ".npz"):
        return _from_arrays(path, [path], partial(arrays.load, path, options.split), options)
    if suffix in PARQUET_SUFFIXES:
        blocks = partial(parquet.blocks, path.parent, [path.name], options)
        return Source(str(path), (options, stamps([path])), blocks)
    if suffix == ".zip":
        return collections.from_zip(path, options)
    if layout.is_picture(path.name):
        return collections.from_picture(path, options)
    if ".tar" in path.name.lower() or tarfile.is_tarfile(path):
        return collections.from_tar(path, options)
    raise InputError(f"--data {path} is not {_KINDS_OF_DATA}")


def _from_arrays(
    origin: Path,
    paths: list[Path],
    read: Callable[[Remarks], Block],
    options: ImageOptions,
    dataset: str = "",
) -> Source:
    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        return arrays.blocks(*read(remarks), options, str(origin), advance, remarks)

    return Source(str(origin), (dataset, options, stamps(paths)), blocks)


def _from_items(title: str, read: Callable[[], Any], options: ImageOptions) -> Source:
    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        return arrays.from_items(read(), None, options, title, advance, remarks)

    return Source(title, None, blocks)
