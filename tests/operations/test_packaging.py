"""A wheel and a git URL give a command that works outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.lab import tiny

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(lab, source):
    node, site = lab.loner(), lab.root / "site"
    requirement = f"git+file://{ROOT}"
    if source == "wheel":  # Built from the sdist, which tests that too.
        subprocess.run(["git", "clone", "--quiet", ROOT, lab.root / "clone"], check=True)
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", "-o", lab.root, lab.root / "clone"],
            check=True,
        )
        (requirement,) = lab.root.glob("*.whl")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
    ]
    subprocess.run([*install, requirement], check=True)
    expected = [
        path
        for folder in ("configs", "systemd", "cli/dashboard")
        for path in (ROOT / folder).rglob("*.*")
        if path.suffix != ".pyc"
    ]
    assert [
        path for path in expected if not (site / "lipnode" / path.relative_to(ROOT)).is_file()
    ] == []
    node.environment["PYTHONPATH"] = os.fspath(site)
    where = subprocess.run(
        [sys.executable, "-c", "import lipnode; print(lipnode.__file__)"],
        env=node.environment,
        capture_output=True,
    )
    assert where.stdout.startswith(bytes(site))
    assert node.train(*tiny(grid="1x1", generations=1)).mixture
