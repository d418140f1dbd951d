"""Published datasets: CIFAR-10 in its own files, CelebA, and any other that torchvision knows."""

import inspect
import pickle
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lipnode.node.data.source import Block
from lipnode.node.errors import InputError

TORCHVISION_NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "celeba": "CelebA",
}
_CIFAR_ROW = 3 * 32 * 32


def download(dataset: str, root: Path) -> Path:
    """Have torchvision fetch a dataset, in a process of its own so that this one stays free of torch."""
    if not (marker := root / f"{dataset}.complete").exists():
        code = "import sys, torchvision.datasets as d; getattr(d, sys.argv[1])(sys.argv[2], download=True)"
        command = [
            sys.executable,
            "-P",
            "-c",
            code,
            TORCHVISION_NAMES[dataset],
            str(root / dataset),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reason = next(
                (line for line in reversed(done.stderr.splitlines()) if "Error" in line),
                "it failed",
            )
            raise InputError(
                f"torchvision cannot download {dataset} ({reason}); pass --data with its folder"
            )
        marker.touch()
    return root / dataset


def cifar_files(root: Path, split: str) -> list[Path]:
    pattern = "data_batch_[1-5]" if split == "train" else "test_batch"
    for folder in (root, root / "cifar-10-batches-py", root / "cifar-10-batches-bin"):
        if found := sorted(folder.glob(pattern)) or sorted(folder.glob(f"{pattern}.bin")):
            return found
    return []


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10's Python version is pickled. This can rebuild its arrays, and can run nothing else."""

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


def celeba_pictures(root: Path) -> Path:
    places = [
        folder / name
        for name in ("img_align_celeba", "img_align_celeba.zip")
        for folder in (root / "celeba", root)
    ]
    return next((place for place in places if place.exists()), root)


def from_torchvision(name: str, root: Path, split: str, may_download: bool) -> Iterable[Any]:
    import torchvision.datasets

    known = {each.lower(): each for each in torchvision.datasets.__all__ if each[0].isupper()}
    if name.lower() not in known:
        raise InputError(
            f"dataset: torchvision has no {name}; it has {', '.join(sorted(known.values()))}"
        )
    kind = getattr(torchvision.datasets, known[name.lower()])
    accepted = inspect.signature(kind).parameters
    options = {"root": str(root), "download": may_download, "train": split == "train"}
    options |= {"split": split} if split == "test" else {}
    try:
        dataset = kind(**{key: value for key, value in options.items() if key in accepted})
    except (RuntimeError, OSError, TypeError, ValueError, ImportError) as error:
        raise InputError(f"torchvision cannot open {name} in {root}: {error}") from error
    return (dataset[index] for index in range(len(dataset)))
