import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lipnode.cli import systemd_units as units
from testbed.lab import LIPNODE, tiny, wait_for

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd is not installed"
)


@needs_systemd
@pytest.mark.parametrize(
    ("kind", "name"),
    [("system", "lipnode.service"), ("gpu", "lipnode@0.service"), ("user", "lipnode.service")],
)
def test_units_verify_even_under_an_awkward_path(tmp_path, kind, name):
    python = tmp_path / "100% $odd; place" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    (tmp_path / name).write_text(units.render(kind, str(python)))
    command = ["systemd-analyze", *["--user"] * (kind == "user"), "verify", tmp_path / name]
    verified = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    )
    assert (verified.returncode, verified.stderr) == (0, "")
    if kind != "user":
        rated = subprocess.run(
            ["systemd-analyze", "security", "--offline=true", tmp_path / name],
            capture_output=True,
            text=True,
        )
        assert float(re.search(r"exposure level for \S+: ([\d.]+)", rated.stdout)[1]) <= 3.0


def test_a_users_unit_installs_with_this_python(lab):
    path = Path(lab.loner().run("service", "--user", "--install").stdout.strip())
    assert path.is_relative_to(lab.root)
    assert f'ExecStart="{sys.executable}" -P -m lipnode start' in path.read_text()


def test_a_users_unit_keeps_runs_out_of_the_config_folder(tmp_path):
    """A stand-in for systemd. That links StateDirectory= into ~/.config, if the name is there."""
    unit = dict(re.findall(r"^(\w+)=(.*)", units.render("user"), re.MULTILINE))
    assert "StateDirectory" not in unit
    subprocess.run(unit["ExecStartPre"].replace("%h", str(tmp_path)).split(), check=True)
    working = Path(unit["WorkingDirectory"].lstrip("-").replace("%h", str(tmp_path)))
    assert working == tmp_path / ".local/state/lipnode"
    assert working.stat().st_mode & 0o777 == 0o700


def test_the_notify_protocol(lab):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0lipnode-test-{os.getpid()}")
        manager.settimeout(30)
        node = lab.loner()
        node.environment |= {
            "NOTIFY_SOCKET": f"@lipnode-test-{os.getpid()}",
            "WATCHDOG_USEC": "1000000",
        }
        node.start()
        assert manager.recv(999) == b"READY=1"
        assert node.status["nodes"]
        assert [manager.recv(999) for _ in range(2)] == [b"WATCHDOG=1\nSTATUS=idle; nodes: 1"] * 2
        node.process.terminate()
        wait_for(lambda: manager.recv(999) == b"STOPPING=1", 10)
        node.succeeds(10)


# systemd as process 1 of new namespaces. It knows only this unit and empty targets, and what it
# writes goes to memory.
BOOT = """
set -e
echo $$ > "$GROUP/cgroup.procs"
exec unshare --cgroup --pid --fork --kill-child --mount --mount-proc --uts --ipc sh -ec '
for place in /run /var/lib /var/cache /var/tmp; do mount -t tmpfs -o mode=755 none $place; done
mkdir /run/upper /run/work /run/python
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
cp -r "$FOLDER" /run/test
install -D -m 600 /run/test/cluster.pem /etc/lipnode/cluster.pem
echo "workers: 1" > /etc/lipnode/node.yaml
# A stand-in for the setuid helper, which works only outside the sandbox.
mount -t tmpfs -o mode=755 none /usr/local/sbin
install /run/test/nvidia-modprobe /usr/local/sbin
echo lipnode:x:60001: >> /etc/group
# Python may lie in a home that the service cannot enter.
case "$PYTHON" in /root/*)
    mount --bind "$PYTHON" /run/python; mount -t tmpfs -o mode=755 none /root
    mkdir -p "$PYTHON"; mount --bind /run/python "$PYTHON";;
esac
mount -t sysfs -o ro none /sys; mount -t cgroup2 none /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mount --make-rshared /
export container=test SYSTEMD_UNIT_PATH=/run/test/units
exec /lib/systemd/systemd --system --unit=sysinit.target'
"""


@needs_systemd
@pytest.mark.hosts
def test_the_system_unit_trains_under_a_real_systemd_for_a_member_of_its_group(network, lab):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    hierarchy = next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
    if hierarchy is None:
        pytest.skip("no cgroup2 hierarchy")
    if any(
        folder.name != "root" and not folder.stat().st_mode & 1
        for folder in Path(sys.prefix).parents
    ) or sys.prefix.startswith(("/tmp", "/root")):
        pytest.skip("a service's user cannot reach this installation")
    (folder := lab.root / "units").mkdir()
    (folder / "lipnode.service").write_text(
        units.render("system") + "[Service]\nStandardOutput=append:/run/service.log\n"
    )
    (lab.root / "nvidia-modprobe").write_text(
        '#!/bin/sh\necho "$(id -u) $* $(grep NoNewPrivs /proc/self/status)" > /run/modprobed\n'
    )
    for target in "sysinit", "basic", "shutdown", "network-online":
        (folder / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (group := hierarchy / f"lipnode-test-{os.getpid()}").mkdir()
    host, variables = (
        network.host(),
        {"GROUP": str(group), "FOLDER": str(lab.root), "PYTHON": sys.base_prefix},
    )
    boot = subprocess.Popen(
        ["nsenter", f"--net=/run/netns/{host.namespace}", "sh", "-c", BOOT],
        env=os.environ | variables,
    )

    def inside(*words, user=()):
        init = wait_for(
            lambda: Path(f"/proc/{boot.pid}/task/{boot.pid}/children").read_text().strip(), 10
        )
        command = [
            "nsenter",
            "--target",
            init,
            "--all",
            *user,
            "env",
            "-i",
            "HOME=/run/home",
            f"PATH={os.defpath}",
            *words,
        ]
        return subprocess.run(command, capture_output=True, text=True)

    try:
        wait_for(lambda: inside("systemctl", "is-active", "sysinit.target").returncode == 0, 30)
        assert inside("systemctl", "start", "lipnode").returncode == 0, inside(
            "cat", "/run/service.log"
        ).stdout
        assert inside("cat", "/run/modprobed").stdout == "0 -u -c 0 NoNewPrivs:\t0\n"
        inside("install", "-d", "-m", "777", "/run/home")
        member, outsider = (
            ["setpriv", "--reuid=60002", f"--regid={number}", "--clear-groups"]
            for number in (60001, 60002)
        )
        assert inside(*LIPNODE, "status", user=outsider).returncode == 2
        trained = inside(*LIPNODE, "start", *tiny(), "--out", "/run/home/out", user=member)
        assert (trained.returncode, "handing the run" in trained.stderr) == (0, True), (
            trained.stderr
        )
        assert inside(*LIPNODE, "pause", user=member).returncode == 0
        wait_for(
            lambda: "paused" in inside("systemctl", "show", "lipnode", "-p", "StatusText").stdout,
            20,
        )
        inside("systemctl", "stop", "lipnode")
        assert (
            inside("systemctl", "show", "lipnode", "-p", "Result").stdout.strip()
            == "Result=success"
        )
        assert f"listens on {host.ip}:7447" in inside("cat", "/run/service.log").stdout
    finally:
        boot.kill()
        boot.wait()
        wait_for(lambda: "populated 0" in (group / "cgroup.events").read_text(), 20)
        for path in sorted((path for path in group.rglob("*") if path.is_dir()), reverse=True):
            path.rmdir()
        group.rmdir()
