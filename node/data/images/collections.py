"""Pictures in a folder, a zip or a tar. All three give the same samples in the same order."""

import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from lipnode.node.data.images import decoding, layout, parquet
from lipnode.node.data.images.decoding import Item
from lipnode.node.data.images.frame import ImageOptions
from lipnode.node.data.source import Advance, Block, Remarks, Source, stamps
from lipnode.node.errors import InputError

# Pictures hardly compress, so an archive that grows this many times is not made of them.
MAX_EXPANSION = 200
# A member of an archive is read into memory.
MAX_MEMBER_BYTES = 2**29
_ALWAYS_ALLOWED_BYTES = 2**28
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_RUN_FILE = "run.yaml"
_HIDDEN = "it is hidden"

# Whether a file belongs to the chosen split of a published dataset.
Selection = Callable[[str], bool]


class _Files(NamedTuple):
    """The files of a collection, by their relative paths."""

    origin: Path
    sizes: Mapping[str, int]
    # A file's path on the disk, or its bytes.
    content: Callable[[str], str | bytes]
    left_out: list[tuple[str, str]]

    def item(self, name: str, label: int | None = None) -> Item:
        try:
            if not self.sizes[name]:
                raise ValueError("it is empty, or a broken link")
            return Item(name, self.content(name), self.sizes[name], label)
        except Exception as error:  # noqa: BLE001 - as many kinds as there are compressions
            return Item(name, error, 0, label)

    def read(self, name: str) -> bytes:
        try:
            with self.item(name).open() as file:
                return file.read()
        except Exception as error:
            raise InputError(f"cannot read {name} in {self.origin}: {error}") from error


def from_folder(root: Path, options: ImageOptions, only: Selection | None = None) -> Source:
    """A folder of pictures, or of Parquet files that hold them."""
    left_out: list[tuple[str, str]] = []
    names = sorted(filter(only, _walk(str(root), "", set(), left_out)))
    prefix = os.path.join(root, "")  # noqa: PTH118 - to end in one slash
    stamped = stamps(prefix + name for name in names)
    identity = (options, stamped, sorted(left_out))
    if shards := parquet.shards_among(root, names):
        return Source(str(root), identity, partial(parquet.blocks, root, shards, options))
    sizes = {name: stamp[1] for name, stamp in zip(names, stamped, strict=True)}
    files = _Files(root, sizes, lambda name: prefix + name, sorted(left_out))
    return Source(str(root), identity, partial(_blocks, files, options))


def from_picture(path: Path, options: ImageOptions) -> Source:
    """One file: a stack, or a large picture to cut patches from."""
    files = _Files(path, {path.name: path.stat().st_size}, lambda _: str(path), [])
    return Source(str(path), (options, stamps([path])), partial(_blocks, files, options))


def from_zip(path: Path, options: ImageOptions, only: Selection | None = None) -> Source:
    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        try:
            archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise _damaged(path, error) from error
        with archive:
            members = {_tidy(info.filename): info for info in archive.infolist()}
            sizes = {name: info.file_size for name, info in members.items() if not info.is_dir()}
            sizes = {name: sizes[name] for name in filter(only, sizes)}
            _check_expansion(path, sum(sizes[name] for name in sizes if _is_read(name)))
            files = _archived(path, sizes, lambda name: archive.read(members[name]))
            yield from _blocks(files, options, advance, remarks)

    return Source(str(path), (options, stamps([path])), blocks)


def from_tar(path: Path, options: ImageOptions) -> Source:
    """A compressed tar reads only forwards, so its pictures are first copied into one file."""

    def blocks(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        with tempfile.TemporaryFile(dir=options.scratch) as spool:
            spans = _spool(path, spool)
            sizes = {name: size for name, (size, _) in spans.items()}
            files = _archived(path, sizes, lambda name: os.pread(spool.fileno(), *spans[name]))
            yield from _blocks(files, options, advance, remarks)

    return Source(str(path), (options, stamps([path])), blocks)


def _blocks(
    files: _Files, options: ImageOptions, advance: Advance, remarks: Remarks
) -> Iterator[Block]:
    remarks.left_out += files.left_out
    chosen = layout.arrange(files.origin, files.sizes, files.read, options, remarks)
    some = (files.item(name) for name, _ in chosen[:: max(1, len(chosen) // decoding.SURVEYED)])
    items = (files.item(name, label) for name, label in chosen)
    return decoding.blocks(some, items, len(chosen), options, advance, remarks)


def _walk(
    folder: str, prefix: str, above: set[str], left_out: list[tuple[str, str]]
) -> Iterator[str]:
    """The relative paths of a folder's files. It follows links, but not in circles."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        if not prefix:
            raise
        left_out.append((prefix, "it may not be read"))
        return
    # A run would otherwise train on its own samples. It is not listed, for it comes and goes.
    if prefix and any(entry.name == _RUN_FILE for entry in entries):
        return
    for entry in entries:
        name = prefix + entry.name
        if _is_clutter(entry.name):
            left_out.append((name, _HIDDEN))
        elif entry.is_dir():
            yield from _walk(entry.path, f"{name}/", above | {real}, left_out)
        else:
            yield name


def _archived(path: Path, sizes: dict[str, int], read: Callable[[str], bytes]) -> _Files:
    def content(name: str) -> bytes:
        if sizes[name] > MAX_MEMBER_BYTES:
            raise ValueError(f"it is over {MAX_MEMBER_BYTES >> 20} MiB; unpack the archive")
        return read(name)

    hidden = [(name, _HIDDEN) for name in sorted(sizes) if _is_hidden(name)]
    runs = _run_folders(sizes)
    shown = {
        name: size
        for name, size in sizes.items()
        if not (_is_hidden(name) or name.startswith(runs))
    }
    return _Files(path, shown, content, hidden)


def _run_folders(names: Collection[str]) -> tuple[str, ...]:
    """The run folders in an archive, other than one that holds all of it."""
    folders = (name.removesuffix(_RUN_FILE) for name in names if name.endswith(f"/{_RUN_FILE}"))
    return tuple(each for each in folders if not all(name.startswith(each) for name in names))


def _spool(path: Path, spool: IO[bytes]) -> dict[str, tuple[int, int]]:
    """Copies what will be read of a tar, and returns each member's size and offset.

    No member's name ever becomes a path.
    """
    spans: dict[str, tuple[int, int]] = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                _check_expansion(path, member.offset_data + member.size)
                name = _tidy(member.name)
                if member.islnk() and _is_read(_tidy(member.linkname)):
                    spans[name] = spans.get(_tidy(member.linkname), (0, 0))
                elif member.isfile():
                    spans[name] = (member.size, spool.tell())
                    if _is_read(name) and (content := archive.extractfile(member)):
                        shutil.copyfileobj(content, spool)
                elif not member.isdir():
                    spans[name] = (0, 0)
    except (tarfile.TarError, EOFError) as error:
        raise _damaged(path, error) from error
    spool.flush()
    return spans


def _tidy(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in _CLUTTER


def _is_hidden(name: str) -> bool:
    return any(map(_is_clutter, name.split("/")))


def _is_read(name: str) -> bool:
    return (layout.is_picture(name) or layout.is_sidecar(name)) and not _is_hidden(name)


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({error}); copy or download it again")


def _check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size; "
            "if it is sound, unpack it yourself"
        )
