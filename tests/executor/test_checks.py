"""Right programs, written by hand, and the faults that one change to each of them must raise."""

import re

import numpy as np
import pytest

from tests.executor.gpu import GpuError, TensorMap, executor, settings

FRAME = """.version 8.8
.target sm_100a
.address_size 64
.extern .shared .align 1024 .b8 buffer[];
.visible .entry kernel(.param .b64 data, .param .align 64 .b8 described[128]) DIRECTIVES {
.reg .b32 thread, base, own, other, full, zero, value, rank, tensor, d<4>;
.reg .b64 pointer, place, map, matrix;
.reg .pred first, first_warp, done;
ld.param.b64 pointer, [data];
mov.b64 map, described;
cvta.param.u64 map, map;
mov.b32 thread, %tid.x;
mov.b32 base, buffer;
mov.b32 zero, 0;
add.u32 full, base, 4096;
setp.eq.u32 first, thread, 0;
setp.lt.u32 first_warp, thread, 32;
mad.wide.u32 place, thread, 4, pointer;
mad.lo.u32 own, thread, 4, base;
xor.b32 other, own, 256;
BODY
st.global.b32 [place], value;
}
"""
WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 done, [full], 0; @!done bra again; }"
MAKE_MBARRIER = "@first mbarrier.init.shared.b64 [full], 1; barrier.sync 0;"
#: One matrix of 128 by 16 ones of f16, in rows of 32 bytes.
FILL_WITH_ONES = """
    mad.lo.u32 own, thread, 32, base;
    mov.b32 value, 0x3c003c00;
    st.shared.v4.b32 [own], {value, value, value, value};
    st.shared.v4.b32 [own+16], {value, value, value, value};
    fence.proxy.async;
    bar.sync 0;
    cvt.u64.u32 matrix, base;
    shr.u64 matrix, matrix, 4;
"""
THREADS = np.arange(128)

#: Each with what it leaves in `data`, which starts as the numbers of the threads.
PROGRAMS = {
    "exchange": (
        "st.shared.b32 [own], thread; bar.sync 0; ld.shared.b32 value, [other];",
        THREADS ^ 64,
    ),
    "lanes": (
        """st.shared.b32 [own], thread;
        bar.warp.sync -1;
        xor.b32 other, own, 4;
        ld.shared.b32 value, [other];""",
        THREADS ^ 1,
    ),
    "cp.async": (
        """cp.async.ca.shared.global [own], [place], 4;
        cp.async.commit_group;
        cp.async.wait_group 0;
        bar.sync 0;
        ld.shared.b32 value, [other];""",
        THREADS ^ 64,
    ),
    "tma load": (
        f"""st.shared.b32 [own], zero;
        fence.proxy.async;
        {MAKE_MBARRIER}
        @first mbarrier.arrive.expect_tx.shared.b64 _, [full], 512;
        @first cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes
            [base], [map, {{zero}}], [full];
        {WAIT}
        ld.shared.b32 value, [other];""",
        (THREADS ^ 64) + 1000,
    ),
    "bulk store": (
        """add.u32 value, thread, 7;
        st.shared.b32 [own], value;
        fence.proxy.async.shared::cta;
        bar.sync 0;
        @first cp.async.bulk.global.shared::cta.bulk_group [pointer], [base], 512;
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
        bar.sync 1;
        ld.global.b32 value, [place];""",
        THREADS + 7,
    ),
    "bulk load": (
        f"""add.u32 value, thread, 7;
        st.global.b32 [place], value;
        fence.proxy.async.global;
        {MAKE_MBARRIER}
        @first mbarrier.arrive.expect_tx.shared.b64 _, [full], 512;
        @first cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes
            [base], [pointer], 512, [full];
        {WAIT}
        ld.shared.b32 value, [other];""",
        (THREADS ^ 64) + 7,
    ),
    "wgmma": (
        f"""{FILL_WITH_ONES}
        or.b64 matrix, matrix, 0xc000001000000000;
        cvt.rn.f32.u32 d0, thread;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {{d0, d1, d2, d3}}, matrix, matrix, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        cvt.rzi.u32.f32 value, d0;
        bar.sync 1;
        st.shared.b32 [own], zero;""",
        THREADS + 16,
    ),
    "tcgen05": (
        f"""@first_warp tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [full+8], 32;
        {MAKE_MBARRIER}
        ld.shared.b32 tensor, [full+8];
        {FILL_WITH_ONES}
        or.b64 matrix, matrix, 0xc000401000000000;
        and.b32 other, thread, 96;
        mad.lo.u32 other, other, 65536, tensor;
        cvt.rn.f32.u32 d0, thread;
        tcgen05.st.sync.aligned.32x32b.x8.b32 [other], {{d0, d0, d0, d0, d0, d0, d0, d0}};
        tcgen05.wait::st.sync.aligned;
        tcgen05.fence::before_thread_sync;
        bar.sync 1;
        @first tcgen05.fence::after_thread_sync;
        @first tcgen05.mma.cta_group::1.kind::f16 [tensor], matrix, matrix, 0x08020010, 1;
        @first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [full];
        {WAIT}
        @done tcgen05.fence::after_thread_sync;
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {{d0}}, [other];
        tcgen05.wait::ld.sync.aligned;
        cvt.rzi.u32.f32 value, d0;
        bar.sync 2;
        @first_warp tcgen05.dealloc.cta_group::1.sync.aligned.b32 tensor, 32;""",
        THREADS + 16,
    ),
    "cluster": (
        """mov.b32 rank, %cluster_ctarank;
        mad.lo.u32 value, rank, 1000, thread;
        st.shared.b32 [own], value;
        barrier.cluster.arrive; barrier.cluster.wait;
        mapa.shared::cluster.u32 other, own, 1;
        ld.shared::cluster.b32 value, [other];
        barrier.cluster.arrive.release; barrier.cluster.wait.acquire;""",
        THREADS + 1000,
    ),
    # The first block waits for the second.
    "polling": (
        """mov.b32 rank, %ctaid.x;
        setp.eq.u32 done, rank, 1;
        @done st.relaxed.gpu.global.b32 [place], 500;
        @done ret;
        again: ld.acquire.gpu.global.b32 value, [place];
        setp.eq.u32 done, value, 500;
        @!done bra again;
        add.u32 value, value, thread;""",
        THREADS + 500,
    ),
    "bounded wait": (
        f"""{MAKE_MBARRIER}
        mov.b32 value, 0;
        again: mbarrier.try_wait.parity.shared.b64 done, [full], 0;
        add.u32 value, value, 1;
        setp.eq.or.u32 done, value, 1000, done;
        @!done bra again;""",
        np.full(128, 1000),
    ),
}

