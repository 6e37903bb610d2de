"""Others' Gluon kernels for Blackwell that bring no test, or none of a size that a CPU can run.

run.py puts this file beside Triton's examples.
"""

import builtins
import importlib
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

pytestmark = pytest.mark.skipif(torch.cuda.get_device_capability()[0] != 10, reason="needs sm_100")


def library_file(name):
    """Without the rest of its package."""
    if not os.environ.get("DESPINA_CONFORMANCE_LIBRARIES"):
        pytest.skip("needs --libraries")
    rest = mock.MagicMock(triton=triton, tl=tl, gluon=gluon, gl=gl, VllmJitKernel=list)

    def importing(module, scope=None, local=None, names=(), level=0):
        is_of_library = level or module.partition(".")[0] in ("vllm", "sglang")
        return rest if is_of_library else builtins.__import__(module, scope, local, names)

    path = Path(os.environ["DESPINA_CONFORMANCE_LIBRARIES"], name)
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    vars(module).update(__builtins__={**vars(builtins), "__import__": importing})
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@pytest.mark.parametrize("formats", [("mxfp8", "mxfp8"), ("mxfp8", "mxfp4"), ("nvfp4", "nvfp4")])
@pytest.mark.parametrize("overlaps", [False, True])
def test_overlapping_accumulators(formats, overlaps):
    example = importlib.import_module("06-overlapping-accumulator")
    torch.manual_seed(0)
    *operands, expected = example.make_problem(512, 768, 512, *formats)
    result = example.mma_scaled_warp_specialized(*operands, use_overlap=overlaps)
    torch.testing.assert_close(result.float(), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("tokens", [6, 16, 80, 200])
def test_experts_with_gathered_rows(tokens):
    example = importlib.import_module("05-moe-bmm1-fused-gather")
    example.test_op(example.MLPConfig("small", 4, 2, 2, 512, 1024), tokens)


@pytest.mark.parametrize(("tile", "compensates"), [(64, False), (128, True)])
def test_sglangs_decoding(tile, compensates):
    module = library_file("sglang/kernels/ops/attention/dsv4/decode_attention_sm100_gluon.py")
    torch.manual_seed(0)
    page, length = 256, tile - 9
    narrow = torch.randn(page, 448).to(torch.float8_e4m3fn)
    rope, powers = torch.randn(page, 64).bfloat16(), torch.randint(125, 129, (page, 8))
    rows = torch.cat([narrow.view(torch.uint8), rope.view(torch.uint8)], 1)
    cache = torch.cat([rows.flatten(), powers.byte().flatten()]).cuda()
    scales = (2.0 ** (powers[:, :7] - 127)).repeat_interleave(64, 1)
    chosen, query = torch.randperm(page)[:tile], torch.randn(16, 512).bfloat16()
    keys = torch.cat([narrow.float() * scales, rope.float()], 1)[chosen[:length]]

    ids, lengths = chosen.int().cuda(), torch.tensor([length], dtype=torch.int32).cuda()
    parts, peaks, sums = (torch.zeros(size).cuda() for size in ((16, 512), 16, 16))
    module.partial_gluon[(1, 1, 1)](
        *(query.cuda(), cache, cache, ids, ids, lengths, lengths, parts, peaks, sums),
        *(16 * 512, 512, tile, tile, page, len(cache), page, len(cache), tile, tile, 1, 1, tile),
        *(16, 0.04, page, page, compensates, True, 576, 8, 64),
    )
    expected = torch.softmax(0.04 * query.float() @ keys.T, 1) @ keys
    tolerance = 1e-4 if compensates else 2e-2
    torch.testing.assert_close((parts / sums[:, None]).cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("window", "splits"), [(0, 1), (256, 2)])
def test_vllms_draft_attention(window, splits):
    module = library_file("vllm/models/inkling2/nvidia/ops/attention.py")
    torch.manual_seed(0)
    length, cache = 600, torch.randn(10, 64, 1, 256).bfloat16().cuda()
    query, pages = torch.randn(4, 8, 128).bfloat16().cuda(), torch.randperm(10).cuda()
    out = torch.zeros_like(query)
    module.current_platform.is_arch_support_pdl.return_value = True
    module.block_decode_attention(
        *(query, cache[..., :128], cache[..., 128:], out),
        block_table=pages.int()[None],
        cache_seqlens=torch.tensor([length], dtype=torch.int32).cuda(),
        cu_seqlens_q=torch.tensor([0, 4], dtype=torch.int32).cuda(),
        block=4,
        window=window,
        num_splits=splits,
    )
    keys, values = cache[pages].reshape(-1, 256)[:length][-window:].float().split(128, 1)
    expected = torch.softmax(query.float() @ keys.T * 128**-0.5, 2) @ values
    torch.testing.assert_close(out.float(), expected, atol=1e-2, rtol=0)
