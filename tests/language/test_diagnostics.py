"""Errors that point into the source, the ways a source is saved, and the limits."""

import importlib.util
import os
import pickle
import runpy

import numpy as np
import pytest
from language_support import kernel_from, result_of, translate

import despina
import despina.language as tl
from despina import CompilationError
from despina.errors import CompileTimeAssertionFailure, KernelFault
from despina.frontend import limits

MODULE = """\
import despina, despina.language as tl

class Kernels:
    @despina.jit
    def inner(x):
        '''A docstring whose text
starts at the margin.'''
# So does this comment.
        größe = 1; return x + tl.arange(0, None)

inner = Kernels.inner

@despina.jit(
    debug=False,
)
def outer(n):
    return 1 + inner(n)
"""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: ("# coding: latin-1\n" + text.replace("\n\n", "\n", 1)).encode("latin-1"),
    ],
    ids=["plain", "crlf and bom", "tabs", "latin-1"],
)
def test_an_error_shows_each_call_with_a_caret(tmp_path, save):
    path = tmp_path / "my kérnels.py"
    path.write_bytes(save(MODULE))
    spec = importlib.util.spec_from_file_location("kernels", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(CompilationError) as caught:
        translate(module.outer, n="i32")
    _, outer, call, call_caret, inner, line, caret, message, advice = str(caught.value).split("\n")
    assert outer.startswith(f'  File "{path}", line 17, in outer')
    assert call[call_caret.index("^") :] == "inner(n)"
    assert inner.startswith(f'  File "{path}", line 9, in inner')
    assert line[caret.index("^") :] == "tl.arange(0, None)"
    assert "but got None" in message
    assert "If this is an optional argument" in advice
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_closure_sees_its_constants():
    def make(size):
        @despina.jit
        def kernel():
            tl.arange(0, size)

        return kernel

    assert "i32[8]" in str(translate(make(tl.constexpr(8))))
    with pytest.raises(CompilationError, match="Cannot access global variable size"):
        translate(make(8))


def test_a_failed_static_assert_keeps_its_class_through_calls():
    check = kernel_from("tl.static_assert(False, 'too wide')")
    with pytest.raises(CompileTimeAssertionFailure, match="too wide"):
        translate(kernel_from("check()", check=check))


def test_a_function_without_source_is_refused():
    with pytest.raises(TypeError, match="written with `def`"):
        despina.jit(lambda x: x)


def test_a_warning_names_the_kernels_line():
    with pytest.warns(UserWarning, match="compare it with zero") as caught:
        translate(kernel_from("pass\ntl.where(n, 1, 2)", "n"), n="i32")
    assert caught[0].lineno == 3


@despina.jit
def forever(n):
    return forever(n)


@despina.jit
def doubling(depth: tl.constexpr):
    if depth:
        doubling(depth - 1)
        doubling(depth - 1)


@despina.jit
def nested(n, depth: tl.constexpr):
    if depth:
        for _ in range(n):
            while n:
                for _ in range(n):
                    for _ in range(n):
                        for _ in range(n):
                            nested(n, depth - 1)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("tl.arange(0, 2**21)", "at most 1048576 elements"),
        ("tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)", "at most 1048576 elements"),
        (
            "for i in tl.static_range(10**30):\n    pass",
            f"at most {limits.UNROLLED_ITERATIONS} times",
        ),
        (
            "for i in tl.static_range(200):\n    for j in tl.static_range(200):\n        pass",
            f"at most {limits.UNROLLED_ITERATIONS} times",
        ),
        ("for i in tl.static_range(9999):" + "\n    n += 1" * 9, f"{limits.STATEMENTS} statements"),
        ("forever(n)", f"at most {limits.CALL_DEPTH} deep"),
        ("doubling(40)", f"at most {limits.STATEMENTS} statements"),
        ("nested(n, 60)", f"at most {limits.BLOCK_DEPTH} deep"),
    ],
    ids=lambda text: text[:24],
)
def test_limit(body, complaint):
    with pytest.raises(CompilationError, match=complaint):
        translate(kernel_from(body, "n", **globals()), n="i32")


def test_unrolled_jumps_do_not_nest_and_the_ir_grows_linearly():
    body = """
        for i in tl.static_range(N):
            if tl.load(p + i) == 0:
                break
            n += i
        tl.store(p, n)
    """
    kernel = kernel_from(body, "p, n, N")
    small, large = (str(translate(kernel, p="*i32", n="i32", N=count)) for count in (100, 1000))
    assert large.count("\n") < 10.5 * small.count("\n")


