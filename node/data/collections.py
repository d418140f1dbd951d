"""Pictures in a folder, a zip or a tar. All three give the same samples in the same order."""

import functools
import multiprocessing
import os
import shutil
import signal
import tarfile
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lipnode.node.data import images
from lipnode.node.data.source import Advance, Block, Remarks, Source, stamps
from lipnode.node.errors import InputError
from lipnode.node.options import usable_cores

MAX_IMAGES = 20_000_000
# Pictures hardly compress, so an archive that unpacks to this many times its size is not made of them.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 2**28
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_CHUNK = 128
_NAMED_FAILURES = 20
_FEWEST_PER_CLASS = 10


class Item(NamedTuple):
    name: str  # relative, with slashes
    file: str
    member: str | None = None  # of a zip
    span: tuple[int, int] | None = None  # offset and size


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
        _open_zip.cache_clear()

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
                        elif member.isfile() and _is_wanted(member.name) and (content := archive.extractfile(member)):
                            spans[member.name] = (spool.tell(), member.size)
                            shutil.copyfileobj(content, spool)
            except (tarfile.TarError, EOFError) as error:
                raise InputError(f"{path} is damaged ({error}); copy or download it again") from error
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
        raise InputError(f"{path} unpacks to over {MAX_EXPANSION} times its size; if it is sound, unpack it yourself")


def _in_order(items: list[Item], origin: Path) -> list[Item]:
    if not items:
        raise InputError(f"{origin} holds no images (.jpg, .png, .webp and the like); check --data")
    if len(items) > MAX_IMAGES:
        raise InputError(f"{origin} holds {len(items)} images; the limit is {MAX_IMAGES}")
    return sorted(items, key=lambda item: (item.name.rpartition(".")[0].casefold(), item.name))


def _labels(items: Sequence[Item]) -> NDArray[np.intp] | None:
    """Classes are sibling folders that hold all the pictures. Any other layout is just a way of filing them."""
    folders, labels = np.unique([item.name.rpartition("/")[0] for item in items], return_inverse=True)
    names = {folder.rpartition("/")[2].lower() for folder in folders.tolist()}
    are_siblings = len({folder.rpartition("/")[0] for folder in folders.tolist()}) == 1 and "" not in names
    are_splits = names <= {"train", "test", "val", "valid", "validation"}
    return labels if are_siblings and not are_splits and len(items) >= _FEWEST_PER_CLASS * len(folders) else None


@functools.cache
def _open_zip(path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _read(item: Item) -> bytes:
    offset, size = item.span or (0, None)
    if item.member:
        size = _open_zip(item.file).getinfo(item.member).file_size
    with _open_zip(item.file).open(item.member) if item.member else open(item.file, "rb", buffering=0) as file:  # noqa: PTH123
        if (size := os.fstat(file.fileno()).st_size if size is None else size) > images.MAX_FILE_BYTES:
            raise ValueError(f"it is over {images.MAX_FILE_BYTES >> 20} MiB")
        file.seek(offset)
        return file.read(size)


def _decode(items: Sequence[Item], side: int) -> tuple[images.Pixels | None, dict[int, str]]:
    """The pictures that could be read, and why each of the others could not."""
    pictures, failures = [], {}
    for place, item in enumerate(items):
        try:
            pictures.append(images.to_pixels(images.open_image(_read(item)), side))
        except Exception as error:  # noqa: BLE001 - decoders raise many kinds of error for a damaged file
            failures[place] = "it is not in a known format" if "cannot identify" in str(error) else str(error)
    return images.stacked(pictures) if pictures else None, failures


def _sizes(items: Sequence[Item]) -> Iterator[tuple[int, int]]:
    for item in items[:: max(1, len(items) // 50)]:
        with suppress(Exception):  # It is named when it is decoded.
            yield images.open_image(_read(item)).size


def _in_parallel(chunks: list[Sequence[Item]], side: int) -> Iterator[tuple[images.Pixels | None, dict[int, str]]]:
    """In order, and never more than a few chunks ahead of the disk."""
    workers = min(usable_cores(), len(chunks) // 2)
    if workers < 2:
        yield from (_decode(chunk, side) for chunk in chunks)
        return
    context, quiet = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(workers, context, signal.signal, quiet) as pool:
        pending: deque[Future[tuple[images.Pixels | None, dict[int, str]]]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(_decode, chunk, side))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _decoded(items: Sequence[Item], size: int | None, advance: Advance, remarks: Remarks) -> Iterator[Block]:
    side, labels = size or images.automatic_side(_sizes(items)), _labels(items)
    starts, skipped = range(0, len(items), _CHUNK), []
    chunks = [items[start : start + _CHUNK] for start in starts]
    for start, chunk, (block, failures) in zip(starts, chunks, _in_parallel(chunks, side), strict=True):
        skipped += [f"skipped {chunk[place].name!r}: {reason}" for place, reason in failures.items()]
        if block is not None:
            yield block, None if labels is None else np.delete(labels[start : start + _CHUNK], list(failures))
        advance(start + len(chunk), len(items))
    if skipped:
        remarks.warnings += [
            *skipped[:_NAMED_FAILURES],
            f"{len(skipped)} of {len(items)} files were unreadable and skipped",
        ]
