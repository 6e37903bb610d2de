import pytest
from thread_ir import assemble, assemblers, simulate


@pytest.fixture(params=assemblers() or [None])
def assembles(request):
    """Assembles PTX with each ptxas in turn."""
    return lambda ptx: assemble(ptx, request.param)


@pytest.fixture(params=["simulator"])
def run(request):
    """Runs Thread IR as `simulate` does."""
    return simulate


@pytest.fixture
def gpu():
    pytest.skip("no GPU")