def test_long_chains_of_branches_and_operators():
    branches = "".join(f"elif n == {case}:\n    tl.store(p, {case})\n" for case in range(1, 200))
    kernel = kernel_from(f"if n{' + n' * 600}:\n    pass\n{branches}", "p, n")
    assert str(translate(kernel, p="*i32", n="i32")).count("store") == 199


@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
def test_printing_labels_each_value(device, capfd):
    body = 'print("100% {n}", n, "halves:", tl.arange(0, 2) / 2)\nprint(n, 255, hex=True)'
    kernel_from(body, "n")[(1,)](-7)
    lines = capfd.readouterr().out.splitlines()
    endings = [") 100% {n}: -7", ") halves: 0.000000", ") halves: 0.500000"]
    endings += ["): (operand 0) 0xfffffff9", "): (operand 1) 0x000000ff"]
    assert [line[-len(end) :] for line, end in zip(lines, endings, strict=True)] == endings


@pytest.mark.parametrize("device", ["interpreter", "cpu", "sm_90"], indirect=True)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_floats_are_printed_in_hexadecimal_notation(device, dtype, capfd):
    x = np.array([0.1, -0.0, -np.inf, 6], dtype)
    kernel_from("print(tl.load(x + tl.arange(0, 4)), hex=True)", "x")[(1,)](x)
    printed = [float.fromhex(line.split()[-1]) for line in capfd.readouterr().out.splitlines()]
    assert sorted(map(float.hex, printed)) == sorted(map(float.hex, x.tolist()))


@pytest.mark.parametrize(
    ("body", "name"),
    [("tl.lod(count)", "load"), ("count.resape(1)", "reshape"), ("cuont + 1", "count")],
)
def test_a_misspelt_name_gets_a_suggestion(body, name):
    with pytest.raises(CompilationError, match=f"did you mean {name}"):
        translate(kernel_from(body, "count"), count="i32")


@despina.jit
def add_non_negative(a, b):
    tl.device_assert(a >= 0, "the left is negative")
    tl.device_assert(b >= 0, "the right is negative")
    return a + b


@pytest.mark.parametrize("device", ["interpreter", "cpu", "sm_90"], indirect=True)
@pytest.mark.parametrize("function", [tl.reduce, tl.associative_scan], ids=["reduce", "scan"])
def test_an_assertion_in_a_combining_function(device, function):
    @despina.jit(debug=True)
    def kernel(out, x, function: tl.constexpr):
        combined = function(tl.load(x + tl.arange(0, 64)), 0, add_non_negative)
        tl.store(out, tl.max(combined))

    x = np.ones(64, np.int32)
    assert result_of(kernel, x, function)[0] == 64
    x[37] = -1
    with pytest.raises(KernelFault, match="is negative"):
        result_of(kernel, x, function)


@pytest.mark.parametrize("mask", ["i < n & i < 3", "(i) < (n) | i >= 1", "(i < # (\n n & i < 3)"])
def test_comparisons_joined_without_parentheses(mask):
    kernel = kernel_from(f"i = tl.arange(0, 8)\ntl.store(out + i, 1, mask={mask})", "out, n")
    with pytest.raises(CompilationError, match="parentheses are missing"):
        translate(kernel, out="*i32", n="i32")


def test_a_chain_may_hold_a_bitwise_operation_in_parentheses(device):
    kernel = kernel_from("i = tl.arange(0, 8); tl.store(out + i, 0 < (i & 3) < 3)", "out")
    assert list(result_of(kernel, count=8)) == [0, 1, 1, 0] * 2


def test_a_folder_whose_name_is_not_utf_8(tmp_path, device):
    path = tmp_path / os.fsdecode(b"caf\xe9") / "kernels.py"
    path.parent.mkdir()
    path.write_text(
        "import despina, despina.language as tl\n@despina.jit(debug=True)\n"
        "def kernel(out, n):\n    assert n > 2\n    tl.store(out + tl.arange(0, 256), n)\n"
    )
    kernel, out = runpy.run_path(str(path))["kernel"], np.zeros(256, "i4")
    compiled = kernel[(1,)](out, 3)
    assert out[0] == 3
    assert all(compiled.asm[stage] for stage in ("tiles", "llir"))
    if compiled.target.backend == "cuda":
        assert "tl.store" in compiled.explain()
    if device != "cuda":
        with pytest.raises(KernelFault, match="assert n > 2"):
            kernel[(1,)](out, 2)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("a, b, c = 1, 2", r"not enough values to unpack \(expected 3, got 2\)"),
        ("a, *rest = 1, 2, 3", "slice the tuple"),
        ("a, b = 1", "cannot unpack"),
    ],
)
def test_unpacking_that_cannot_work(body, complaint):
    with pytest.raises(CompilationError, match=complaint):
        translate(kernel_from(body))
