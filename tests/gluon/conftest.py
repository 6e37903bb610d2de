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


@pytest.fixture
def blackwell(ampere):
    if devices.target_of(devices.HOST).arch not in (100, 103, 107, 110):
        pytest.skip("needs tensor memory")
    return ampere
