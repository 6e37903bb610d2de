import pytest
from thread_ir import assemble, assemblers, run_on_gpu, simulate

from despina import devices


@pytest.fixture(params=assemblers() or [None])
def assembles(request):
    """Assembles PTX with each ptxas in turn."""
    return lambda ptx: assemble(ptx, request.param)


@pytest.fixture
def gpu():
    """Runs Thread IR on hardware, as `simulate` does on the host."""
    if reason := devices.available_devices()["cuda"]:
        pytest.skip(reason.splitlines()[0])
    return run_on_gpu


@pytest.fixture(params=["simulator", "cuda"])
def run(request):
    return simulate if request.param == "simulator" else request.getfixturevalue("gpu")
