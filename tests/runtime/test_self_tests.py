"""On a GPU of a family that Despina has never run on, a path is tested before a kernel takes it."""

import re
import subprocess

import pytest
from runtime_support import HERE, python

from tests.executor.library import library

PROGRAM = """
import numpy as np
import despina
import despina.language as tl

@despina.jit
def product(a, b, out, k, N: tl.constexpr):
    rows, columns, inner = tl.arange(0, 64)[:, None], tl.arange(0, N), tl.arange(0, 32)
    total = tl.zeros([64, N], tl.float32)
    for start in range(0, k, 32):
        left = tl.load(a + rows * k + start + inner)
        total = tl.dot(left, tl.load(b + (start + inner[:, None]) * N + columns), total)
    tl.store(out + rows * N + columns, total)

for n in (32, 64):
    a = (np.arange(64 * 96) % 5).astype(np.float16).reshape(64, 96)
    b = (np.arange(96 * n) % 3).astype(np.float16).reshape(96, n)
    out = np.zeros((64, n), np.float32)
    ptx = product[(1,)](a, b, out, 96, n).asm["ptx"]
    assert (out == a @ b).all()
print("uses", *(word for word in ("mma.sync", "cp.async.bulk", "tcgen05") if word in ptx))
"""

AUTHORED = """
import numpy as np
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell as bw

@gluon.jit
def through(x):
    matrix = bw.allocate_tensor_memory(gl.int32, [128, 1], bw.TensorMemoryLayout((128, 1), 1))
    at = gl.arange(0, 128, gl.SliceLayout(1, matrix.get_reg_layout()))[:, None]
    matrix.store(at)
    gl.store(x + at, matrix.load())

through[(1,)](x := np.zeros(128, "i4"))
assert (x == np.arange(128)).all()
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    source = HERE / "spoiling_cuda.c"
    command = ["cc", "-shared", "-fPIC", "-o", path, source, "-Wl,--no-as-needed", library()]
    subprocess.run(command, check=True)
    return path


@pytest.fixture
def run(driver, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(gpu, word="no such word", by="", *, arguments=("program.py",), cuda=13040, **variables):
        return python(
            *arguments,
            cwd=tmp_path,
            DESPINA_CACHE_DIR=tmp_path / "cache",
            DESPINA_DEVICE="cuda",
            DESPINA_EXECUTOR_GPU=gpu,
            DESPINA_LIBCUDA=driver,
            SPOIL_BY=by,
            SPOIL_DRIVER_VERSION=cuda,
            SPOIL_WORD=word,
            **variables,
        )

    return run


def trials(result):
    """Less that of tensor maps, which every GPU with TMA runs."""
    return re.findall(r"launched despina_try_(?!maps)(\w+)", result.stdout)


def uses(result):
    return re.search(r"^uses(.*)", result.stdout, re.MULTILINE)[1].split()


@pytest.mark.parametrize(
    ("gpu", "trial", "words"),
    [
        ("sm_75", "f16", ["mma.sync"]),
        ("sm_100", "producer", ["cp.async.bulk", "tcgen05"]),
        ("sm_120", "producer", ["mma.sync", "cp.async.bulk"]),
    ],
)
def test_a_path_is_tested_once_before_its_first_use(run, gpu, trial, words):
    result = run(gpu)
    assert trial in trials(result)
    assert not re.search("launched product.*try_(?!maps)", result.stdout, re.DOTALL)
    assert "mxfp8" not in trials(result)
    assert (uses(result), result.stderr) == (words, "")
    again = run(gpu)
    assert (trials(again), uses(again)) == ([], words)


def test_another_driver_is_tested_anew(run):
    assert trials(run("sm_75")) == trials(run("sm_75", cuda=13000)) == ["f16", "i8"]


@pytest.mark.parametrize("gpu", ["sm_80", "sm_90"])
def test_a_family_that_despina_has_run_on_is_not_tested(run, gpu):
    assert trials(run(gpu)) == []


@pytest.mark.parametrize(
    ("gpu", "word", "by", "notice", "words"),
    [
        ("sm_75", "mma.sync", "idling", "mma.sync .* gave wrong values", []),
        ("sm_100", "tcgen05", "idling", "tcgen05 .* wrong values", ["mma.sync", "cp.async.bulk"]),
        ("sm_100", "kind::i8", "faulting", "tcgen05 .* ended with", ["mma.sync", "cp.async.bulk"]),
        ("sm_100", "cp.async.bulk", "refusing", "tma .* was not assembled", ["tcgen05"]),
        ("sm_120", "try_producer", "hanging", "tma .* did not end", ["mma.sync"]),
    ],
)
def test_the_older_path_runs_in_place_of_one_that_fails(run, gpu, word, by, notice, words):
    result = run(gpu, word, by)
    assert uses(result) == words
    assert result.stderr.count("failed its self-test") == 1
    assert re.search(notice, result.stderr)
    again = run(gpu, word, by)
    assert (trials(again), uses(again), again.stderr) == ([], words, result.stderr)


def test_doctors_trial_tests_anew_and_later_programs_follow_it(run):
    doctor = ("-m", "despina.toolchain.trial_kernel", "cuda")
    failed = run("sm_120", "block_scale", "idling", arguments=doctor, status=1)
    assert "block_scale is not used, as despina_try_mxfp8 gave wrong values" in failed.stderr
    assert uses(run("sm_100", "tcgen05", "idling")) == ["mma.sync", "cp.async.bulk"]
    assert run("sm_100", arguments=doctor).stdout.count("passes its self-test") == 5
    assert "tcgen05" in uses(run("sm_100"))


def test_a_path_that_is_turned_off_is_neither_tested_nor_taken(run):
    result = run("sm_100", DESPINA_DISABLE="tma,tcgen05")
    assert (trials(result), uses(result)) == ([], ["mma.sync"])
    assert "'wgmma'; it takes mma.sync" in run("sm_100", DESPINA_DISABLE="wgmma", status=1).stderr


def test_gluon_has_no_older_path_to_take(run, tmp_path):
    (tmp_path / "program.py").write_text(AUTHORED)
    failed = run("sm_100", "kind::f16", "idling", status=1)
    assert "needs tcgen05, which fails its self-test" in failed.stderr
    assert "launched through" not in failed.stdout
    assert "turns off" in run("sm_103", DESPINA_DISABLE="tcgen05", status=1).stderr
    assert "chain" in trials(run("sm_103"))


def test_a_driver_too_old_for_a_path_gets_the_older_one(run):
    result = run("sm_103", cuda=12080)
    assert (trials(result), uses(result)) == ([], ["mma.sync"])


COMPILE = """
from despina.compiler import ASTSource, GPUTarget
types = {"a": "*fp16", "b": "*fp16", "out": "*fp32", "k": "i32", "N": "constexpr"}
for options in ({}, {"untried_paths": "all"}, {"untried_paths": "none"}):
    source = ASTSource(product, types, {"N": 64})
    kernel = despina.compile(source, GPUTarget("cuda", 100, 32), options)
    print("tcgen05" in kernel.asm["ptx"], end=" ")
"""


@pytest.mark.parametrize(
    ("gpu", "word", "taken"),
    [
        ("sm_100", "no such word", "True True False "),
        ("sm_100", "tcgen05", "False False False "),
        ("sm_90", "no such word", "False True False "),
    ],
)
def test_code_for_another_launcher_takes_only_what_has_passed(run, tmp_path, gpu, word, taken):
    (tmp_path / "program.py").write_text(PROGRAM.partition("for n in")[0] + COMPILE)
    assert re.sub("launched .*\n", "", run(gpu, word, "idling").stdout) == taken
