import pytest

from despina import devices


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
