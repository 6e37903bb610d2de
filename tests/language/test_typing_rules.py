"""Promotion, literals and conversions."""

import ml_dtypes
import numpy as np
import pytest
from language_support import compute, kernel_from, result_of, translate

import despina
import despina.language as tl
from despina import CompilationError

SCALARS = "i1 i8 u8 i16 i32 u32 i64 u64 fp8e4nv fp8e5 fp16 bf16 fp32 fp64".split()  # noqa: SIM905


def type_of(expression):
    """Each name of SCALARS stands for a scalar of that type, and `p` for a pointer."""
    seen = []
    note = despina.constexpr_function(_note)
    kernel = kernel_from(
        f"note(seen, ({expression}).type)", ", ".join([*SCALARS, "p", "seen"]), note=note
    )
    translate(kernel, p="*fp32", seen=seen.append, **{name: name for name in SCALARS})
    return str(seen[0])


def _note(append, value):
    append(value)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("tl.to_tensor(2**31 - 1)", "int32"),
        ("tl.to_tensor(2**31)", "uint32"),
        ("tl.to_tensor(-2**31 - 1)", "int64"),
        ("tl.to_tensor(2**63)", "uint64"),
        ("tl.to_tensor(1e-39)", "fp64"),
        ("tl.to_tensor(float('inf'))", "fp32"),
        ("fp16 + bf16", "fp16"),
        ("fp16 + i64", "fp16"),
        ("bf16 + i8", "fp32"),
        ("bf16 * bf16", "bf16"),
        ("fp8e4nv + fp8e5", "fp16"),
        ("fp32 + fp64", "fp64"),
        ("i32 + u32", "uint32"),
        ("i64 + u32", "int64"),
        ("i8 + i8", "int8"),
        ("i1 + i1", "int1"),
        ("i1 + 1", "int32"),
        ("i8 + 1", "int8"),
        ("fp16 * 2.5", "fp16"),
        ("i8 * 2.5", "fp32"),
        ("tl.where(i1, bf16, 0.0)", "bf16"),
        ("tl.maximum(fp16, 0.0)", "fp16"),
        ("tl.maximum(bf16, bf16)", "bf16"),
        ("tl.minimum(i8, 3)", "int8"),
        ("tl.minimum(i8, 0.5)", "fp32"),
        ("tl.clamp(bf16, -1, 1.0)", "bf16"),
        ("tl.clamp(i8, 0, i16)", "int16"),
        ("tl.clamp(i8, 0, 0.5)", "fp32"),
        ("tl.fma(fp16, fp16, 1.0)", "fp16"),
        ("tl.fma(fp16, 2.0, fp32)", "fp32"),
        ("i32 / i32", "fp32"),
        ("fp16 / fp16", "fp32"),
        ("bf16 % 2", "fp32"),
        ("tl.fdiv(fp16, fp16)", "fp32"),
        ("fp8e5 / fp8e5", "fp32"),
        ("i8 + tl.cdiv(64, 16)", "int8"),
        ("tl.cdiv(64, 16).to(tl.int64)", "int64"),
        ("p + u8", "pointer<fp32>"),
        ("p.to(tl.int64).to(tl.pointer_type(tl.int8))", "pointer<int8>"),
        ("tl.sum(i8[None])", "int32"),
        ("tl.sum(i1[None])", "uint32"),
        ("tl.sum(bf16[None])", "bf16"),
        ("tl.cumsum(bf16[None])", "bf16[1]"),
        ("tl.cumprod(i8[None])", "int32[1]"),
        ("tl.cumprod(i8[None], dtype=tl.int64)", "int64[1]"),
        ("tl.cumsum(fp16[None])", "fp16[1]"),
        ("tl.max(fp16[None])", "fp32"),
        ("tl.max(u8[None])", "int32"),
        ("tl.max(fp16[None], 0, return_indices=True)[0]", "fp16"),
        ("tl.arange(0, 4)[:, None] + tl.arange(0, 8)", "int32[4, 8]"),
        ("tl.dot(i8[None, None], i8[None, None])", "int32[1, 1]"),
        ("tl.dot(fp16[None, None], fp16[None, None], out_dtype=tl.float16)", "fp16[1, 1]"),
        ("tl.dot(fp16[None, None], fp16[None, None], fp16[None, None])", "fp16[1, 1]"),
        ("tl.dot(bf16[None, None], bf16[None, None], out_dtype=tl.float16)", "fp32[1, 1]"),
        ("tl.extra.libdevice.isnan(fp64)", "int1"),
        ("tl.extra.libdevice.pow(fp64, i32)", "fp64"),
        ("tl.extra.cuda.libdevice.float2ull_rz(fp32)", "int64"),
        ("tl.extra.hip.libdevice.llrint(fp32)", "int64"),
    ],
)
def test_result_type(expression, expected):
    assert type_of(expression) == expected


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("i32 & 0xFFFFFFFF", "out of range for int32"),
        ("i8 + 300", "out of range for int8"),
        ("u32 + -1", "out of range for uint32"),
        ("i32 + 2**64", "at most 64 bits"),
        ("i32 // u32", "different signedness"),
        ("fp32 // 2", "// takes integers"),
        ("fp32 ** 2", "does not apply to tensors"),
        ("fp32 & 1", "invalid operands"),
        ("p + p", "a pointer only has integers added"),
        ("p + 1.0", "a pointer only has integers added"),
        ("tl.exp(fp16)", "fp32 or fp64 for exp"),
        ("tl.floor(i32)", "fp32 or fp64 for floor"),
        ("tl.fdiv(fp64, fp64, approx=True)", "float32"),
        ("tl.fdiv(fp32, fp32, True, approx=True)", "ieee_rounding"),
        ("tl.squeeze(tl.arange(0, 2), 0)", "squeeze"),
        ("tl.cat(tl.arange(0, 2), tl.arange(0, 4)[None])", "tensors of the same shape"),
        ("tl.cat(i32, i32)", "tl.join"),
        ("fp16.to(tl.float32, 'rtz')", "only where a float narrows"),
        ("fp32.to(tl.float16, 'up')", "choose one of 'rtne', 'rtz'"),
        ("fp32.to(tl.int16, bitcast=True)", "widths differ"),
        ("p.to(tl.int32)", "64-bit integers"),
        ("i32 and i32", "take booleans"),
        ("tl.extra.libdevice.tanh(fp16)", r"takes \(fp32\) or \(fp64\), not \(fp16\)"),
        ("tl.dot(u8[None, None], u8[None, None])", "floats or int8"),
        ("tl.dot(fp16[None, None], fp32[None, None])", "same dtype"),
        ("tl.dot(fp16[None, None], fp16[None, None], i32[None, None])", "float32 or float16"),
    ],
)
def test_refused_operands(expression, complaint):
    with pytest.raises(CompilationError, match=complaint):
        type_of(expression)


