"""Kernels in Triton's lower language, for the instructions that its upper one never chooses."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))
    return rows[:, None] * N + gl.arange(0, N, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def buffer_for(pointer, M: gl.constexpr, N: gl.constexpr, CGA: gl.constexpr):
    element: gl.constexpr = pointer.dtype.element_ty
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([M, N], element, cga_layout=CGA)
    described = tma.make_tensor_descriptor(pointer, [M, N], [N, 1], [M, N], layout)
    return described, gl.allocate_shared_memory(element, [M, N], layout)


@gluon.jit
def paired_product(
    a,
    b,
    c,
    M: gl.constexpr,
    N: gl.constexpr,
    K: gl.constexpr,
    BLOCK: gl.constexpr,
    A_CGA: gl.constexpr,
    B_CGA: gl.constexpr,
    C_CGA: gl.constexpr,
):
    left, x = buffer_for(a, M, K, A_CGA)
    right, y = buffer_for(b, K, N, B_CGA)
    loaded, multiplied = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(multiplied, 1)
    mbarrier.expect(loaded, left.nbytes_per_cta + right.nbytes_per_cta)
    tma.async_load(left, [0, 0], loaded, x, multicast=gl.num_ctas() > 2)
    tma.async_load(right, [0, 0], loaded, y)
    mbarrier.wait(loaded, 0, deps=[x, y])
    layout: gl.constexpr = blackwell.TensorMemoryLayout(BLOCK, 1, C_CGA, two_ctas=True)
    sums = blackwell.allocate_tensor_memory(gl.float32, [M, N], layout)
    blackwell.tcgen05_mma(x, y, sums, use_acc=False, mbarriers=[multiplied])
    mbarrier.wait(multiplied, 0, deps=[x, y])
    gl.store(c + offsets(M, N, sums.get_reg_layout()), sums.load())


@gluon.jit
def scales_in_tensor_memory(scales, LINES: gl.constexpr, CGA: gl.constexpr):
    held = blackwell.allocate_tensor_memory(
        gl.uint8, [LINES, 4], blackwell.TensorMemoryScalesLayout(CGA)
    )
    held.store(gl.load(scales + offsets(LINES, 4, held.get_reg_layout())))
    return held


@gluon.jit
def paired_scaled_product(a, a_scales, b, b_scales, c, N: gl.constexpr):
    left, x = buffer_for(a, 256, 128, [[1, 0]])
    right, y = buffer_for(b, N, 128, [[1, 0]])
    loaded, multiplied = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(multiplied, 1)
    x_scales = scales_in_tensor_memory(a_scales, 256, [[1, 0]])
    y_scales = scales_in_tensor_memory(b_scales, N, [[0, 0]])
    mbarrier.expect(loaded, left.nbytes_per_cta + right.nbytes_per_cta)
    tma.async_load(left, [0, 0], loaded, x)
    tma.async_load(right, [0, 0], loaded, y)
    mbarrier.wait(loaded, 0, deps=[x, y])
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, N], 1, [[1, 0]], two_ctas=True)
    sums = blackwell.allocate_tensor_memory(gl.float32, [256, N], layout)
    gl.barrier(cluster=True)
    blackwell.tcgen05_mma_scaled(
        x,
        y.permute([1, 0]),
        sums,
        x_scales,
        y_scales,
        "e4m3",
        "e4m3",
        use_acc=False,
        mbarriers=[multiplied],
    )
    mbarrier.wait(multiplied, 0, deps=[x, y])
    gl.store(c + offsets(256, N, sums.get_reg_layout()), sums.load())


@gluon.jit
def multicast(x, out):
    """Both blocks get the whole tile, and each stores half of it."""
    source, tile = buffer_for(x, 64, 128, [[0, 0]])
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.expect(loaded, source.nbytes_per_cta)
    tma.async_load(source, [0, 0], loaded, tile, multicast=True)
    mbarrier.wait(loaded, 0, deps=[tile])
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0], [[1, 0]])
    gl.store(out + offsets(64, 128, layout), tile.load(layout))


@gluon.jit
def through_tensor_memory(x, out, M: gl.constexpr, STRIDE: gl.constexpr, SHAPE: gl.constexpr):
    """It is stored in the plainest shape, and loaded in another."""
    layout: gl.constexpr = blackwell.TensorMemoryLayout([M, 64], STRIDE)
    held = blackwell.allocate_tensor_memory(x.dtype.element_ty, [M, 64], layout)
    held.store(gl.load(x + offsets(M, 64, held.get_reg_layout())))
    registers: gl.constexpr = held.get_reg_layout(instr_variant=SHAPE)
    gl.store(out + offsets(M, 64, registers), held.load(registers))


@gluon.jit
def row_maxima(x, out):
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 64], 1)
    held = blackwell.allocate_tensor_memory(gl.float32, [128, 64], layout)
    places = offsets(128, 64, held.get_reg_layout())
    held.store(gl.load(x + places))
    tile, maxima = held.load_max(abs=True)
    gl.store(out + places, tile + maxima[:, None])


@gluon.jit
def copied_to_tensor_memory(x, out, N: gl.constexpr):
    source, tile = buffer_for(x, 128, N, None)
    held = blackwell.allocate_tensor_memory(
        gl.float32, [128, N], blackwell.TensorMemoryLayout([128, N], 1)
    )
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    mbarrier.expect(done, source.nbytes_per_cta)
    tma.async_load(source, [0, 0], done, tile)
    mbarrier.wait(done, 0)
    gl.barrier()
    blackwell.tcgen05_copy(tile, held)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 1, deps=[tile])
    gl.store(out + offsets(128, N, held.get_reg_layout()), held.load())


@gluon.jit
def through_shared_memory(x, out, STORED: gl.constexpr, LOADED: gl.constexpr):
    """The fragments of a product's operand, into and out of a buffer that lies across them."""
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8])
    plain: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    source: gl.constexpr = mma if STORED else plain
    target: gl.constexpr = gl.DotOperandLayout(0, mma, 4) if LOADED else plain
    layout: gl.constexpr = gl.NVMMASharedLayout(64, 8, transposed=True)
    tile = gl.allocate_shared_memory(
        gl.int8, [64, 64], layout, gl.load(x + offsets(64, 64, source))
    )
    gl.store(out + offsets(64, 64, target), tile.load(target))
