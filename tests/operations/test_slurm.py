"""The sbatch example on a real Slurm of two hosts, which share a home."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lipnode.node.mixture import file
from testbed.lab import endless, wait_for

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="Slurm is not installed"),
]

CONFIG = """
ClusterName=test
SlurmctldHost=host1
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={root}/slurm
SlurmdSpoolDir={root}/slurm/%n
SlurmctldPidFile={root}/slurm/controller.pid
SlurmdPidFile={root}/slurm/%n.pid
ReturnToService=2
NodeName=host[1-2] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def test_a_job_trains_checkpoints_when_it_is_ended_and_resumes(network, lab):
    hosts, user = [network.host(), network.host()], lab.loner("user")
    (lab.root / "slurm").mkdir()
    (lab.root / "slurm.conf").write_text(CONFIG.format(root=lab.root))
    (lab.root / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{host.ip} host{host.number}\n" for host in hosts)
    )
    environment = {
        key: value for key, value in user.environment.items() if not key.startswith("LIPNODE_")
    }
    environment |= {
        "SLURM_CONF": str(lab.root / "slurm.conf"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def on(host, *words):
        named = f'hostname host{host.number}; mount --bind "$0" /etc/hosts; exec "$@"'
        # Not `ip netns exec`, which hides the cgroup mounts that slurmd looks for.
        return [
            "nsenter",
            f"--net=/run/netns/{host.namespace}",
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-ec",
            named,
            lab.root / "hosts",
            *words,
        ]

    def run(*words):
        return subprocess.run(
            on(hosts[0], *words), env=environment, cwd=user.home, capture_output=True, text=True
        ).stdout

    def submit(*arguments):
        script = Path(__file__).parents[2] / "examples/train.sbatch"
        return run(
            "sbatch", "--parsable", "--nodes=2", "--cpus-per-task=1", script, *arguments
        ).strip()

    def stored():
        paths = user.home.glob("lipnode-state/task-*/runs/*/log-*.jsonl")
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]

    daemons = [subprocess.Popen(on(hosts[0], "slurmctld", "-D"), env=environment)]
    daemons += [subprocess.Popen(on(host, "slurmd", "-D"), env=environment) for host in hosts]
    try:
        run("lipnode", "init")
        wait_for(lambda: run("sinfo", "-h", "-o", "%D %t").strip() == "2 idle", 60)
        job = submit(*endless(samples_per_generation=3000))
        wait_for(lambda: sum(entry["generation"] == 18 for entry in stored()) == 4)
        run("scancel", job)  # Pre-emption sends the same signals.
        wait_for(lambda: not run("squeue", "-h"), 40)
        limit = max(entry["generation"] for entry in stored()) + 2
        assert {entry["node"] for entry in stored()} == {"host1-0", "host2-1"}
        submit(*endless(samples_per_generation=3000, generations=limit))
        wait_for(lambda: not run("squeue", "-h"))
        assert (
            len(stored())
            >= 4 * limit
            == len((user.home / "runs/ring8/log.jsonl").read_text().splitlines())
        )
        assert len(list(user.home.glob("runs/*"))) == 1
        assert not file.load(user.home / "runs/ring8").manifest.missing_cells
        assert "repeat the command to resume" in (user.home / f"slurm-{job}.out").read_text()
    finally:
        print(*(path.read_text() for path in user.home.glob("slurm-*.out")))
        # Slurm detaches its job steps, but they stay in the namespaces that this test made.
        listed = [
            subprocess.run(["ip", "netns", "pids", host.namespace], capture_output=True, text=True)
            for host in hosts
        ]
        for pid in (int(pid) for each in listed for pid in each.stdout.split()):
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
        for daemon in daemons:
            daemon.wait()
