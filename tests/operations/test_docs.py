import dataclasses
import re
from pathlib import Path

import pytest

from lipnode.cli.main import lipnode
from lipnode.node.config.loading import presets
from lipnode.node.options import NodeOptions
from tests import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_of_settings_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `python -m tests.reference`"
    assert all(f"`{preset}`" in reference.page() for preset in presets())


def test_every_command_and_node_option_is_in_the_manual():
    manual = (ROOT / "docs/commands.md").read_text()
    options = [field.name.replace("_", "-") for field in dataclasses.fields(NodeOptions)]
    assert [name for name in lipnode.commands if f"`{name}" not in manual] == []
    assert [name for name in options if not re.search(f"`--(no-)?{name}", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_their_options(page):
    text = page.read_text()
    assert [
        link
        for link in re.findall(r"\]\((?!http)([^)#]+)", text)
        if not (page.parent / link).exists()
    ] == []
    for name, rest in re.findall(r"(?:^|`|/run )lipnode ([a-z]+)([^`\n]*)", text, re.MULTILINE):
        if "--" in rest:
            known = {
                flag
                for option in lipnode.commands[name].params
                for flag in (*option.opts, *option.secondary_opts)
            }
            assert set(re.findall(r"--[a-z-]+", rest)) <= known
