"""The systemd units, with this installation's own command in them."""

import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from lipnode.node.errors import InputError
from lipnode.node.options import KEY_NAME

_SOURCES = {"system": "lipnode.service", "gpu": "lipnode@.service", "user": "user/lipnode.service"}
_SYSTEM_KEY = Path("/etc/lipnode", KEY_NAME)


def render(kind: str, python: str = sys.executable) -> str:
    if not python.isprintable() or set(python) & set("\"'\\"):
        raise InputError(
            f"systemd cannot run {python!r}; install lipnode under a path without quotes or backslashes"
        )
    text = (files("lipnode") / "systemd").joinpath(_SOURCES[kind]).read_text()
    return text.replace(
        "ExecStart=lipnode ", f'ExecStart="{python.replace("%", "%%")}" -P -m lipnode '
    )


def install(kind: str) -> tuple[Path, list[str]]:
    """Returns where the unit went, and the commands that remain to be run."""
    name = Path(_SOURCES[kind]).name
    if kind == "user":
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
        steps = [
            "systemctl --user daemon-reload",
            "systemctl --user enable --now lipnode",
            "loginctl enable-linger",
        ]
    else:
        for path in (Path(sys.executable).resolve(), Path(__file__).resolve()):
            if closed := next(
                (folder for folder in path.parents if not folder.stat().st_mode & 0o001), None
            ):
                raise InputError(
                    f"the service's user cannot enter {closed}; install lipnode under /opt, or use --user"
                )
        folder = Path("/etc/systemd/system")
        steps = (
            []
            if _SYSTEM_KEY.exists()
            else [shlex.join(["install", "-D", "-m", "600", KEY_NAME, str(_SYSTEM_KEY)])]
        )
        unit = "lipnode@0" if kind == "gpu" else "lipnode"
        steps += [
            "groupadd --system --force lipnode",
            "systemctl daemon-reload",
            f"systemctl enable --now {unit}",
        ]
    path, text = folder / name, render(kind)
    if path.exists() and path.read_text() != text:
        path.replace(path.with_name(f"{name}.old"))
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path, steps
