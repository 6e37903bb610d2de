"""Inline assembly for AMD's GPUs, and advice to their schedulers."""

import ml_dtypes
import numpy as np
import pytest
from gluon_amd_support import on
from gluon_support import counting

from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl

pytestmark = on("gfx950")

ONE_WAVE = gl.constexpr(gl.BlockedLayout([1], [64], [1], [0]))
LANES = np.arange(64)
A, B = np.random.default_rng(0).integers(0, 2**32, (2, 64), "u4")
ALL_ROWS = "row_mask:0xf bank_mask:0xf"


@gluon.jit
def running(out, a, b, c, CODE: gl.constexpr, CONSTRAINTS: gl.constexpr):
    at = gl.arange(0, 64, ONE_WAVE)
    inputs = gl.load(a + at), gl.load(b + at), gl.load(c + at)
    result = gl.inline_asm_elementwise(CODE, CONSTRAINTS, inputs, out.dtype.element_ty, True, 1)
    gl.store(out + at, result)


def run(code, a=A, b=B, c=B, constraints="=v,v,v,v", dtype="u4"):
    out = np.zeros(64, dtype)
    running[(1,)](out, a, b, c, code, constraints, num_warps=1)
    return out


def test_operands_keep_their_order(both_ways):
    picks = np.full(64, 0x07000401, "u4")
    expected = B >> 8 & 0xFF | (A & 0xFF) << 8 | (B & 0xFF) << 16 | A & 0xFF000000
    assert (run("v_perm_b32 $0, $1, $2, $3", c=picks) == expected).all()


def test_a_scalar_result(both_ways):
    assert (run("v_readfirstlane_b32 $0, $1", constraints="=s,v,v,v") == A[0]).all()


@gluon.jit
def swapping(x, y):
    at = gl.arange(0, 256, gl.BlockedLayout([2], [64], [1], [0]))
    types: gl.constexpr = (gl.int8, gl.int8)
    a, b = gl.inline_asm_elementwise(
        "", "=v,=v,1,0", [gl.load(x + at), gl.load(y + at)], types, False, 1
    )
    gl.store(x + at, a)
    gl.store(y + at, b)


def test_tied_bytes_and_two_results(both_ways):
    x, y = counting(256, dtype="i1"), -counting(256, dtype="i1")
    swapping[(1,)](x, y, num_warps=1)
    assert (y == counting(256, dtype="i1")).all() and (x == -y).all()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"s_nop 1\n\tv_mov_b32_dpp $0, $1 quad_perm:[1,0,3,2] {ALL_ROWS}", A[LANES ^ 1]),
        (f"v_mov_b32_dpp $0, $1 row_half_mirror {ALL_ROWS} ; a comment", A[LANES ^ 7]),
        ("v_mov_b32_dpp $0, $1 row_ror:3", np.roll(A.reshape(4, 16), 3, 1).ravel()),
        ("v_mov_b32 $0, $2\nv_mov_b32_dpp $0, $1 row_shr:1", np.where(LANES % 16, A[LANES - 1], B)),
        (
            "v_add_u32_dpp $0, $1, $2 row_shl:15 bound_ctrl:1",
            np.where(LANES % 16, 0, A[LANES | 15]) + B,
        ),
        ("ds_bpermute_b32 $0, $1, $2\ns_waitcnt lgkmcnt(0)", B[A // 4 % 64]),
        ("v_mbcnt_lo_u32_b32 $0, -1, 0\nv_mbcnt_hi_u32_b32 $0, -1, $0", LANES),
        ("v_bcnt_u32_b32 $0, $1, 2", [int(word).bit_count() + 2 for word in A]),
        ("v_ffbl_b32 $0, 0", [2**32 - 1] * 64),
        ("v_lshrrev_b32 $0, $2, $1", A >> B % 32),
        ("v_pack_b32_f16 $0, $1, $2 op_sel:[1,0,0]", A >> 16 | B << 16),
        (
            "v_mov_b32 $0, 0xd0c0908\nv_perm_b32 $0, $1, $2, $0",
            0xFF000000 + (B >> 31) * 0xFF00 + (B >> 15 & 1) * 0xFF,
        ),
    ],
)
def test_instructions(device, code, expected):
    assert (run(code, constraints="=&v,v,v,v") == expected).all()


def test_a_ballot(device):
    ballot = run("v_cmp_gt_u32_e64 $0, $1, $2", constraints="=s,v,v,v", dtype="u8")
    assert (ballot == sum(1 << int(lane) for lane in LANES[A > B])).all()


def test_pairs_of_e2m1(device):
    """Only the exponent of a scale counts."""
    low = (LANES - 32).astype("f4") / 2
    high, scale = low[::-1] / 4, np.full(64, 2.5, "f4")
    code = "v_mov_b32 $0, 0x55\nv_cvt_scalef32_pk_fp4_f32 $0, $1, $2, $3 op_sel:[0,0,0,1]"
    words = run(code, low, high, scale, "=&v,v,v,v")
    rounded = (np.stack([low, high], 1) / 2).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)
    assert (words == 0x55 + rounded.view("u1") @ [1 << 16, 1 << 20]).all()
    halves = run("v_cvt_scalef32_pk_f16_fp4 $0, $1, $3 op_sel:[0,1,0]", words, c=scale)
    assert (halves.view("f2").reshape(64, 2) == 2 * rounded.astype("f2")).all()


@pytest.mark.parametrize(
    ("code", "constraints", "complaint"),
    [
        ("v_sad_u8 $0, $1, $2, $3", "=v,v,v,v", "the simulator cannot run 'v_sad_u8'"),
        ("v_add_f32 $0, $1, $2 clamp", "=v,v,v,v", "the simulator cannot run 'clamp'"),
        ("v_mov_b32 $0, v1", "=v,v,v,v", "the simulator cannot run 'v1'"),
        ("v_mov_b32 $0, $1", "=v,v", "name 1 outputs and 1 inputs, but a pack has 1 and 3"),
        ("add.u32 $0, $1, $2;", "=r,r,r,r", "this assembly is PTX"),
    ],
)
def test_what_is_refused(device, code, constraints, complaint):
    with pytest.raises(CompilationError, match=complaint) as caught:
        run(code, constraints=constraints)
    assert "inline_asm_elementwise" in str(caught.value)


def test_a_trap(device):
    with pytest.raises(KernelFault, match="trapped"):
        run("s_trap 2")


@gluon.jit
def in_stages(x, steps):
    at = gl.arange(0, 64, ONE_WAVE)
    total = gl.zeros([64], gl.int32, ONE_WAVE)
    for step in range(steps):
        with gl.amd.warp_pipeline_stage("load", priority=3):
            value = gl.load(x + step * 64 + at)
        with gl.amd.warp_pipeline_stage("add"):
            if step == 2:
                continue
            total += value
        gl.amd.hint.sched_barrier()
    gl.store(x + at, total)


def test_stages_of_a_pipeline(both_ways):
    x = counting(4, 64)
    expected = x[[0, 1, 3]].sum(0)
    text = in_stages[(1,)](x, 4, num_warps=1).asm["llir"]
    assert (x[0] == expected).all()
    assert "s.setprio(i16 3)" in text and "sched.barrier(i32 0)" in text
