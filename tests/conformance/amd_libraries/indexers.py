"""Kernels that score keys, and choose the best blocks of them."""

from functools import partial

import torch

from tests.conformance.amd_libraries.attention import BLOCK, SPARSE
from tests.conformance.amd_libraries.inputs import integers, normal, nvfp4
from tests.conformance.amd_libraries.sources import Problem, module

BLOCKS, CHOSEN = 10, 5


def index_keys(is_nvfp4):
    if not is_nvfp4:
        keys = normal(BLOCKS * BLOCK, 1, 128)
        return keys, keys.float().view(-1, 128)
    pairs, scales, keys = nvfp4(BLOCKS, BLOCK, 128)
    return module(f"{SPARSE}.common.nvfp4").Nvfp4Cache(pairs, scales), keys.view(-1, 128)


def best_blocks(q, keys, lengths):
    """The first and the last, and those with the highest scores."""
    rows = []
    for query, length in zip(q[:, 0].float(), lengths, strict=True):
        last = (length - 1) // BLOCK
        best = (keys @ query).view(-1, BLOCK).amax(1)[1:last].topk(CHOSEN - 2).indices + 1
        rows.append(sorted([0, *best.tolist(), last]))
    return torch.tensor([rows])


def choosing(is_prefill, is_nvfp4):
    cache, keys = index_keys(is_nvfp4)
    q, lengths = normal(4, 1, 128), list(range(1150, 1154))
    tokens, slots = integers(range(len(keys)))[None], integers([0])
    if is_prefill:
        result = module(f"{SPARSE}.prefill.index_topk_gfx950").fused_index_topk(
            *(q, cache, tokens, slots, integers([0, 4]), integers([lengths[0] - 1])),
            *(4, lengths[-1], CHOSEN, 1, 1, BLOCK),
        )
    else:
        result = module(f"{SPARSE}.decode.verify_topk_gfx950").fused_verify_topk_idx(
            *(q, cache, tokens, integers(lengths), lengths[-1], slots),
            *(4, BLOCK, CHOSEN, 1, 1, 0.1, 1.0),
        )
    return result, partial(best_blocks, q, keys, lengths)


def candidate_logits():
    pages, page, heads, length, fp8 = 4, 64, 32, 250, torch.float8_e4m3fnuz
    q, keys = normal(1, heads, 128, dtype=fp8), normal(pages * page, 128, dtype=fp8)
    weights, scales = torch.randn(1, heads), torch.rand(pages, page)
    shuffled = keys.view(torch.uint8).view(pages, page // 16, 16, 8, 16).transpose(2, 3)
    cache = torch.cat([shuffled.flatten(1), scales.view(torch.uint8)], 1).view(pages, page, 1, -1)
    blocks = integers([[*torch.randperm(32)[:23].tolist(), -1]])
    logits, places = torch.zeros(1, 192), integers(torch.zeros(1, 192))
    module("vllm.models.deepseek_v41.amd.ops.cand_logits").candidate_logits(
        *(q, cache, weights, integers([length]), 1, integers(range(pages))[None], blocks, 8),
        *(logits, places),
    )

    def expected():
        at = (blocks.long().T * 8 + torch.arange(8)).flatten()
        scores = weights @ (q[0].float() @ keys.float().T * scales.flatten()).relu()
        return scores[:, at].where((at >= 0) & (at < length), -torch.inf)

    return logits, expected


PROBLEMS = {
    "indexer/prefill": Problem(partial(choosing, True, False), 0),
    "indexer/prefill-nvfp4": Problem(partial(choosing, True, True), 0),
    "indexer/verify": Problem(partial(choosing, False, False), 0),
    "indexer/verify-nvfp4": Problem(partial(choosing, False, True), 0),
    "indexer/candidates": Problem(candidate_logits, 1e-6, "gfx942"),
}
