"""Works out from the names of a collection's files which to train on, and their classes."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from lipnode.node.data import splits
from lipnode.node.data.images import formats, sidecars
from lipnode.node.data.images.frame import ImageOptions
from lipnode.node.data.source import Remarks
from lipnode.node.errors import InputError

MAX_IMAGES = 20_000_000
# Folders with fewer pictures each than this, on average, are only a way of filing them.
_FEWEST_PER_CLASS = 10
_FEWEST_PER_CLASS_IN_A_SPLIT = 2
# A few pictures beside the class folders, such as a cover, do not undo the classes.
_MOST_STRAYS = 0.05
# Pictures that need another program. Passing over them deserves a warning.
_UNREAD_PICTURES = {
    *(".dcm", ".nii", ".czi", ".nd2", ".lif", ".mrc", ".dm3", ".dm4", ".npy", ".npz", ".h5"),
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".exr", ".jxl", ".svg", ".eps"),
}


def suffix_of(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return f".{ending.lower()}" if dot and "/" not in ending else ""


def is_picture(name: str) -> bool:
    return suffix_of(name) in formats.suffixes()


def is_sidecar(name: str) -> bool:
    return posixpath.basename(name).lower() in sidecars.NAMES


def arrange(
    origin: Path,
    names: Iterable[str],
    read: Callable[[str], bytes],
    options: ImageOptions,
    remarks: Remarks,
) -> list[tuple[str, int | None]]:
    """The pictures of the chosen split in a fixed order, each with its label if it has one."""
    pictures: list[str] = []
    others: list[str] = []
    for name in names:
        (pictures if is_picture(name) else others).append(name)
    _check_count(origin, pictures, others)
    pictures.sort(key=lambda name: (name.rpartition(".")[0].casefold(), name))

    found: dict[str, sidecars.Sidecar] = {}
    for name in sorted(filter(is_sidecar, others)):
        if sidecar := sidecars.read(name, read(name), options.class_column):
            found[name] = sidecar
    _leave_out_others([name for name in sorted(others) if name not in found], remarks)
    entries = {entry.name: entry for sidecar in found.values() for entry in sidecar.entries}
    _check_entries(entries.keys(), pictures, ", ".join(found), remarks)

    folders, is_divided = _in_split(origin, pictures, entries, options.split, remarks)
    deciding = [name for name, sidecar in found.items() if sidecar.gives_classes]
    classes: dict[str, str] = {}
    if deciding and options.class_column != "none":
        classes = _classes_from_entries(folders, entries, ", ".join(deciding), remarks)
    elif options.class_column == "auto":
        fewest = _FEWEST_PER_CLASS_IN_A_SPLIT if is_divided else _FEWEST_PER_CLASS
        classes = _classes_from_folders(folders, fewest, remarks)
    elif options.class_column != "none":
        raise InputError(f"class_column: {origin} has no metadata.csv or metadata.jsonl")
    if not classes:
        return [(name, None) for name in folders]
    remarks.classes = in_order(set(classes.values()), numerically=bool(deciding))
    labels = {name: label for label, name in enumerate(remarks.classes)}
    return [(name, labels[kind]) for name, kind in classes.items()]


def in_order(classes: Collection[str], numerically: bool) -> tuple[str, ...]:
    """Class names in the order of their labels. Folders go by name, as in torchvision."""
    if numerically and all(name.isdecimal() for name in classes):
        return tuple(sorted(classes, key=lambda name: (int(name), name)))
    return tuple(sorted(classes))


def describe_splits(counts: Counter[str], chosen: list[str], unit: str, remarks: Remarks) -> None:
    parts = [f"{split} {counts[split]:,}" for split in splits.SPLITS if split in counts]
    remarks.facts.append(("splits", f"{', '.join(parts)} {unit}; using {' and '.join(chosen)}"))
    remarks.details["splits"] = {split: counts[split] for split in splits.SPLITS if split in counts}


def _check_count(origin: Path, pictures: list[str], others: list[str]) -> None:
    if len(pictures) > MAX_IMAGES:
        raise InputError(f"{origin} holds {len(pictures)} images; the limit is {MAX_IMAGES}")
    if not pictures:
        endings = Counter(suffix_of(name) or "nameless" for name in others).most_common(3)
        held = ", ".join(f"{count:,} {ending}" for ending, count in endings)
        only = f", only files such as {held}" if held else ""
        raise InputError(f"{origin} holds no images (.jpg, .png, .tif, ...){only}; check --data")


def _leave_out_others(names: list[str], remarks: Remarks) -> None:
    unread: Counter[str] = Counter()
    for name in names:
        if suffix_of(name) in _UNREAD_PICTURES:
            remarks.left_out.append((name, "its format is not read; export it as TIFF"))
            unread[suffix_of(name)] += 1
        else:
            remarks.left_out.append((name, "it is not a picture"))
    for suffix, count in unread.items():
        remarks.warnings.append(f"skipped {count:,} {suffix} files; export them as TIFF")


def _check_entries(
    listed: Collection[str], pictures: list[str], title: str, remarks: Remarks
) -> None:
    missing = sorted(set(listed).difference(pictures))
    if missing and len(missing) == len(listed):
        raise InputError(
            f"none of the files that {title} lists is there, such as {missing[0]}; "
            "give their paths from the folder that it is in"
        )
    remarks.left_out += [(name, "it is listed, but is not there") for name in missing]
    if missing:
        remarks.warnings.append(f"{title} lists {len(missing):,} files that are not there")


def _in_split(
    origin: Path,
    pictures: list[str],
    entries: dict[str, sidecars.Entry],
    asked: str,
    remarks: Remarks,
) -> tuple[dict[str, str], bool]:
    """Each picture of the split with its folder, less the split's own; and if there are splits."""
    places = _places({name.rpartition("/")[0] for name in pictures})
    split_of, folders = {}, {}
    for name in pictures:
        split, folders[name] = places[name.rpartition("/")[0]]
        split_of[name] = (entries[name].split if name in entries else None) or split
    found = set(split_of.values())
    if len(found - {None}) < 2:
        only = found.pop() if len(found) == 1 else None
        splits.check_undivided(str(origin), asked, only or origin.name)
        if only is None:
            folders = {name: name.rpartition("/")[0] for name in pictures}
        return folders, False

    counts = Counter(split for split in split_of.values() if split)
    chosen = splits.choose(str(origin), asked, counts)
    describe_splits(counts, chosen, "files", remarks)
    if asked == "all":
        return folders, True
    outside = [name for name in pictures if split_of[name] is None]
    remarks.left_out += [(name, "it is in no split") for name in outside]
    if outside:
        remarks.warnings.append(f"skipped {len(outside):,} pictures that are in no split")
    return {name: folders[name] for name in pictures if split_of[name] in chosen}, True