MISTAKES = [
    ("exchange", "bar.sync 0;", "", "unwritten shared memory|race in shared memory"),
    ("exchange", "bar.sync 0;", "bar.sync 0, 256;", "deadlock(?s:.*)warp 3 .* waits in 'bar.sync'"),
    ("exchange", "bar.sync 0;", "@first bar.sync 0;", "divergent warp"),
    ("exchange", "[other]", "[other+512]", "read of unwritten shared memory"),
    ("exchange", "[other]", "[other+8192]", "out of bounds"),
    ("exchange", "[other]", "[other+2]", "misaligned access"),
    ("exchange", "ld.shared.b32 value, [other]", "ld.global.b32 value, [place+4]", "out of bounds"),
    ("exchange", "ld.shared", "ld.shared.quickly", "unknown instruction 'ld.shared.quickly.b32'"),
    ("exchange", "bar.sync 0", "shuffle.b32 own, own", "unknown instruction 'shuffle.b32'"),
    ("lanes", "bar.warp.sync -1;", "", "race in shared memory.*'st.shared.b32' at line 21"),
    ("cp.async", "wait_group 0", "wait_group 1", "race in shared memory.*cp.async"),
    ("cp.async", "cp.async.commit_group;", "", "race in shared memory.*cp.async"),
    ("tma load", "fence.proxy.async;", "", "missing proxy fence"),
    ("tma load", WAIT, "bar.sync 0;", "race in shared memory.*cp.async.bulk"),
    ("tma load", "done, [full], 0", "done, [full], 1", "race in shared memory|deadlock"),
    ("tma load", "[full], 512", "[full], 528", "deadlock"),
    ("tma load", "[full], 512", "[full], 256", "deadlock"),
    ("tma load", "@first mbarrier.arrive", "mbarrier.arrive", "bad mbarrier"),
    ("tma load", "[other];", "[full];", "mbarrier in use"),
    ("bulk store", "fence.proxy.async.shared::cta;", "", "missing proxy fence"),
    ("bulk store", "cp.async.bulk.wait_group 0;", "", "missing wait"),
    ("bulk store", "bulk.commit_group;", "bulk.commit_group; st.shared.b32 [own], zero;", "race"),
    ("bulk load", "async.global", "async.shared::cta", "missing proxy fence: in global memory"),
    ("wgmma", "fence.proxy.async;", "", "missing proxy fence"),
    ("wgmma", "wgmma.fence.sync.aligned;", "", "missing wgmma.fence"),
    ("wgmma", "sync.aligned 0", "sync.aligned 1", "missing wgmma.wait"),
    ("wgmma", "bar.sync 1;", "", "race in shared memory"),
    ("tcgen05", "fence.proxy.async;", "", "missing proxy fence"),
    ("tcgen05", "tcgen05.wait::st.sync.aligned;", "", "race in tensor memory.*tcgen05.st"),
    ("tcgen05", "tcgen05.fence::before_thread_sync;", "", "missing tcgen05.fence::before"),
    ("tcgen05", "@first tcgen05.fence::after_thread_sync;", "", "missing tcgen05.fence::after"),
    ("tcgen05", "@done tcgen05.fence::after_thread_sync;", "", "missing tcgen05.fence::after"),
    ("tcgen05", WAIT, "bar.sync 3;", "race in tensor memory.*tcgen05.mma"),
    ("tcgen05", "tcgen05.wait::ld.sync.aligned;", "", "race in tensor memory: it is freed"),
    ("tcgen05", "thread, 96", "thread, 0", "out of bounds: this warp cannot reach"),
    ("tcgen05", "65536, tensor", "65536, zero", "not allocated"),
    ("tcgen05", "0x08020010", "0x08040010", "read of unwritten tensor memory"),
    ("tcgen05", "0x08020010", "0x06020010", "bad instruction descriptor"),
    ("tcgen05", "0xc0004010", "0xc0000010", "bad matrix descriptor"),
    ("tcgen05", "@first_warp tcgen05.dealloc", "@!done tcgen05.dealloc", "without freeing"),
    ("cluster", "arrive; barrier", "arrive.relaxed; barrier", "race in shared memory"),
    ("cluster", "own, 1", "own, 2", "no block of rank 2"),
    ("polling", "[place], 500", "[place], 501", "deadlock"),
]


