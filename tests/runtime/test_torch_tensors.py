"""PyTorch's tensors as arguments. The tests that need a GPU check streams and graphs."""

import pytest
from runtime_support import fresh_add, fresh_put, python

import despina
import despina.language as tl
from despina.errors import KernelFault

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PLACES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_tensors(place, dtype):
    x = torch.arange(101, device=place).to(dtype)
    out = torch.nn.Parameter(torch.zeros_like(x), requires_grad=False)
    fresh_add()[(2,)](out, x[1:], x, 100)
    assert torch.equal(out[:100], x[1:] + x[:100])
    fresh_add()[(1,)](out, x.new_empty(0), x, 0)


@pytest.mark.parametrize("place", PLACES)
def test_checked_mode(place, monkeypatch):
    monkeypatch.setenv("DESPINA_CHECK", "1")
    x = torch.ones(10, device=place)
    fresh_add()[(1,)](x[2:4], x[2:], torch.ones_like(x), 8)
    assert x.tolist() == [1, 1] + [2] * 8
    with pytest.raises(KernelFault, match="out of bounds"):
        fresh_add()[(1,)](x, x, x, 11)


@pytest.mark.parametrize("place", PLACES)
def test_tuning_in_place(place):
    @despina.autotune([despina.Config({}, num_warps=n) for n in (1, 2)], [], warmup=1, rep=1)
    @despina.jit
    def double(x):
        tl.store(x, 2 * tl.load(x))

    x = torch.ones(1, device=place)
    double[(1,)](x)
    assert x.item() == 2


@pytest.mark.parametrize("place", PLACES)
def test_plain_tensors_and_subclasses_are_read_alike(place):
    class Subclass(torch.Tensor):
        pass

    put = fresh_put()
    names = "bool uint8 int8 int16 uint16 int32 int64 half bfloat16 float double float8_e5m2"
    for dtype in (getattr(torch, name) for name in names.split()):
        x = torch.zeros(3, device=place).to(dtype)
        plain, derived = put[(1,)](x[1:], 1.0), put[(1,)](x[2:].as_subclass(Subclass), 1.0)
        assert plain.src.signature == derived.src.signature
        assert x.tolist() == [0, 1, 1]


def test_a_store_does_not_reach_the_tensor_that_a_lazy_clone_shares():
    original = torch.zeros(1)
    clone = torch._lazy_clone(original)
    fresh_put()[(1,)](clone, 2.0)
    assert (original.item(), clone.item()) == (0, 2)


def test_a_tensor_with_no_memory_only_compiles():
    meta = torch.empty(4, device="meta")
    assert fresh_put().warmup(meta, 2.0, grid=(1,)).src.signature["out"] == "*fp32"
    with pytest.raises(ValueError, match="no memory"):
        fresh_put()[(1,)](meta, 2.0)


def test_either_may_be_imported_first():
    python(
        "-c", "import despina, torch, runtime_support as s; s.fresh_put()[(1,)](torch.ones(1), 2)"
    )


@needs_gpu
def test_mixed_devices():
    x = torch.ones(4, device="cuda")
    with pytest.raises(ValueError, match="`y` is on the host"):
        fresh_add()[(1,)](x, x, torch.ones(4), 4)
    fresh_add()[(1,)](x, x, torch.ones(4).pin_memory(), 4)
    assert x.tolist() == [2] * 4


@needs_gpu
def test_the_current_stream_is_used():
    add, x = fresh_add(), torch.zeros(64, device="cuda")
    add[(1,)](x, x, x, 64)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        add[(1,)](x, x, x, 64)
        assert x.tolist() == [2] * 64


@needs_gpu
def test_a_graph_captures_even_a_first_launch():
    add, x = fresh_add(), torch.ones(64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add[(1,)](x, x, x, 64)
    graph.replay()
    graph.replay()
    assert x.tolist() == [4] * 64
    assert despina.testing.do_bench_cudagraph(lambda: add[(1,)](x, x, x, 64), rep=1) > 0


@needs_gpu
def test_dlpack_and_cupy_on_the_gpu():
    class Exported:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = torch.zeros(1, device="cuda")
    fresh_put()[(1,)](Exported(x), 2.0)
    assert x.item() == 2
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.zeros(2, "f4")
        fresh_put()[(1,)](y[1:], 2.0)
        assert y.tolist() == [0, 2]


def test_types_of_under_a_byte_are_not_taken_for_bytes():
    @despina.jit
    def widen(out, x):
        tl.store(out, tl.load(x))

    out, byte = torch.zeros(1, dtype=torch.int32), torch.tensor([200], dtype=torch.uint8)
    for dtype, expected in [(torch.uint1, 1), (torch.uint8, 200), (torch.uint1, 1)]:
        widen[(1,)](out, byte.view(dtype))
        assert out.item() == expected
    with pytest.raises(TypeError, match="uint4"):
        widen[(1,)](out, byte.view(torch.uint4))


def test_mxfp4_is_packed_only_along_an_axis_that_it_has():
    from despina.tools.mxfp import MXFP4Tensor

    values = MXFP4Tensor(torch.tensor([[0.5, -6.0]]))
    assert values.to_packed_tensor(1).tolist() == [[0xF1]]
    with pytest.raises(AssertionError, match="no axis 2"):
        values.to_packed_tensor(2)
