import pytest

from despina import devices
from despina.gluon import GluonJITFunction


@pytest.fixture
def ampere(device):
    """Not the host's own devices, which would only send Gluon to the simulator of sm_90."""
    target = devices.target_of(devices.HOST)
    if target.backend != "cuda" or target.arch < 80:
        pytest.skip("needs sm_80 or later")
    return device


@pytest.fixture
def hopper(ampere):
    if devices.target_of(devices.HOST).arch != 90:
        pytest.skip("needs sm_90")
    return ampere


@pytest.fixture
def blackwell(ampere):
    if devices.target_of(devices.HOST).arch not in (100, 103, 107, 110):
        pytest.skip("needs tensor memory")
    return ampere


@pytest.fixture(params=["simulated", "emulated"])
def both_ways(request, device, monkeypatch):
    """Runs a test for AMD's GPUs once more, with the emitted LLVM IR in the simulator's place."""
    if request.param == "emulated":
        from tests.emit.amd_emulator import emulate_when_loading

        emulate_when_loading(monkeypatch)
    # A kernel that is loaded already would keep its way.
    for function in vars(request.module).values():
        if isinstance(function, GluonJITFunction):
            function.device_caches.clear()