def result_of(name, body, schedule):
    is_cluster = name == "cluster"
    text = FRAME.replace("DIRECTIVES", ".reqnctapercluster 2" * is_cluster).replace("BODY", body)
    data = THREADS.astype("u4")
    described = TensorMap(data + 1000, (128,), (), (128,))
    grid = (2 if is_cluster or name == "polling" else 1,)
    with settings("sm_100", schedule=schedule):
        executor().run(text, data, described, grid=grid, threads=128, shared=4112)
    return data


@pytest.mark.parametrize("schedule", ["late", "eager"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_right_program_raises_nothing(name, schedule):
    body, expected = PROGRAMS[name]
    np.testing.assert_array_equal(result_of(name, body, schedule), expected)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "fault"),
    MISTAKES,
    ids=[name + "-" + re.sub(r"\W+", "_", wrong or right) for name, right, wrong, _ in MISTAKES],
)
def test_a_mistake_is_named(name, right, wrong, fault):
    body, _ = PROGRAMS[name]
    assert body.count(right) == 1
    with pytest.raises(GpuError, match=fault):
        result_of(name, body.replace(right, wrong), "late")


def test_a_bulk_store_reaches_global_memory_as_late_as_it_may():
    body, _ = PROGRAMS["bulk store"]
    hasty = body.replace("wait_group 0", "wait_group.read 0")
    hasty += "add.u32 value, value, 100; bar.sync 2;"
    # No thread has read what was copied.
    assert (result_of("bulk store", hasty, "late") != THREADS + 107).all()


def test_a_copy_whose_source_changes_in_flight_is_spoilt():
    body, _ = PROGRAMS["cp.async"]
    hasty = body.replace(
        "cp.async.commit_group;", "cp.async.commit_group; st.global.b32 [place], -5;"
    )
    assert (result_of("cp.async", hasty, "late") == 0xFFFFFFFF).all()


@pytest.mark.parametrize("target", ["sm_90a", "sm_103", "sm_90f"])
def test_text_for_another_gpu_is_refused(target):
    with settings("sm_100"), pytest.raises(GpuError, match=f"cannot run text for '{target}'"):
        executor().run(f".version 8.8\n.target {target}\n.entry nothing() {{}}")
