"""torch.compile with Despina in Triton's place. test_inductor.py runs these under `despina run`.

With no GPU, Inductor is asked to write Triton kernels for the CPU.
"""

import copy
import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from operator_graphs import GRAPHS
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from triton.language import abs as magnitude
from triton.language.extra.libdevice import tanh

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(PLACE != "cuda", reason="needs a GPU")
config.cpu_backend = "triton"
OFFSET = tl.constexpr(3)


@pytest.fixture(autouse=True)
def fresh_start():
    assert triton.__name__ == "despina"
    torch.manual_seed(0)
    torch._dynamo.reset()


def random(*shape, **choices):
    return torch.randn(shape, device=PLACE, **choices)


@pytest.mark.parametrize("name", GRAPHS)
def test_operator(name):
    inputs = random(24, 40), random(24, 40), torch.randint(24, (24, 40), device=PLACE)
    result, code = run_and_get_code(torch.compile(GRAPHS[name], fullgraph=True), *inputs)
    # A GPU's Inductor leaves no operator here to a library; a CPU's leaves a few.
    assert "@triton.jit" in code[0] or PLACE == "cpu"
    tolerance = 1e-2 if name == "halves" else 1e-4
    expected = GRAPHS[name](*inputs)
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_random_numbers():
    draw = torch.compile(lambda x: (torch.rand_like(x), torch.randn_like(x)))
    uniform, normal = draw(random(100_000))
    moments = torch.stack([uniform.mean(), uniform.var(), normal.mean(), normal.var()]).cpu()
    torch.testing.assert_close(moments, torch.tensor([1 / 2, 1 / 12, 0, 1]), atol=0.02, rtol=0)


def transformer():
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
    return torch.nn.Sequential(layer, torch.nn.Linear(32, 5)), (2, 9, 32)


def convolutional():
    from torch.nn import BatchNorm2d, Conv2d, Flatten, Linear, MaxPool2d, ReLU, Sequential

    layers = Conv2d(3, 8, 3), BatchNorm2d(8), ReLU(), MaxPool2d(2), Flatten(), Linear(200, 5)
    return Sequential(*layers), (4, 3, 12, 12)


@pytest.mark.parametrize("network", [transformer, convolutional])
@pytest.mark.parametrize("mode", [None, pytest.param("reduce-overhead", marks=needs_gpu)])
def test_training(network, mode):
    eager, shape = network()
    twin = copy.deepcopy(eager.to(PLACE))
    compiled = torch.compile(twin, mode=mode)
    with torch.backends.cudnn.flags(allow_tf32=False):
        for _ in range(3):
            x, gradients = random(*shape), []
            for model in (eager, compiled):
                model.zero_grad()
                model(x).square().mean().backward()
                gradients.append([parameter.grad.clone() for parameter in model.parameters()])
            torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_dynamic_shapes():
    compiled = torch.compile(lambda x: (x.softmax(1) * x).sum(0), dynamic=True)
    for shape in ((5, 33), (17, 64), (3, 2000)):
        x = random(*shape)
        torch.testing.assert_close(compiled(x), (x.softmax(1) * x).sum(0))


def test_matmul_templates():
    a, b = random(200, 256, dtype=torch.half), random(256, 384, dtype=torch.half)
    # Inductor cannot time a fusion on the CPU.
    with config.patch(
        max_autotune_gemm_backends="TRITON", benchmark_epilogue_fusion=PLACE != "cpu"
    ):
        compiled = torch.compile(lambda a, b: (a @ b).relu(), mode="max-autotune-no-cudagraphs")
        result, code = run_and_get_code(compiled, a, b)
    assert "tl.dot" in code[0]
    torch.testing.assert_close(result.float(), (a.float() @ b.float()).relu(), rtol=1e-3, atol=1e-3)


@needs_gpu
def test_flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    inputs = [random(2, 2, 256, 64, dtype=torch.half, requires_grad=True) for _ in range(3)]
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 256, 256)
    outputs = (
        torch.compile(flex_attention)(*inputs, block_mask=mask),
        torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True),
    )
    results = [(out, *torch.autograd.grad(out.square().sum(), inputs)) for out in outputs]
    torch.testing.assert_close(*results, rtol=2e-2, atol=2e-2)


