"""SPIR-V: the expansion to a portable subset, the validator's verdict, and runs through OpenCL."""

import shutil
import subprocess

import numpy as np
import pytest
import test_atomics
import test_branches_and_loops
import test_faults
import test_module
from test_scalar_ops import FAMILIES, check_against_the_simulator, kernel_for
from thread_ir import Kernel, run_on_opencl, simulate

from despina._native import opencl, runtime, threads
from despina.errors import CompilationError, KernelFault

ATOMICS = [
    *((kind, scalar, 1) for kind, scalar in test_atomics.SCALAR_CASES),
    ("fadd", "f16", 4),
    ("fadd", "f32", 2),
]


def simulate_expanded(function, *arguments, **options):
    expanded = threads.parse(str(function))
    threads.expand_to_portable(expanded, 32)
    expanded.verify()
    return simulate(expanded, *arguments, **options)


@pytest.fixture
def device_run():
    if reason := runtime.unavailable_reason("opencl"):
        pytest.skip(reason.splitlines()[0])
    return run_on_opencl


@pytest.fixture(params=["expanded", "opencl"])
def portable_run(request):
    return (
        simulate_expanded if request.param == "expanded" else request.getfixturevalue("device_run")
    )


def validate(module):
    if not shutil.which("spirv-val"):
        pytest.skip("spirv-val is not installed")
    done = subprocess.run(
        ["spirv-val", "--target-env", "spv1.3", "-"], input=module, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_operation(family, portable_run):
    check_against_the_simulator(portable_run, family)


@pytest.mark.parametrize("family", FAMILIES)
def test_operations_are_valid(family):
    validate(opencl.spirv(kernel_for(FAMILIES[family]).function()))


@pytest.mark.parametrize(("kind", "scalar", "count"), ATOMICS)
def test_updates(kind, scalar, count, portable_run):
    test_atomics.test_updates_and_old_values(kind, scalar, count, 90, portable_run)


def test_contended_additions(portable_run):
    test_atomics.test_contended_bf16_additions_all_count(portable_run)


def test_atomics_and_diagnostics_are_valid():
    k = test_atomics.new_kernel()
    for case in ATOMICS:
        test_atomics.add_atomic(k, *case)
    k.do("fence", at=["acquire", "program"])
    k.do("exit")
    validate(opencl.spirv(k.function()))
    validate(opencl.spirv(test_module.diagnostic_kernel().function()))


@pytest.mark.parametrize("seed", range(4))
def test_random_control_flow(seed, device_run):
    test_branches_and_loops.test_hardware_computes_what_the_simulator_does(seed, device_run)


def test_control_flow_is_valid():
    for seed in range(10):
        validate(opencl.spirv(test_branches_and_loops.RandomProgram(seed).k.function()))


def test_exits(device_run):
    test_branches_and_loops.test_some_lanes_exit_from_inside_a_loop(device_run)


def test_parameters(device_run):
    test_module.test_parameters_of_every_type(device_run)


def test_exchanges_between_threads(device_run):
    test_faults.test_ordered_exchange(33, "barrier", device_run)
    test_faults.test_shuffles("up", lambda lane: lane - 3 * (lane >= 3), device_run)


def test_printing(device_run, capfd):
    device_run(test_module.diagnostic_kernel().function(), 2**64 - 5)
    assert "003 -5 2.50 ffffffff\n" in capfd.readouterr().out


def test_a_failed_assertion_keeps_its_thread_off_memory(device_run):
    k = Kernel({"x": "ptr"})
    k.at_line("kernel.py", 3)
    k.do("assert", k.compare("lt", k.thread, 1), text="out of range")
    k.store("%x", k.int("mul", k.thread, 1 << 25), k.thread)
    with pytest.raises(KernelFault, match="out of range"):
        device_run(k.function(), np.zeros(1, np.int32))


@pytest.mark.parametrize(
    ("mnemonic", "attributes", "text", "message"),
    [("asm", [1, 1], "=f,f\n", "NVIDIA GPU only"), ("libcall", [], "j0f", "no function for.*j0f")],
)
def test_what_is_missing_is_named(mnemonic, attributes, text, message):
    k = Kernel({"x": "ptr", "y": "f32"})
    k.store("%x", 0, k.op(mnemonic, "f32", "%y", at=attributes, text=text))
    with pytest.raises(CompilationError, match=message):
        opencl.spirv(k.function())
