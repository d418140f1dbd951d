"""Builds a run's config from a preset or a file, what that extends, and `--set` overrides."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from lipnode.node.config import yaml_files
from lipnode.node.config.schema import RunConfig
from lipnode.node.errors import InputError

_LIMITS = ("generations", "time_limit")
_LONGEST_CHAIN = 16

# `KEY=VALUE` texts, or from Python a mapping whose keys are dotted or nested.
Overrides = Sequence[str] | Mapping[str, object]


def presets() -> dict[str, Traversable]:
    found = sorted((files("lipnode") / "configs").iterdir(), key=lambda entry: entry.name)
    return {
        entry.name.removesuffix(".yaml"): entry for entry in found if entry.name.endswith(".yaml")
    }


def load_config(run: str, overrides: Overrides = ()) -> RunConfig:
    return _validated(_layered(_resolve(run, Path(), 0), parse_overrides(overrides)))


def with_overrides(config: RunConfig, overrides: Overrides) -> RunConfig:
    return _validated(_layered(config.model_dump(mode="json"), parse_overrides(overrides)))


def _validated(settings: dict[str, Any]) -> RunConfig:
    try:
        config = RunConfig.model_validate(settings)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    if config.generations is None and config.time_limit is None:
        raise InputError("the run would never end; set generations or time_limit")
    return config


def _resolve(run: str, folder: Path, depth: int) -> dict[str, Any]:
    if depth > _LONGEST_CHAIN:
        raise InputError(f"extends: {run} leads round in a circle")
    path, known = folder / Path(run).expanduser(), presets()
    if run not in known and not path.is_file():
        raise InputError(
            f"{run} is neither a file nor a preset{_hint(run, list(known))}; "
            f"presets: {', '.join(known)}"
        )
    settings = yaml_files.read_settings(known.get(run, path))
    if {"run", "config"} <= settings.keys() and isinstance(settings["config"], dict):
        settings = settings["config"]  # A run folder's run.yaml.
    settings.setdefault("name", re.sub(r"[^\w .+-]", "-", path.stem).lstrip(" .+-")[:64] or "run")
    parent = settings.pop("extends", None)
    return (
        settings
        if parent is None
        else _layered(_resolve(str(parent), path.parent, depth + 1), settings)
    )


def _layered(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """A layer that gives one limit clears the other of the layers below."""
    merged = {
        key: value
        for key, value in base.items()
        if key not in _LIMITS or not layer.keys() & _LIMITS
    }
    for key, value in layer.items():
        below = merged.get(key)
        if isinstance(below, dict) and isinstance(value, dict | None):
            value = _layered(below, value or {})
        merged[key] = value
    return merged


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """The overrides as nested settings."""
    pairs = dotted(overrides) if isinstance(overrides, Mapping) else map(_parse_pair, overrides)
    settings: dict[str, Any] = {}
    seen: set[str] = set()
    for key, value in pairs:
        if key in seen:
            raise InputError(f"--set gives the key {key} twice; keep one")
        seen.add(key)
        *sections, last = key.split(".")
        target = settings
        for section in sections:
            target = target.setdefault(section, {})
            if not isinstance(target, dict):
                raise InputError(f"--set {key}: {section} has a value already")
        target[last] = value
    return settings


def dotted(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each value of nested settings, with its dotted key."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _parse_pair(override: str) -> tuple[str, object]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals and text):
        raise InputError(f"--set {override}: write KEY=VALUE, such as --set grid=3x3")
    if re.fullmatch(r"0x\d+", text):  # YAML would read the grid 0x3 as the number 3.
        return key, text
    return key, yaml_files.parse(text, f"--set {key}")


def explain(error: ValidationError, root: type[BaseModel] = RunConfig) -> str:
    problems = error.errors(include_url=False)
    first = next(
        (problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0]
    )
    model = root
    keys: list[str] = []
    for part in map(str, first["loc"]):
        if part not in model.model_fields:
            if first["type"] in ("extra_forbidden", "invalid_key"):
                key = ".".join([*keys, part])
                return f"unknown key {key}{_hint(key, all_keys(root))}"
            break
        keys.append(part)
        inner = model.model_fields[part].annotation
        if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
            break
        model = inner
    if first["type"] == "missing":
        return (
            f"the key {'.'.join(keys)} is missing; set it, or start the file with `extends: PRESET`"
        )
    # A value that may take one of several forms fails once for each.
    alike = [problem["msg"] for problem in problems if list(problem["loc"][: len(keys)]) == keys]
    reasons = ", or ".join(
        dict.fromkeys(re.sub("^(Value error, |Input )", "", message) for message in alike)
    )
    value = "" if isinstance(first["input"], dict) else f" cannot be {first['input']!r:.60}"
    return f"{'.'.join(keys) or 'the config'}{value}: {reasons}"


def all_keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        inner = field.annotation
        nested = all_keys(inner) if isinstance(inner, type) and issubclass(inner, BaseModel) else []
        keys += [name, *(f"{name}.{key}" for key in nested)]
    return keys


def _hint(word: str, choices: list[str]) -> str:
    close = [key for key in choices if key.endswith(f".{word}")] or difflib.get_close_matches(
        word.lower(), choices, 1
    )
    return f" (did you mean {close[0]}?)" if close else ""
