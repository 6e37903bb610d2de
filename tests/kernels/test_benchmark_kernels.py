"""Every benchmark kernel, at a small size, against its NumPy reference."""

import numpy as np
import pytest

from benchmarks.cases import CASES
from benchmarks.loading import load_kernel
from benchmarks.problem import worst_error


def check(case, config):
    problem = case.problem(*case.small)
    arguments = problem.on_host()
    expected = problem.expected(arguments)
    load_kernel(case.kernel, "despina")[problem.grid(config)](**arguments, **config)
    for name, values in expected.items():
        actual = arguments[name].astype(np.float64)
        assert worst_error(actual, values) <= problem.tolerance_of(name), name


@pytest.mark.parametrize("name", CASES)
def test_ordinary_configuration(device, name):
    check(CASES[name], CASES[name].configs[0])


@pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("name", "position"),
    [(name, position) for name in CASES for position in range(1, len(CASES[name].configs))],
)
def test_tuning_configuration(device, name, position):
    check(CASES[name], CASES[name].configs[position])
