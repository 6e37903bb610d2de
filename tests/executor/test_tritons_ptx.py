"""The executor reads descriptors, fragments and tensor memory as Triton's back end does, which has
run on the hardware and shares nothing with Despina."""

import re

import pytest

from tests.executor.gpu import executor, settings
from tests.executor.triton_table import CASES, WAIVED


@pytest.fixture(scope="module", autouse=True)
def triton_with_a_private_cache(tmp_path_factory):
    triton = pytest.importorskip("triton", reason="needs Triton")
    # Other tests make that name mean Despina.
    if triton.__name__ != "triton" or not triton.__version__.startswith("3.9."):
        pytest.skip("needs Triton 3.9")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_gives_the_right_result(case):
    launch = case.launch()
    compiled = launch.compile(case.capability)
    assert re.search(case.instruction, compiled.asm["ptx"])
    for schedule in ("late", "eager"):
        with settings(f"sm_{case.capability}", WAIVED, schedule):
            launch.check(launch.run(executor(), compiled))
