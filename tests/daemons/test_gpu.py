import pytest
import torch

from lipnode.node.mixture import file
from testbed.lab import endless, tiny, wait_for

pytestmark = pytest.mark.gpu


def test_cells_leave_and_join_a_gpus_stack_and_a_pause_frees_it(lab):
    gpu = lab.node("gpu").start(*endless(grid="2x3"), device=None, workers=None).reaches(3)
    assert torch.cuda.get_device_name(0) in gpu.said
    cpu = lab.node("cpu").start("--exit-when-idle", join=[gpu])
    wait_for(lambda: any(node["slots"] for node in cpu.status["nodes"][:1]))
    gpu.run("pause")
    assert not gpu.workers
    wait_for(lambda: len(cpu.own_cells) == 6)
    gpu.run("resume")
    wait_for(lambda: len(gpu.own_cells) >= 4)
    gpu.reaches(max(cell["generation"] for cell in gpu.cells) + 1)
    gpu.run("stop")
    assert gpu.succeeds().mixture == cpu.succeeds().mixture


def test_lockstep_repeats_on_a_gpu(lab):
    first, second = (
        lab.loner(name).start(*tiny(lockstep="true"), device="cuda") for name in ("first", "second")
    )
    states = [file.load(node.succeeds().out).state_dict() for node in (first, second)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
