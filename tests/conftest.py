import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from testbed import hosts
from testbed.lab import Lab

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
threadpool_limits(1)
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("hosts") and not hosts.available():
        pytest.skip("network namespaces need root, iproute2 and nftables")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CONFIG", "STATE", "CACHE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind.lower())))
        yield


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as made:
        yield made
        for node in made.nodes:
            if node.process:
                print(f"--- {node.name}\n{node.said}")


@pytest.fixture
def network():
    with hosts.Network() as made:
        yield made


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)
