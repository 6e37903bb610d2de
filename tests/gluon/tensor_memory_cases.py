"""Prints the layouts in which threads hold random views of tensor memory, for comparing with diff.

python tests/gluon/tensor_memory_cases.py despina|triton COUNT
"""

import importlib
import random
import sys


def random_view(rng, gl, rubin):
    if rng.random() < 0.25:
        whole = [16 << rng.randrange(6), 4 << rng.randrange(4)]
        order = rng.choice(["mnThenK", "kThenMn"])
        dtype, rows = gl.uint8, whole[0]
        layout = rubin.TensorMemoryScalesLayout(block_rep_order=order)
    else:
        dtype, rows = rng.choice([gl.float32, gl.float16, gl.int8]), rng.choice([64, 128])
        whole = [rows << rng.randrange(3), 4 << rng.randrange(8)]
        stride = rng.choice([n for n in (1, 2, 4) if n * dtype.primitive_bitwidth <= 32])
        is_padded = stride == 1 and dtype == gl.int8 and rng.random() < 0.2
        block = rows, 1 << rng.randrange(9)
        layout = rubin.TensorMemoryLayout(block, stride, fp4_padded=is_padded)
    shape = list(whole)
    if rng.random() < 0.4:
        shape = [max(rows, whole[0] >> rng.randrange(2)), max(2, whole[1] >> rng.randrange(3))]
    return dtype, shape, layout, whole


def lines(package, count):
    gl = importlib.import_module(f"{package}.experimental.gluon.language")
    rubin = importlib.import_module(f"{package}.experimental.gluon.language.nvidia.rubin")
    blackwell = importlib.import_module(f"{package}.experimental.gluon.language.nvidia.blackwell")
    rng = random.Random(1)
    for number in range(count):
        view, warps = random_view(rng, gl, rubin), 4 << rng.randrange(3)
        variant = rng.choice(["32x32b", "32x32b", "16x64b", "16x128b", "16x256b", "32x32b_splitn"])
        try:
            held = blackwell.tensor_memory_descriptor_type(*view).get_reg_layout(warps, variant)
        except (ValueError, RuntimeError, AssertionError):
            yield f"{number} refused"
        else:
            levels = held.reg_bases, held.lane_bases, held.warp_bases
            yield f"{number} {[[list(basis) for basis in level] for level in levels]}"


if __name__ == "__main__":
    print(*lines(sys.argv[1], int(sys.argv[2])), sep="\n")
