"""Published datasets: CIFAR-10 in its own files, CelebA, and others that torchvision knows."""

import inspect
import pickle
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from lipnode.node.data import splits
from lipnode.node.data.source import Block
from lipnode.node.errors import InputError

TORCHVISION_NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "celeba": "CelebA",
}
CLASSES = {
    "fashion-mnist": (
        *("T-shirt", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
    "cifar10": (
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ),
}
_CIFAR_ROW = 3 * 32 * 32
_CIFAR_PATTERNS = {"train": "data_batch_[1-5]", "test": "test_batch"}
_CELEBA_PARTS = {"0": "train", "1": "validation", "2": "test"}
# What torchvision's datasets call each split.
_SPELLINGS = {"validation": ("val", "valid", "validation"), "test": ("test",), "all": ("all",)}
_DOWNLOAD = """
import sys, torchvision
getattr(torchvision.datasets, sys.argv[1])(sys.argv[2], download=True)
"""


def download(dataset: str, root: Path) -> Path:
    """Has torchvision fetch a dataset, in another process so that this one stays free of torch."""
    marker, folder = root / f"{dataset}.complete", root / dataset
    if marker.exists():
        return folder
    command = [sys.executable, "-P", "-c", _DOWNLOAD, TORCHVISION_NAMES[dataset], str(folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line] or ["it failed"]
        raise InputError(
            f"torchvision cannot download {dataset} ({errors[-1]}); pass --data with its folder"
        )
    marker.touch()
    return folder


def cifar_files(root: Path) -> dict[str, list[Path]]:
    """The batches of each split of CIFAR-10 that is there."""
    found: dict[str, list[Path]] = {}
    for folder in (root, root / "cifar-10-batches-py", root / "cifar-10-batches-bin"):
        for split, pattern in _CIFAR_PATTERNS.items():
            if paths := sorted(folder.glob(pattern)) or sorted(folder.glob(f"{pattern}.bin")):
                found.setdefault(split, paths)
    return found


class _ArraysOnly(pickle.Unpickler):
    """Rebuilds the arrays of CIFAR-10's pickled version, and can run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
        }
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return allowed[name]


def read_cifar(paths: list[Path]) -> Block:
    rows, labels = [], []
    for path in paths:
        try:
            if path.suffix == ".bin":
                records = np.fromfile(path, np.uint8).reshape(-1, 1 + _CIFAR_ROW)
                batch = {"labels": records[:, 0], "data": records[:, 1:]}
            else:
                with path.open("rb") as file:
                    batch = _ArraysOnly(file, encoding="latin1").load()
            rows.append(batch["data"].reshape(-1, 3, 32, 32))
            labels.append(np.asarray(batch["labels"]))
        except (
            pickle.UnpicklingError,
            EOFError,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
        ) as error:
            raise InputError(
                f"{path} is not a batch of CIFAR-10 ({error}); download it again"
            ) from error
    return np.concatenate(rows), np.concatenate(labels)


def celeba_files(root: Path) -> tuple[Path, Path | None]:
    """CelebA's pictures, and the list of their splits if it is there."""

    def first(*names: str) -> Path | None:
        places = (folder / name for name in names for folder in (root / "celeba", root))
        return next((place for place in places if place.exists()), None)

    pictures = first("img_align_celeba", "img_align_celeba.zip")
    partition = first("list_eval_partition.txt", "list_eval_partition.csv")
    return pictures or root, partition


def celeba_split(partition: Path, split: str) -> set[str]:
    """The names of the pictures in a split of CelebA."""
    names: defaultdict[str, set[str]] = defaultdict(set)
    for line in partition.read_text(errors="replace").splitlines():
        name, _, part = line.strip().replace(",", " ").partition(" ")
        if part in _CELEBA_PARTS:
            names[_CELEBA_PARTS[part]].add(name)
    return {name for each in splits.choose(str(partition), split, names) for name in names[each]}


def from_torchvision(name: str, root: Path, split: str, may_download: bool) -> Any:
    """A torchvision dataset that needs only a root and a split."""
    import torchvision.datasets

    known = {each.lower(): each for each in torchvision.datasets.__all__ if each[0].isupper()}
    if name.lower() not in known:
        raise InputError(
            f"dataset: torchvision has no {name}; it has {', '.join(sorted(known.values()))}"
        )
    kind = getattr(torchvision.datasets, known[name.lower()])
    accepted = _parameters(kind)
    common: dict[str, object] = {"root": str(root)}
    if "download" in accepted:
        common["download"] = may_download
    failure = None
    for choice in _split_arguments(name, accepted, split):
        try:
            return kind(**common, **choice)
        except ValueError as error:  # It may spell the split another way.
            failure = failure or error
        except (RuntimeError, OSError, TypeError, ImportError) as error:
            raise InputError(f"torchvision cannot open {name} in {root}: {error}") from error
    raise InputError(f"torchvision cannot open the {split} split of {name}: {failure}")


def _parameters(kind: type) -> set[str]:
    """The arguments that a class takes, with those that it passes on to its parents."""
    names: set[str] = set()
    for each in kind.__mro__[:-1]:
        parameters = inspect.signature(each).parameters
        names.update(parameters)
        if all(found.kind != found.VAR_KEYWORD for found in parameters.values()):
            break
    return names


def _split_arguments(name: str, accepted: set[str], split: str) -> list[dict[str, object]]:
    """The ways in which a dataset might be asked for a split."""
    if split == "train":
        return [{}]
    if "train" in accepted:
        if split != "test":
            raise InputError(f"torchvision's {name} has only the splits train and test")
        return [{"train": False}]
    for key in ("split", "image_set"):
        if key in accepted:
            return [{key: spelling} for spelling in _SPELLINGS[split]]
    splits.check_undivided(f"torchvision's {name}", split)
    return [{}]
