"""Attention, over pages and over chosen keys."""

from functools import partial

import torch

from tests.conformance.amd_libraries.inputs import FP8, integers, mxfp8, normal, nvfp4
from tests.conformance.amd_libraries.sources import Problem, module

INKLING = "vllm.models.inkling.amd.ops.gluon"
ATTENTION = "sglang.kernels.ops.attention"
SPARSE = f"{ATTENTION}.minimax_sparse"
BLOCK = 128


def attended(q, k, v, scale, bias=0.0, sink=None):
    """Of one query's heads, over [keys, heads of keys, size]."""
    k, v = (each.float().repeat_interleave(len(q) // each.shape[1], 1) for each in (k, v))
    scores = torch.einsum("hd,khd->hk", q.float(), k) * scale + bias
    if sink is not None:
        return torch.einsum(
            "hk,khd->hd", torch.cat([scores, sink[:, None]], 1).softmax(1)[:, :-1], v
        )
    return torch.einsum("hk,khd->hd", scores.softmax(1), v)


def paged(lengths, page, heads, size, dtype):
    """Keys, values, the table of pages, and each request's own keys and values."""
    each = -(-max(lengths) // page)
    table = integers(torch.randperm(each * len(lengths))).view(len(lengths), each)
    k, v = (normal(table.numel(), page, heads, size, dtype=dtype) for _ in range(2))
    own = [[x.float()[row.long()].flatten(0, 1) for x in (k, v)] for row in table]
    return k, v, table, own


def causally(q, counts, lengths, own, scale, window=None, relative=None):
    """Each request's last `count` positions are queries."""
    rows = []
    for count, length, (k, v) in zip(counts, lengths, own, strict=True):
        for end in range(length - count + 1, length + 1):
            start, bias = max(end - (window or end), 0), 0.0
            if relative is not None:
                far = torch.nn.functional.pad(relative[len(rows)].float(), (0, end))
                bias = far[:, : end - start].flip(1)
            rows.append(attended(q[len(rows)], k[start:end], v[start:end], scale, bias))
    return torch.stack(rows)


def relative_attention(counts, page=64, window=None, dtype=torch.bfloat16):
    lengths, size = [150, 77], 128
    k, v, table, own = paged(lengths, page, 1, size, dtype)
    q, relative = normal(sum(counts), 2, size, dtype=dtype), normal(sum(counts), 2, 32)
    given = {
        "q": q,
        "k_cache": k,
        "v_cache": v,
        "page_table": table,
        "cache_seqlens": integers(lengths),
        "cu_seqlens_q": integers([0, counts[0], sum(counts)]),
        "rel_logits": relative,
        "max_seqlen_k": max(lengths),
        "max_seqlen_q": max(counts),
        "window_left": window - 1 if window else -1,
    }
    if max(counts) == 1:
        result = module(f"{INKLING}.rel_mha_decode_gfx950").gluon_rel_mha_decode_gfx950(**given)
    else:
        extend = module(f"{INKLING}.rel_mha_extend_gfx950").gluon_rel_mha_extend_gfx950
        result = extend(cu_seqlens_kv=None, **given)
    return result, partial(causally, q, counts, lengths, own, size**-0.5, window, relative)


def muse(window=0):
    counts, lengths, size = [20, 9], [400, 40], 64
    k, v, table, own = paged(lengths, 16, 1, size, FP8)
    q, one = normal(sum(counts), 8, size, dtype=FP8), torch.ones(1)
    result = module(f"{ATTENTION}.muse_extend_gluon").muse_extend_attention(
        *(q, k, v, normal(*q.shape), integers([0, counts[0], sum(counts)]), integers(lengths)),
        *(table, one, one, one, size**-0.5, window),
    )
    return result, partial(causally, q, counts, lengths, own, size**-0.5, window)


def in_blocks(q, k, v, blocks, end):
    keys = [at for at in range(end) if at // BLOCK in blocks]
    return attended(q, k[keys], v[keys], q.shape[-1] ** -0.5)


def rescaled(result):
    """Attention that came back as 8-bit floats and their scales."""
    if not isinstance(result, tuple):
        return result
    elements, scales = result
    return elements.float().view(len(elements), -1, BLOCK) * scales[:, :, None]


def sparse_pairs(quantises=""):
    places, chosen = [300, 301, 511], [[0, 2, -1], [0, 1, 2], [1, 2, 3]]
    q, k, v = normal(3, 16, 128), normal(512, 1, 128), normal(512, 1, 128)
    result = module(f"{SPARSE}.prefill.gluon_prefill_pair_gfx950").pair_sparse_prefill(
        q,
        k.view(8, 64, 16, 8).transpose(1, 2).contiguous(),
        v.view(8, 8, 8, 128).transpose(2, 3).contiguous(),
        *(integers([chosen]), integers([0] * 3), integers(places), integers([0])),
        *(128**-0.5, 1.0, 1.0, quantises),
    )
    queries = zip(q, chosen, places, strict=True)
    return rescaled(result), lambda: torch.stack(
        [in_blocks(x, k, v, b, at + 1) for x, b, at in queries]
    )


def sparse_decoding(chosen, quantises=""):
    cache = module(f"{SPARSE}.common.nvfp4").Nvfp4Cache
    (*k, keys), (*v, values) = (nvfp4(4, 1, BLOCK, 128) for _ in range(2))
    q, length = normal(1, 16, 128), 450
    result = module(f"{SPARSE}.decode.nvfp4_decode_gfx950").flash_decode_nvfp4_gfx950(
        *(q, cache(*k), cache(*v), integers(range(512))[None], integers([length]), integers([0])),
        *(BLOCK, integers([[chosen]]), 128**-0.5, 1.0, quantises),
    )
    keys, values = (each.view(512, 1, 128) for each in (keys, values))
    return rescaled(result), lambda: in_blocks(q[0], keys, values, chosen, length)[None]


def latent_cache(format, pages=2, page=64):
    """A page has all its tokens' elements, and then all their scales."""
    if format == "nvfp4":
        elements, scales, numbers = nvfp4(pages, page, 512)
    elif format == "mxfp8":
        elements, scales, numbers = mxfp8(pages, page, 512)
    else:
        elements, scales, numbers = mxfp8(pages, page, 448, group=64)
        rotated = normal(pages, page, 64)
        elements = torch.cat([elements.view(torch.uint8), rotated.view(torch.uint8)], -1)
        scales = torch.nn.functional.pad(scales, (0, 1))
        numbers = torch.cat([numbers, rotated], -1)
    cache = torch.cat([elements.view(torch.uint8).flatten(1), scales.flatten(1)], 1)
    return cache.view(pages, page, 1, -1), numbers.view(-1, 1, 512).bfloat16()


def latent_attention(format, **choices):
    cache, keys = latent_cache(format)
    q, sink, length = normal(1, 16, 512), torch.randn(16), 100
    slots = integers(torch.randperm(128))[None]
    if format == "mixed":
        attend = module(f"{ATTENTION}.dsv4.swapab_gluon_hip").swapab_attention
    else:
        attend = module(f"{ATTENTION}.dsv4.compact_attention_hip").compact_attention_hip
    result = attend(q, cache, slots, integers([length]), sink, **choices)
    keys = keys[slots[0, :length].long()]
    return result, lambda: attended(q[0], keys, keys, 512**-0.5, sink=sink)[None]


# Probabilities and results are rounded to the 8 bits of bf16, or to the 4 of e4m3.
BF16, E4M3 = 2**-7, 2**-4
PROBLEMS = {
    "relative/decode": Problem(partial(relative_attention, [1, 1]), BF16),
    "relative/decode-window": Problem(partial(relative_attention, [1, 1], 128, 40), BF16),
    "relative/decode-fp8": Problem(partial(relative_attention, [1, 1], dtype=FP8), E4M3),
    "relative/extend": Problem(partial(relative_attention, [20, 7]), BF16),
    "relative/extend-window": Problem(partial(relative_attention, [70, 7], 64, 40), BF16),
    "relative/extend-fp8": Problem(partial(relative_attention, [20, 7], dtype=FP8), E4M3),
    "muse/whole": Problem(muse, E4M3),
    "muse/window": Problem(partial(muse, 150), E4M3),
    "sparse/pairs": Problem(sparse_pairs, BF16),
    "sparse/pairs-fp8": Problem(partial(sparse_pairs, "fp8"), E4M3),
    "sparse/decode": Problem(partial(sparse_decoding, [0, 2, 3]), BF16),
    "sparse/decode-fp8": Problem(partial(sparse_decoding, [3], "fp8_per_token"), E4M3),
    "sparse/decode-merged": Problem(partial(sparse_decoding, [0, 3], "fp8"), E4M3),
    "latent/mxfp8": Problem(partial(latent_attention, "mxfp8", splits=1), BF16),
    "latent/nvfp4": Problem(partial(latent_attention, "nvfp4", splits=2), BF16),
    "latent/mixed": Problem(partial(latent_attention, "mixed"), BF16),
}
