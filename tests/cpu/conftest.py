import processors
import pytest


@pytest.fixture(params=processors.TARGETS)
def target(request):
    processors.skip_unless_runnable(request.param)
    return request.param


@pytest.fixture
def compiled():
    """Skips the test where the interpreter would stand in for compiled code."""
    if reason := processors.native_runtime.unavailable_reason("cpu"):
        pytest.skip(reason)