def test_a_compared_number_takes_the_type_of_the_tensor(device):
    x = np.float16([0.1, 0.2])
    assert list(compute("x == 0.1", (2,), bool, x=x)) == [True, False]
    assert list(compute("0.1 < x", (2,), bool, x=x)) == [False, True]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x < 300", [True, True]),
        ("x == 456", [False, False]),
        ("x > -1", [True, True]),
        ("x < 7.5", [True, False]),
    ],
)
def test_a_compared_number_that_does_not_fit_keeps_its_value(device, expression, expected):
    assert list(compute(expression, (2,), bool, x=np.uint8([7, 200]))) == expected


def test_division_is_rounded_correctly_on_request(device):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 256)).astype(np.float32)
    exact = compute("tl.fdiv(x, y, ieee_rounding=True)", (256,), np.float32, x=x, y=y)
    np.testing.assert_array_equal(exact, x / y)
    near = compute("tl.fdiv(x, y, approx=True)", (256,), np.float32, x=x, y=y)
    np.testing.assert_array_max_ulp(near, x / y, 2)


def test_division_truncates_at_run_time_and_floors_between_constants(device):
    @despina.jit
    def kernel(out, n, N: tl.constexpr):
        tl.store(out, n // 2)
        tl.store(out + 1, N // 2)
        tl.store(out + 2, n % 2)
        tl.store(out + 3, N % 2)

    assert list(result_of(kernel, -7, -7, count=4)) == [-3, -4, -1, 1]


def test_assignment_rounds_a_float_to_fp32(device):
    @despina.jit
    def kernel(out):
        one = tl.full((), 1, tl.float64)
        tenth = 0.1
        tl.store(out, one * tenth)
        tl.store(out + 1, one * 0.1)

    assert list(result_of(kernel, count=2, dtype=np.float64)) == [float(np.float32(0.1)), 0.1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_minus_flips_the_sign_of_zero(device, dtype):
    x = np.array([0.0, -0.0, 2, -3], dtype)
    assert compute("-x", (4,), dtype, x=x).tobytes() == (-x).tobytes()
    assert np.signbit(compute("tl.full((2,), -0.0, x.dtype)", (2,), dtype, x=x)).all()


@pytest.mark.parametrize("x", [np.int32([0, 1, -512, 6]), np.float32([-0.0, 0.25, np.nan, 256])])
def test_numbers_are_stored_into_bools_as_truths(device, x):
    kernel = kernel_from("i = tl.arange(0, 4); tl.store(out + i, tl.load(x + i))", "out, x")
    assert list(result_of(kernel, x, count=4, dtype=bool).view("u1")) == [0, 1, 1, 1]
    padded = kernel_from("tl.store(out, tl.load(x, mask=False, other=256))", "out, x")
    assert result_of(padded, np.zeros(1, bool)) == 1


def test_the_least_block_scale_is_a_power_of_two(device):
    tiles = {"a": np.full((16, 32), 0x48, "u1"), "b": np.full((32, 16), 0x38, "u1")}  # 4 and 1
    tiles |= {"low": np.zeros((16, 1), "u1"), "high": np.full((16, 1), 250, "u1")}
    product = compute("tl.dot_scaled(a, low, 'e4m3', b, high, 'e4m3')", (16, 16), "f4", **tiles)
    assert (product == 32 * 4 * 2.0 ** (250 - 2 * 127)).all()


def test_booleans_are_one_bit_unsigned_integers(device):
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    for expression, expected in (("a + b", a ^ b), ("a * b", a & b), ("a < b", ~a & b)):
        np.testing.assert_array_equal(compute(expression, (4,), bool, a=a, b=b), expected)


def test_right_shift_follows_the_sign_of_the_tensor(device):
    x, amount = np.array([-128, 64], np.int8), np.array([1, 1], np.uint32)
    shifted = compute("(x >> n).to(tl.int32)", (2,), np.int32, x=x, n=amount)
    assert list(shifted) == [-64, 32]


def test_conversion_to_fp8_saturates(device):
    x = np.array([1e9, -1e9, 1.0, 0.3], np.float32)
    narrow = compute("x.to(tl.float8e5)", (4,), ml_dtypes.float8_e5m2, x=x)
    assert list(narrow.astype(np.float32)) == [57344, -57344, 1, 0.3125]


def test_fp8e4b15_round_trips(device):
    bits = np.arange(256, dtype=np.uint8)
    wide = compute("x.to(tl.float8e4b15, bitcast=True).to(tl.float32)", (256,), np.float32, x=bits)
    np.testing.assert_array_equal(
        wide[:127], bits[:127].view(ml_dtypes.float8_e4m3fn).astype("f") / 256
    )
    back = compute("x.to(tl.float8e4b15).to(tl.uint8, bitcast=True)", (256,), np.uint8, x=wide)
    np.testing.assert_array_equal(back, np.minimum(bits & 127, 126) | bits & 128)


def test_debug_asserts_that_integers_do_not_wrap():
    kernel = kernel_from("tl.store(out, n * n + tl.mul(n, n, sanitize_overflow=False))", "out, n")
    assert str(translate(kernel, debug=True, out="*i32", n="i32")).count("overflow detected") == 2
    assert "assert" not in str(translate(kernel, out="*i32", n="i32"))
