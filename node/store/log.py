"""`log.jsonl`: one line for each cell and generation."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def append(path: Path, lines: bytes) -> None:
    """Whole lines or nothing, in one write, so that several nodes can share a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        size = file.seek(0, 2)
        file.seek(max(0, size - 1))
        if file.read(1) not in (b"", b"\n"):  # A power cut tore the last line.
            lines = b"\n" + lines
        if file.write(lines) < len(lines):
            file.truncate(size)
            raise OSError(28, "No space left on device", str(path))


def index(text: bytes) -> dict[tuple[int, int], bytes]:
    """The lines by generation and cell. Of two for the same, the later stands."""
    lines = {}
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            lines[int(entry["generation"]), int(entry["cell"])] = line + b"\n"
    return lines


def merge(texts: Iterable[bytes]) -> bytes:
    lines = index(b"\n".join(texts))
    return b"".join(lines[key] for key in sorted(lines))


def read(path: Path, offset: int = 0, most: int = -1) -> bytes:
    """The whole lines from `offset` on."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        text = file.read(most)
        return text[: text.rfind(b"\n") + 1]
    return b""
