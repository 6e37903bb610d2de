"""Fixtures for all tests. A test that takes `device` or `warps` runs on every device."""

import os
from collections import Counter

import pytest

os.environ.setdefault("DESPINA_VERIFY", "1")

DEVICES = ("interpreter", "cpu", "sm_80", "sm_90", "cuda")
HOST_DEVICES = ("interpreter", "cpu")
SMALL_GPUS = ("sm_75", "sm_86", "sm_88", "sm_89", "sm_120", "sm_121")
WARP_COUNTS = (1, 4, 8)


def pytest_addoption(parser):
    parser.addoption(
        "--devices",
        default=",".join(DEVICES),
        help="the devices that kernels are tested on, separated by commas",
    )
    parser.addoption(
        "--assemble",
        action="store_true",
        help="also assemble each kernel that is simulated; the tools must be installed",
    )
    parser.addoption(
        "--rewrite-ir",
        action="store_true",
        help="write what the passes give into the files of tests/ir, instead of comparing",
    )
    parser.addoption(
        "--emulate",
        action="store_true",
        help="on AMD's devices, run the LLVM IR on this processor in the simulator's place",
    )
    parser.addoption(
        "--executor",
        metavar="GPU",
        help='run only on "cuda", and make that the executor of PTX as a GPU such as sm_100',
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "sized_for_a_card: too much work for the executor")
    if gpu := config.getoption("--executor"):
        from tests.executor.library import replace_the_driver

        replace_the_driver(gpu)
        config.option.devices = "cuda"


def runs_on_a_gpu(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "gpu" in item.fixturenames or any(isinstance(it, str) and it == "cuda" for it in values)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--executor"):
        return
    config.hook.pytest_deselected(items=[item for item in items if not runs_on_a_gpu(item)])
    items[:] = filter(runs_on_a_gpu, items)
    for item in items:
        if item.get_closest_marker("sized_for_a_card"):
            item.add_marker(pytest.mark.skip("it is too much work for the executor"))


def pytest_generate_tests(metafunc):
    """Leaves alone a test that chooses its own devices."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    devices = metafunc.config.getoption("--devices").split(",")
    if "warps" not in metafunc.fixturenames:
        metafunc.parametrize("device", devices, indirect=True)
        return
    pairs = [
        (device, count)
        for device in devices
        for count in ((4,) if device in HOST_DEVICES else WARP_COUNTS)
    ]
    metafunc.parametrize(("device", "warps"), pairs, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Tiles are sized for Hopper and the A100, and a few are too large for other GPUs."""
    from despina.errors import OutOfResources

    try:
        return (yield)
    except OutOfResources as error:
        if item.funcargs.get("device") not in SMALL_GPUS or error.name != "shared memory":
            raise
        pytest.skip("its tiles do not fit in this GPU's shared memory")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:5} skipped: {reason}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        if "DESPINA_CACHE_DIR" not in os.environ:
            patch.setenv("DESPINA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def assemble_when_loading(monkeypatch):
    from despina.compiler import CompiledKernel

    load = CompiledKernel._load

    def assemble_and_load(kernel):
        loaded = load(kernel)
        if kernel.target.backend in ("cuda", "hip"):
            assert kernel.kernel.startswith(b"\x7fELF")
        return loaded

    monkeypatch.setattr(CompiledKernel, "_load", assemble_and_load)


@pytest.fixture
def device(request, monkeypatch):
    """The name of the device on which this test's launches on NumPy arrays run."""
    from despina import devices

    if reason := devices.why_unavailable(request.param):
        pytest.skip(reason.splitlines()[0])
    if request.param.startswith(("sm_", "gfx")) and request.config.getoption("--assemble"):
        assemble_when_loading(monkeypatch)
    if request.param.startswith("gfx") and request.config.getoption("--emulate"):
        from tests.emit.amd_emulator import emulate_when_loading

        emulate_when_loading(monkeypatch)
    with devices.use_device(request.param):
        yield request.param


@pytest.fixture
def is_card(request, device):
    """Whether the device is a real GPU, which can take far more work than the others."""
    return device == "cuda" and not request.config.getoption("--executor")


@pytest.fixture
def warps(request, device):
    """A value for `num_warps`: 1, 4 and 8 on the devices that have warps."""
    return request.param
