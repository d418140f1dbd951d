"""The one place where `auto` is settled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipnode.node.config.loading import load_config, presets
from lipnode.node.config.schema import MIN_NICHE_SAMPLES, RunConfig
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import Facts
from lipnode.node.resolver import resolve_config

DIGITS = Space(shape=(28, 28, 1), classes=tuple("0123456789"))
PHOTOGRAPHS = Space(shape=(48, 64, 3), classes=("rose", "tulip"))
VECTORS = Space(shape=(5,))
CONFIGS = {name: load_config(name) for name in presets()}

FACTS = st.builds(
    Facts,
    space=st.sampled_from([DIGITS, PHOTOGRAPHS, VECTORS]),
    samples=st.integers(2, 10**7),
    lanes=st.integers(1, 300),
    lanes_here=st.integers(1, 64),
    on_gpu=st.booleans(),
    seconds=st.sampled_from([None, 60, 10**5]),
    has_backbone=st.booleans(),
    is_chiral=st.booleans(),
)


def left_automatic(settings):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from left_automatic(value)
        elif value == "auto":
            yield key


@given(st.sampled_from(sorted(CONFIGS)), FACTS)
def test_nothing_is_left_automatic_and_a_resolved_config_resolves_to_itself(preset, facts):
    resolved = resolve_config(CONFIGS[preset], facts)
    assert set(left_automatic(resolved.model_dump())) <= {"image_size", "precision"}
    assert resolved.niches == 1 or facts.samples // resolved.niches >= MIN_NICHE_SAMPLES
    elsewhere = facts._replace(lanes=3, on_gpu=not facts.on_gpu, seconds=7)
    assert resolve_config(RunConfig.model_validate(resolved.model_dump()), elsewhere) == resolved


@pytest.mark.parametrize(
    ("space", "lanes", "lanes_here", "on_gpu", "cells"),
    [
        (DIGITS, 2, 2, False, 12),
        (DIGITS, 5, 5, False, 10),
        (PHOTOGRAPHS, 1, 1, False, 1),
        (PHOTOGRAPHS, 2, 2, False, 1),
        (PHOTOGRAPHS, 2, 1, False, 2),
        (PHOTOGRAPHS, 16, 8, False, 4),
        (PHOTOGRAPHS, 3, 2, True, 3),
    ],
)
def test_cells_take_turns_for_digits_and_never_for_photographs(
    space, lanes, lanes_here, on_gpu, cells
):
    resolved = resolve_config(CONFIGS["images"], Facts(space, 60_000, lanes, lanes_here, on_gpu))
    assert (resolved.grid.size, resolved.niches) == (cells, cells if space is DIGITS else 1)


def test_what_the_user_sets_is_kept():
    settings = {"batch_size": 10, "learning_rate": 1e-4, "symmetry": "any", "rate_decay": 0}
    overrides = [f"training.{key}={value}" for key, value in settings.items()]
    config = load_config("images", [*overrides, "grid=2x3", "network.width=5", "network.code=0"])
    resolved = resolve_config(config, Facts(PHOTOGRAPHS, 500))
    assert settings.items() <= resolved.training.model_dump().items()
    assert (resolved.grid, resolved.network.width, resolved.network.code) == ((2, 3), 5, 0)


def test_the_papers_methods_are_not_told_the_class():
    told = {
        name
        for name in CONFIGS
        if resolve_config(CONFIGS[name], Facts(DIGITS, 9)).network.conditional
    }
    assert told == {name for name in CONFIGS if not name.startswith("paper-")}


@pytest.mark.parametrize(
    "setting",
    [
        "network.conditional=true",
        "training.symmetry=any",
        "network.code=4",
        "niches=9",
        "training.augment=true",
    ],
)
def test_a_setting_that_cannot_hold_is_refused_by_name(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        resolve_config(load_config("table", [setting]), Facts(VECTORS, 10))
