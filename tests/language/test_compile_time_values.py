"""Constants, calls, tuples, aggregates, and Python that runs during compilation."""

import enum
import inspect
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from language_support import kernel_from, result_of, translate

import despina
import despina.language as tl
from despina import CompilationError

WIDTH = tl.constexpr(4)


@despina.jit
def scaled(x, factor=WIDTH, *, offset=0):
    return x * factor + offset


@despina.jit
def factorial(n: tl.constexpr):
    if n == 0:
        return 1
    return n * factorial(n - 1)


@despina.constexpr_function
def with_last_doubled(shape):
    return shape[:-1] + [2 * shape[-1]]


@tl.core.builtin
def halved(n, _semantic=None):
    assert isinstance(n, tl.constexpr)
    return tl.constexpr(n.value // 2)


class Span(NamedTuple):
    start: int
    length: int


class Mode(enum.Enum):
    FAST = 10


@tl.core._aggregate
class Counter:
    count: tl.tensor
    step: tl.constexpr

    def __init__(self, count, step):
        self.count = count
        self.step = tl.constexpr(step)

    @despina.jit
    def advanced(self):
        return Counter(self.count + self.step, self.step)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("scaled(n)", 20),
        ("scaled(factor=2, x=n, offset=1)", 11),
        ("scaled(*(n, 3))", 15),
        ("factorial(5)", 120),
        ("tl.zeros(with_last_doubled((2, 4)), tl.int32).numel", 16),
        ("tl.arange(0, halved(WIDTH.value * 4)).shape[0]", 8),
        ("tl.arange(0, despina.next_power_of_2(5)).numel + despina.cdiv(n, 2)", 11),
        ("int(math.log2(1024))", 10),
        ("Span(n, 2).start + Span(start=0, length=n).length", 10),
        ("[i * n for i in (1, 2, 3) if i != 2][-1]", 15),
        ("len(f'{WIDTH:03d}{tl.float16}')", 7),
        ("min(n, 9, 3) + max(2, 4)", 7),
        ("WIDTH in (2, 4) and 'a' not in 'bc'", 1),
        ("out is not None and isinstance(n, tl.tensor) and n > 4", 1),
        ("None is not None and undefined", 0),
        ("MODE.value == MODE and MODE.value.value", 10),
        ("n.dtype.is_int32() + out.dtype.element_ty.primitive_bitwidth", 33),
    ],
)
@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
def test_expression(device, expression, expected):
    names = globals() | {"math": math, "MODE": tl.constexpr(Mode.FAST)}
    kernel = kernel_from(f"tl.store(out, {expression})", "out, n", **names)
    assert result_of(kernel, 5)[0] == expected


def test_an_aggregate_is_carried_through_a_loop(device):
    @despina.jit
    def kernel(out, n):
        counter = Counter(n, 3)
        for _ in range(n):
            if counter.count < 12:
                counter = counter.advanced()
        tl.store(out + tl.arange(0, counter.step + 1), counter.count)

    assert list(result_of(kernel, 5, count=4)) == [14] * 4


def test_tuples_as_arguments(device):
    @despina.jit
    def kernel(out, span, sources):
        for i in tl.static_range(len(sources)):
            tl.store(out + span.start + i, tl.load(sources[i]) * span.length)

    sources = (np.array([2], np.int32), np.array([3], np.int8))
    assert list(result_of(kernel, Span(1, 7), sources, count=3)) == [0, 14, 21]


def test_only_code_that_is_reached_is_checked():
    body = "if WIDTH > 4:\n    raise undefined\nif WIDTH:\n    return\nundefined()"
    assert "store" not in str(translate(kernel_from(body, WIDTH=WIDTH)))


def test_a_constexpr_may_be_declared_in_each_unrolled_iteration():
    body = "for i in tl.static_range(3):\n    N: tl.constexpr = 2**i\n    tl.arange(0, N)"
    assert "i32[4] = iota" in str(translate(kernel_from(body)))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("B = 16\ntl.arange(0, B)", "known only at run time; annotate"),
        ("B: tl.constexpr = 16\nB: tl.constexpr = 8", "cannot be reassigned"),
        ("PLAIN + 1", r"Cannot access global variable PLAIN .* tl.constexpr\(...\)"),
        ("helper(1)", "decorate it with @triton.jit"),
        ("scaled()", "lacks the argument 'x'"),
        ("scaled(1, x=2)", "'x' was given twice"),
        ("scaled(1, size=2)", "'size' is not one of its parameters"),
        ("t = (1, 2)\nt[0] = 3", "cannot be changed in place"),
        ("a, b, c = 1, 2", "not enough values to unpack"),
        ("Counter(1, 2)", "the field 'count' holds a tensor"),
        ("tl.static_assert(WIDTH == 3, f'WIDTH is {WIDTH}')", "WIDTH is 4"),
        ("def inner():\n    pass", "nested function outside"),
    ],
)
def test_refused(body, complaint):
    with pytest.raises(CompilationError, match=complaint):
        translate(kernel_from(body, **globals(), PLAIN=3, helper=lambda x: x))


def test_what_pytorch_expects_of_the_language():
    assert "_semantic" in inspect.signature(tl.core.view).parameters
    assert pickle.loads(pickle.dumps((tl.float16, tl.exp))) == (tl.float16, tl.exp)
    assert repr(tl.bfloat16) == "triton.language.bfloat16"
    assert tl.standard._log2(64) == 6
    assert tl.core.get_int_dtype(16, signed=False) is tl.uint16
    assert tl.core._unwrap_if_constexpr(tl.constexpr(3)) == 3


def test_the_language_outside_a_kernel():
    with pytest.raises(ValueError, match="only inside a kernel"):
        tl.arange(0, 4)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tl.store(out, tl.sum(tl.arange(0, factorial(2) * 2)))", 6),
        ("tl.store(out, factorial(3).to(tl.int64) << 40 >> 39)", 12),
        ("SIZE: tl.constexpr\nSIZE = 8\ntl.store(out, tl.sum(tl.arange(0, SIZE)))", 28),
        ("tl.store(out, (twice := n * 2) + twice)", 20),
        ("if (rest := n % 3) > 0:\n    tl.store(out, rest)", 2),
        ("while (n := n - 2) > 0:\n    tl.atomic_add(out, n)\ntl.atomic_add(out, 100 * n)", -96),
        ("sums = [n := n + k for k in (1, 2)]\ntl.store(out, 100 * n + sums[0])", 806),
        ("tl.store(out, tl.expect_zero(n, n < 0))", 5),
    ],
)
def test_returned_constants_and_named_expressions(device, body, expected):
    assert result_of(kernel_from(body, "out, n", factorial=factorial), 5) == expected


@pytest.mark.parametrize("call", ["either(n, 0.0, -0.0)", "either(n, PLUS, MINUS)[0]"])
def test_returned_zeros_keep_their_signs(device, call):
    either = kernel_from("if n > 2:\n    return a\nreturn b", "n, a, b")
    zeros = {"PLUS": tl.constexpr((0.0,)), "MINUS": tl.constexpr((-0.0,))}
    kernel = kernel_from(f"tl.store(out, {call})", "out, n", either=either, **zeros)
    assert [np.signbit(result_of(kernel, n, dtype=np.float32)) for n in (3, 2)] == [False, True]
