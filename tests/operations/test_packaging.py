"""The working tree builds into a package whose command works outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.lab import tiny

ROOT = Path(__file__).parents[2]
FOLDERS = ("api", "cli", "configs", "node", "protocol", "systemd")


def copy_working_tree(copy):
    """What would be committed now. Building in the checkout itself would leave files there."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in filter(None, names.split("\0")):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)


def python(*words, **options):
    return subprocess.run([sys.executable, *words], check=True, stdout=subprocess.PIPE, **options)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
@pytest.mark.parametrize("source", ["sdist", "checkout"])
def test_an_installed_copy_is_whole(lab, source):
    tree, site = lab.root / "tree", lab.root / "site"
    copy_working_tree(tree)
    expected = {path.relative_to(tree) for folder in FOLDERS for path in (tree / folder).rglob("*")}
    requirement = tree
    if source == "sdist":
        python("-m", "build", "--sdist", "--no-isolation", "-o", lab.root, tree)
        (requirement,) = lab.root.glob("*.tar.gz")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site]
    python("-m", "pip", "install", *options, requirement)
    assert [path for path in expected if not (site / "lipnode" / path).exists()] == []

    node = lab.loner()
    node.environment["PYTHONPATH"] = os.fspath(site)
    where = python("-c", "import lipnode; print(lipnode.__file__)", env=node.environment)
    assert where.stdout.startswith(bytes(site))
    if source == "sdist":
        assert node.train(*tiny(grid="1x1", generations=1)).mixture