def _places(folders: set[str]) -> dict[str, tuple[str | None, str]]:
    """The split of each folder, and its path without the split's name."""
    children: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for folder in folders:
        parts = tuple(folder.split("/"))
        for depth, part in enumerate(parts):
            children[parts[:depth]].add(part)
    named = {parent: splits.among(names - {""}) for parent, names in children.items()}

    def place(folder: str) -> tuple[str | None, str]:
        parts = tuple(folder.split("/"))
        depths = [depth for depth, part in enumerate(parts) if part in named[parts[:depth]]]
        if not depths:
            return None, folder
        # In eval/{train,test} the split is the one that has a sibling.
        depth = next((each for each in depths if len(named[parts[:each]]) > 1), depths[0])
        siblings = named[parts[:depth]]
        split = siblings[parts[depth]]
        if list(siblings.values()).count(split) > 1:  # trainA and trainB are classes too.
            return split, folder
        return split, "/".join(parts[:depth] + parts[depth + 1 :])

    return {folder: place(folder) for folder in folders}


def _classes_from_entries(
    pictures: Collection[str], entries: dict[str, sidecars.Entry], title: str, remarks: Remarks
) -> dict[str, str]:
    classes = {}
    for name in pictures:
        if name in entries and (label := entries[name].label) is not None:
            classes[name] = label
    if len(set(classes.values())) < 2:
        return {}
    unlabelled = [name for name in pictures if name not in classes]
    remarks.left_out += [(name, f"it has no class in {title}") for name in unlabelled]
    if unlabelled:
        remarks.warnings.append(
            f"skipped {len(unlabelled):,} pictures that have no class in {title}; "
            "class_column=none trains on all, without classes"
        )
    remarks.facts.append(("classes from", title))
    return classes


def _classes_from_folders(folders: dict[str, str], fewest: int, remarks: Remarks) -> dict[str, str]:
    """Classes are folders whose paths differ in one name only, and that hold the pictures."""
    counts = Counter(folders.values())
    if len(counts) < 2:
        return {}
    depths = Counter(len(folder.split("/")) if folder else 0 for folder in folders.values())
    depth, count = depths.most_common(1)[0]
    paths = {folder: folder.split("/") for folder in counts if folder}
    paths = {folder: parts for folder, parts in paths.items() if len(parts) == depth}
    varying = [at for at in range(depth) if len({parts[at] for parts in paths.values()}) > 1]
    if len(varying) != 1 or count < (1 - _MOST_STRAYS) * len(folders):
        remarks.facts.append(("folders", f"{len(counts):,}, not classes: they are not siblings"))
        return {}
    if count < fewest * len(paths):
        reason = f"they hold under {fewest} pictures each"
        remarks.facts.append(("folders", f"{len(counts):,}, not classes: {reason}"))
        return {}
    strays = [name for name, folder in folders.items() if folder not in paths]
    remarks.left_out += [(name, "it is in no class folder") for name in strays]
    if strays:
        remarks.warnings.append(f"skipped {len(strays):,} pictures outside the class folders")
    remarks.facts.append(("classes from", "the folders; class_column=none ignores them"))
    return {name: paths[folder][varying[0]] for name, folder in folders.items() if folder in paths}
