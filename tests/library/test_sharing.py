"""Several commands that use one machine's daemon."""

import re
import signal
import subprocess

import psutil

from testbed.lab import LIPNODE, endless, tiny, wait_for


def test_a_daemon_outlives_its_command_while_another_run_is_open(lab):
    node = lab.loner().start(*endless(name="first", grid="1x1")).reaches(1)
    said = node.home / "second-said"

    def follower(*run):
        words = [*LIPNODE, "start", *run, "--device", "cpu", "--workers", "1"]
        with said.open("w") as errors:
            return subprocess.Popen(words, env=node.environment, cwd=node.home, stderr=errors)

    second, background = follower(*tiny(name="second", grid="1x1", min_nodes=2)), None
    try:
        wait_for(lambda: "starting second" in said.read_text())
        node.run("stop", "first")
        pid = re.search(r"the daemon stays, as process (\d+)", node.succeeds().said)[1]
        background = psutil.Process(int(pid))
        assert wait_for(lambda: node.status["run"])["name"] == "second"

        # The second waits for a node that never comes, until its command is repeated without.
        node.run("submit", *tiny(name="second", grid="1x1"))
        assert second.wait(120) == 0, said.read_text()
        assert (node.home / "runs/second/mixture.safetensors").exists()
        wait_for(lambda: not node.status["nodes"], what="for the idle daemon to leave")
    finally:
        second.kill()
        if background and background.is_running():
            background.send_signal(signal.SIGKILL)
