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
_USER_STEPS = [
    "systemctl --user daemon-reload",
    "systemctl --user enable --now lipnode",
    "loginctl enable-linger",
]


def render(kind: str, python: str = sys.executable) -> str:
    """The text of a unit that runs lipnode with this Python."""
    if not python.isprintable() or set(python) & set("\"'\\"):
        raise InputError(
            f"systemd cannot run {python!r}; "
            "install lipnode under a path without quotes or backslashes"
        )
    text = (files("lipnode") / "systemd").joinpath(_SOURCES[kind]).read_text()
    escaped = python.replace("%", "%%")
    return text.replace("ExecStart=lipnode ", f'ExecStart="{escaped}" -P -m lipnode ')


def install(kind: str) -> tuple[Path, list[str]]:
    """Write a unit where systemd looks. Returns its path, and the commands that remain to run."""
    if kind == "user":
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
        steps = _USER_STEPS
    else:
        _check_open_to_all()
        folder = Path("/etc/systemd/system")
        steps = _system_steps("lipnode@0" if kind == "gpu" else "lipnode")
    path = folder / Path(_SOURCES[kind]).name
    text = render(kind)
    if path.exists() and path.read_text() != text:
        path.replace(path.with_name(f"{path.name}.old"))
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path, steps


def _check_open_to_all() -> None:
    """Refuse an installation that the service's own user could not run."""
    for path in (Path(sys.executable).resolve(), Path(__file__).resolve()):
        for folder in path.parents:
            if not folder.stat().st_mode & 0o001:
                raise InputError(
                    f"the service's user cannot enter {folder}; "
                    "install lipnode under /opt, or use --user"
                )


def _system_steps(unit: str) -> list[str]:
    steps = [
        "groupadd --system --force lipnode",
        "systemctl daemon-reload",
        f"systemctl enable --now {unit}",
    ]
    if not _SYSTEM_KEY.exists():
        steps.insert(0, shlex.join(["install", "-D", "-m", "600", KEY_NAME, str(_SYSTEM_KEY)]))
    return steps
