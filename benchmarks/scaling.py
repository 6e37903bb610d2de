"""How compile time and memory grow with the code: `python -m benchmarks.scaling`. Needs no GPU."""

import resource
import time

import despina
import despina.language as tl
from benchmarks.isolation import run_isolated
from benchmarks.loading import empty_caches
from despina.backends.compiler import GPUTarget
from despina.compiler import ASTSource


@despina.jit
def unrolled(x_ptr, w_ptr, SIZE: tl.constexpr):
    """Each step loads, multiplies, reduces across warps and stores."""
    side = tl.arange(0, 64)
    square = side[:, None] * 64 + side[None, :]
    x = tl.load(x_ptr + square)
    for step in tl.static_range(SIZE):
        y = tl.dot(x, tl.load(w_ptr + step * 4096 + square))
        x = (y - tl.max(y, 0)[None, :]).to(tl.float16)
        tl.store(x_ptr + step * 4096 + square, x)


@despina.jit
def wide(x_ptr, w_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, 4)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    x = tl.load(x_ptr + offsets).to(tl.float32)
    tl.store(w_ptr + offsets, x / tl.sum(x * x, 1)[:, None])


KERNELS = {"unrolled": unrolled, "wide": wide}
JOBS = [("unrolled", 10), ("unrolled", 100), ("unrolled", 1000), ("wide", 4096), ("wide", 65536)]


def ptx_of(name: str, size: int) -> str:
    signature = {"x_ptr": "*fp16", "w_ptr": "*fp16", "SIZE": "constexpr"}
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(2)}
    source = ASTSource(KERNELS[name], signature, {"SIZE": size}, aligned)
    return str(despina.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"])


def measure(job: tuple[str, int]) -> str:
    with empty_caches():
        ptx_of("unrolled", 1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start = time.process_time()
        lines = ptx_of(*job).count("\n")
        milliseconds = 1000 * (time.process_time() - start)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return f"{lines:8} lines of PTX {milliseconds:8.0f} ms {megabytes:6.0f} MB"


if __name__ == "__main__":
    for (name, size), result in run_isolated(measure, JOBS, fresh=True, seconds=300):
        print(f"{name:9}{size:6} {result}")
