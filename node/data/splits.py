"""Recognises the usual names of a dataset's splits, and refuses a split that it lacks."""

import re
from collections.abc import Collection

from lipnode.node.errors import InputError

SPLITS = ("train", "validation", "test")
_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_FILLERS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")


def mentioned_in(name: str) -> str | None:
    """The first split that a name has a word for, as `test-00001.parquet` has."""
    return next((_BY_WORD[word] for word in _words(name) if word in _BY_WORD), None)


def without_split(name: str) -> str:
    """The words of a name other than a split's, as the `x` of `X_train`."""
    return "_".join(word for word in _words(name) if word not in _BY_WORD)


def among(siblings: Collection[str]) -> dict[str, str]:
    """The split that each of some sibling folders holds, if they are splits and not classes.

    `Training Set`, `val2017` and `trainA` are splits. So is `seg_train` beside `seg_test`, but not
    `bullet_train` beside `test_tube`.
    """
    found = {name: split for name in siblings if (split := mentioned_in(name))}
    rests = {name: _other_words(name) for name in found}

    def has_twin(name: str) -> bool:
        return any(rests[other] == rests[name] and found[other] != found[name] for other in found)

    splits = {name: split for name, split in found.items() if not rests[name] or has_twin(name)}
    return splits if 2 * len(splits) >= len(siblings) else {}


def choose(title: str, asked: str, available: Collection[str]) -> list[str]:
    """The splits to read, in their usual order."""
    ordered = [split for split in SPLITS if split in available]
    if asked == "all":
        return ordered
    if asked not in ordered:
        raise InputError(
            f"{title} has no {asked} split; choose {', '.join(ordered)} or all as the split"
        )
    return [asked]


def check_undivided(title: str, asked: str, name: str = "") -> None:
    """Data that has no splits is the training split, or the one that its name says."""
    if asked not in ("train", "all", mentioned_in(name)):
        raise InputError(
            f"{title} has no {asked} split, as it is not divided into splits; "
            f"leave the split out, and pass the {asked} data itself as --data"
        )


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _other_words(name: str) -> list[str]:
    return [word for word in _words(name) if len(word) > 1 and word not in {*_BY_WORD, *_FILLERS}]
