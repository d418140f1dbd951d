"""Pictures in a folder, a zip or a tar. All three give the same samples in the same order."""

import functools
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lipnode.node.data import images
from lipnode.node.data.decoding import Item, decode, open_zip, read
from lipnode.node.data.source import Advance, Block, Remarks, Source, stamps
from lipnode.node.errors import InputError

MAX_IMAGES = 20_000_000
# Pictures hardly compress, so an archive that unpacks to this many times its size is not made of them.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 2**28
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_NAMED_FAILURES = 20
_FEWEST_PER_CLASS = 10


def from_folder(root: Path, size: int | None) -> Source:
    items = _in_order(list(_walk(str(root), "", set())), root)
    identity = (size, stamps(item.file for item in items))
    return Source(str(root), identity, functools.partial(_decoded, items, size))


def from_zip(path: Path, size: int | None) -> Source:
    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [info for info in archive.infolist() if _is_wanted(info.filename)]
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is damaged ({error}); copy or download it again") from error
        _check_expansion(path, sum(info.file_size for info in members))
        items = [Item(_tidy(info.filename), str(path), info.filename) for info in members]
        yield from _decoded(_in_order(items, path), size, advance, remarks)
        open_zip.cache_clear()

    return Source(str(path), (size, stamps([path])), blocks)


def from_tar(path: Path, size: int | None, scratch: Path) -> Source:
    """A compressed tar reads only forwards, so its pictures are copied into one file. No name becomes a path."""

    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=scratch) as spool:
            spans: dict[str, tuple[int, int]] = {}
            try:
                with tarfile.open(path) as archive:
                    for member in archive:
                        _check_expansion(path, member.offset_data + member.size)
                        if member.islnk() and _is_wanted(member.name) and member.linkname in spans:
                            spans[member.name] = spans[member.linkname]
                        elif (
                            member.isfile()
                            and _is_wanted(member.name)
                            and (content := archive.extractfile(member))
                        ):
                            spans[member.name] = (spool.tell(), member.size)
                            shutil.copyfileobj(content, spool)
            except (tarfile.TarError, EOFError) as error:
                raise InputError(
                    f"{path} is damaged ({error}); copy or download it again"
                ) from error
            spool.flush()
            items = [Item(_tidy(name), spool.name, span=span) for name, span in spans.items()]
            yield from _decoded(_in_order(items, path), size, advance, remarks)

    return Source(str(path), (size, stamps([path])), blocks)


def _walk(folder: str, prefix: str, above: set[str]) -> Iterator[Item]:
    """Follows links, but not in circles. Run folders are left out, or a run would train on its own samples."""
    real = os.path.realpath(folder)
    entries = [] if real in above else list(os.scandir(folder))
    if prefix and any(entry.name == "run.yaml" for entry in entries):
        return
    for entry in entries:
        if entry.is_dir():
            if not _is_clutter(entry.name):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        elif _is_wanted(entry.name):
            yield Item(prefix + entry.name, entry.path)


def _tidy(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in _CLUTTER


def _is_wanted(name: str) -> bool:
    parts = _tidy(name).split("/") if "/" in name or "\\" in name else (name,)
    return name[name.rfind(".") :].lower() in images.SUFFIXES and not any(map(_is_clutter, parts))


def _check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size; if it is sound, unpack it yourself"
        )


def _in_order(items: list[Item], origin: Path) -> list[Item]:
    if not items:
        raise InputError(f"{origin} holds no images (.jpg, .png, .webp and the like); check --data")
    if len(items) > MAX_IMAGES:
        raise InputError(f"{origin} holds {len(items)} images; the limit is {MAX_IMAGES}")
    return sorted(items, key=lambda item: (item.name.rpartition(".")[0].casefold(), item.name))


def _labels(items: Sequence[Item], remarks: Remarks) -> NDArray[np.intp] | None:
    """Classes are sibling folders that hold all the pictures. Any other layout is just a way of filing them."""
    folders, labels = np.unique(
        [item.name.rpartition("/")[0] for item in items], return_inverse=True
    )
    remarks.classes = tuple(folder.rpartition("/")[2] for folder in folders.tolist())
    names = {folder.rpartition("/")[2].lower() for folder in folders.tolist()}
    are_siblings = (
        len({folder.rpartition("/")[0] for folder in folders.tolist()}) == 1 and "" not in names
    )
    are_splits = names <= {"train", "test", "val", "valid", "validation"}
    return (
        labels
        if are_siblings and not are_splits and len(items) >= _FEWEST_PER_CLASS * len(folders)
        else None
    )


def _sizes(items: Sequence[Item]) -> Iterator[tuple[int, int]]:
    for item in items[:: max(1, len(items) // 50)]:
        with suppress(Exception):  # It is named when it is decoded.
            yield images.open_image(read(item)).size


def _decoded(
    items: Sequence[Item], size: int | None, advance: Advance, remarks: Remarks
) -> Iterator[Block]:
    side, labels = size or images.automatic_side(_sizes(items)), _labels(items, remarks)
    done, skipped = 0, []
    for chunk, pixels, failures in decode(items, side):
        skipped += [
            f"skipped {chunk[place].name!r}: {reason}" for place, reason in failures.items()
        ]
        if len(pixels):
            yield (
                pixels,
                None
                if labels is None
                else np.delete(labels[done : done + len(chunk)], list(failures)),
            )
        done += len(chunk)
        advance(done, len(items))
    if skipped:
        remarks.warnings += [
            *skipped[:_NAMED_FAILURES],
            f"{len(skipped)} of {len(items)} files were unreadable and skipped",
        ]
