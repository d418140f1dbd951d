"""Reads settings from YAML 1.2, in which `1e-4` is a number and `3:3` is text."""

from importlib.resources.abc import Traversable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from lipnode.node.errors import InputError

MAX_BYTES = 2**18
_MOST_ALIASES = 16
_DEEPEST = 8


def parse(text: str | bytes, origin: str) -> Any:
    try:
        aliases = depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            aliases += isinstance(event, AliasEvent)
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if aliases > _MOST_ALIASES or depth > _DEEPEST:
                raise InputError(f"{origin} has over {_MOST_ALIASES} aliases or {_DEEPEST} levels")
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark, problem = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", None) or error,
        )
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        if isinstance(error, DuplicateKeyError):
            raise InputError(
                f"{where}: {str(problem).partition(' with value')[0]}; keep one"
            ) from error
        problem = "indent with spaces, not tabs" if r"'\t'" in str(problem) else problem
        raise InputError(f"{where} is not valid YAML: {' '.join(str(problem).split())}") from error


def read_settings(path: Traversable) -> dict[str, Any]:
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB, which no settings file is")
    # Text that is pasted from a web page often has no-break spaces.
    settings = parse(text.replace(b"\xc2\xa0", b" "), str(path))
    if not isinstance(settings, dict | None):
        raise InputError(f"{path} must hold lines of `key: value`, with a space after the colon")
    return {str(key): value for key, value in (settings or {}).items()}
