import pytest


@pytest.fixture
def ampere(device):
    """A device with NVIDIA's warps. The host's two send Gluon to the simulator of sm_90."""
    if not device.startswith(("sm_", "cuda")):
        pytest.skip("Gluon's tests are written for NVIDIA's GPUs")
    return device


@pytest.fixture
def hopper(ampere):
    from despina import devices

    if devices.target_of(devices.HOST).arch != 90:
        pytest.skip("needs sm_90")
    return ampere