@needs_gpu
@pytest.mark.parametrize("keeps_binary", [False, True])
def test_a_template_has_tensor_maps_unless_its_binary_is_kept(keeps_binary, monkeypatch):
    from torch.nn.attention.flex_attention import flex_attention

    kernels, compile_kernel = [], triton.compile

    def noting(*arguments, **keywords):
        kernels.append(compile_kernel(*arguments, **keywords))
        return kernels[-1]

    monkeypatch.setattr(triton, "compile", noting)
    inputs = [random(2, 3, 384, 128, dtype=torch.half) for _ in range(3)]
    with config.patch({"triton.store_cubin": keeps_binary}):
        result = torch.compile(flex_attention)(*inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(result, expected, rtol=2e-2, atol=2e-2)
    has_maps = torch.cuda.get_device_capability()[0] >= 9 and not keeps_binary
    assert any(not kernel.has_plain_interface for kernel in kernels) == has_maps


@needs_gpu
def test_the_static_launcher_takes_our_binaries():
    x = random(1000)
    with config.patch(strict_static_cuda_launcher=True):
        torch.testing.assert_close(torch.compile(lambda x: x.sin() + 7)(x), x.sin() + 7)


@triton.jit
def shift(value):
    return value + OFFSET


@triton.jit
def squash(out, count, x, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    target = out
    for _ in range(n, n + 1):
        target += 0
    tl.store(
        target + offsets, shift(tanh(magnitude(tl.load(x + offsets, offsets < n)))), offsets < n
    )
    tl.atomic_max(count, n)


def call_squash(x, kernel=squash, **constants):
    out, count = torch.empty_like(x), x.new_zeros(1, dtype=torch.int32)
    kernel[lambda named: (triton.cdiv(x.numel(), named["BLOCK"]),)](
        out, count, x, x.numel(), **constants
    )
    return out * count


@pytest.mark.parametrize("tuned", [False, True])
def test_a_users_kernel(tuned):
    configs = [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})]
    choices = {"kernel": triton.autotune(configs, [])(squash)} if tuned else {"BLOCK": 32}
    x = random(100)
    result = torch.compile(call_squash, fullgraph=True)(x, **choices)
    torch.testing.assert_close(result, (x.abs().tanh() + 3) * 100)


def test_mutation_analysis_is_exact():
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    x = torch.ones(4)
    arguments = {"out": x, "count": x.int(), "x": x, "n": 4, "BLOCK": 32}
    module, names = wrap.generate_ttir(squash, arguments, {})
    operations = [op for ops in wrap.ttir_to_functions(module)["squash"].values() for op in ops]
    touched = {(op.name, names[op.args[0].idx]) for op in operations if op.args}
    loads = {("tt.load", "x"), ("tt.load", "count")}
    assert touched == {("tt.store", "out"), ("tt.store", "count"), *loads}


def test_triton_op():
    @torch.library.triton_op("cases::squash", mutates_args={})
    def operator(x: torch.Tensor) -> torch.Tensor:
        return call_squash(x, torch.library.wrap_triton(squash), BLOCK=32)

    x = random(100)
    for function in (operator, torch.compile(operator, fullgraph=True)):
        torch.testing.assert_close(function(x), (x.abs().tanh() + 3) * 100)


WORKERS = """
import torch
from torch._dynamo.utils import counters
from torch._inductor import async_compile, config
config.cpu_backend = "triton"
async_compile.AsyncCompile.wait_pool_ready()
x = torch.randn(50, 60, device="cuda" if torch.cuda.is_available() else "cpu")
torch.testing.assert_close(torch.compile(lambda x: x.softmax(0).cos())(x), x.softmax(0).cos())
print(counters["inductor"]["fxgraph_cache_hit"])
"""


def test_compile_workers_and_inductors_caches(tmp_path):
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_CACHE_DIR"} | variables
    for hits in (0, 1):
        printed = subprocess.check_output([sys.executable, "-c", WORKERS], env=environment)
        assert int(printed) == hits


RANK = """
import torch, triton, triton.language as tl
torch.distributed.init_process_group("gloo")

@triton.jit
def put(out, rank):
    tl.store(out + rank, 10 + rank)

out = torch.zeros(4)
put[(1,)](out, torch.distributed.get_rank())
torch.distributed.all_reduce(out)
assert out.tolist() == [10, 11, 12, 13]
# Or else gloo's threads may abort the process as it exits.
torch.distributed.destroy_process_group()
"""


def test_ranks_share_one_cache(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    address = ["--master-addr=127.0.0.1", f"--master-port={20000 + os.getpid() % 10000}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", *address]
    variables = {"DESPINA_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, tmp_path / "rank.py"], env=os.environ | variables, check=True)


def test_a_gluon_kernel_within_a_custom_operator():
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl

    @gluon.jit
    def reverse(out, x):
        at = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
        gl.store(out + at, gl.load(x + 127 - at))

    @torch.library.custom_op("cases::reverse", mutates_args=["out"])
    def launch(out: torch.Tensor, x: torch.Tensor) -> None:
        reverse[(1,)](out, x)

    def model(x):
        out = torch.empty_like(x)
        launch(out, x + 1)
        return out * 2

    x = random(128)
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(x), (x.flip(0) + 1) * 2)
