import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.cases.rows import softmax_of
from benchmarks.problem import Case, Config, Problem, cdiv, given, integers, normal, output, uniform

# Probabilities are rounded to f16 before they are multiplied, and that error is not averaged away.
F16_PROBABILITIES = 1e-2


def scores_of(a: SimpleNamespace, window: float) -> np.ndarray:
    """A query sees the keys that are less than `window` behind it, or all if that is infinite."""
    scores = a.Q @ a.K.swapaxes(1, 2) * a.scale
    if math.isinf(window):
        return scores
    distance = np.arange(a.length)[:, None] - np.arange(a.length)
    return np.where((distance >= 0) & (distance < window), scores, -np.inf)


def inputs(heads: int, length: int, dim: int, type: str = "fp16") -> dict[str, Any]:
    tensors = dict.fromkeys("QKV", normal((heads, length, dim), type))
    return {**tensors, "length": length, "scale": dim**-0.5, "DIM": dim}


def cudnn(a: SimpleNamespace) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(a.Q[None], a.K[None], a.V[None], is_causal=a.CAUSAL)[0]


def forward(heads: int, length: int, dim: int, causal: bool) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        scores = scores_of(a, length if causal else math.inf)
        return [softmax_of(scores) @ a.V, np.log2(np.exp(scores).sum(axis=-1))]

    results = {"Out": output((heads, length, dim), "fp16"), "Lse": output((heads, length), "fp32")}
    return Problem(
        inputs(heads, length, dim) | results | {"CAUSAL": causal},
        lambda config: (length // config["BLOCK_M"], heads),
        reference,
        library=cudnn,
        flops=(2 if causal else 4) * heads * length * length * dim,
        tolerance=F16_PROBABILITIES,
    )


def sliding_window(heads: int, length: int, dim: int, window: int) -> Problem:
    extras = {"Out": output((heads, length, dim), "fp16"), "window": window}
    return Problem(
        inputs(heads, length, dim) | extras,
        lambda config: (cdiv(length, config["BLOCK_M"]), heads),
        lambda a: [softmax_of(scores_of(a, window)) @ a.V],
        flops=4 * heads * dim * (length * window - window * window // 2),
        tolerance=F16_PROBABILITIES,
    )


def backward_inputs(heads: int, length: int, dim: int, causal: bool) -> dict[str, Any]:
    """The forward pass's statistics are drawn near the values that it would give."""
    return inputs(heads, length, dim) | {
        "DOut": normal((heads, length, dim), "fp16"),
        "Lse": uniform((heads, length), "fp32", math.log2(length), math.log2(length) + 1),
        "Delta": normal((heads, length), "fp32"),
        "CAUSAL": causal,
    }


def backward_terms(a: SimpleNamespace) -> tuple[np.ndarray, np.ndarray]:
    scores = scores_of(a, a.length if a.CAUSAL else math.inf)
    p = np.exp(scores - a.Lse[..., None] * math.log(2))
    return p, p * (a.DOut @ a.V.swapaxes(1, 2) - a.Delta[..., None]) * a.scale


def backward_keys(heads: int, length: int, dim: int, causal: bool) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        p, ds = backward_terms(a)
        return [ds.swapaxes(1, 2) @ a.Q, p.swapaxes(1, 2) @ a.DOut]

    results = dict.fromkeys(["DK", "DV"], output((heads, length, dim), "fp16"))
    return Problem(
        backward_inputs(heads, length, dim, causal) | results,
        lambda config: (length // config["BLOCK_N"], heads),
        reference,
        flops=(4 if causal else 8) * heads * length * length * dim,
        tolerance=F16_PROBABILITIES,
    )


def backward_queries(heads: int, length: int, dim: int, causal: bool) -> Problem:
    return Problem(
        backward_inputs(heads, length, dim, causal) | {"DQ": output((heads, length, dim), "fp16")},
        lambda config: (length // config["BLOCK_M"], heads),
        lambda a: [backward_terms(a)[1] @ a.K],
        flops=(3 if causal else 6) * heads * length * length * dim,
        tolerance=F16_PROBABILITIES,
    )


def on_unpaged_keys() -> Callable[[SimpleNamespace], Any]:
    """PyTorch's attention, on keys and values that are gathered at the first call only."""
    from_pages = functools.cache(
        lambda cache, pages: cache[pages.long()].flatten(1, 2).transpose(1, 2).contiguous()
    )

    def attend(a: SimpleNamespace) -> Any:
        from torch.nn.functional import scaled_dot_product_attention

        return scaled_dot_product_attention(
            a.Q, from_pages(a.KCache, a.Pages), from_pages(a.VCache, a.Pages)
        )

    return attend


def paged_decode(sequences: int, kv_heads: int, longest: int, is_ragged: bool = True) -> Problem:
    page, group, dim = 16, 16, 128
    pages = np.random.default_rng(0).permutation(sequences * longest // page).reshape(sequences, -1)

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        out = np.empty_like(a.Q)
        for sequence, length in enumerate(a.Lengths):
            k, v = (
                cache[pages[sequence]].reshape(longest, kv_heads, dim)[:length].swapaxes(0, 1)
                for cache in (a.KCache, a.VCache)
            )
            out[sequence] = softmax_of(a.Q[sequence] @ k.swapaxes(1, 2) * a.scale) @ v
        return [out]

    arguments = {
        "Q": normal((sequences, kv_heads, group, dim), "bf16"),
        "KCache": normal((pages.size, page, kv_heads, dim), "bf16"),
        "VCache": normal((pages.size, page, kv_heads, dim), "bf16"),
        "Pages": given(pages, "i32"),
        "Lengths": integers((sequences,), "i32", longest - longest // 8, longest),
        "Out": output((sequences, kv_heads, group, dim), "bf16"),
        "pages_per_sequence": pages.shape[1],
        "scale": dim**-0.5,
        "KV_HEADS": kv_heads,
        "GROUP": group,
        "DIM": dim,
        "PAGE": page,
    }
    if not is_ragged:
        arguments["Lengths"] = given(np.full(sequences, longest), "i32")
    library = None if is_ragged else on_unpaged_keys()
    return Problem(arguments, lambda _: (sequences, kv_heads), reference, library)


def chunked_linear(heads: int, length: int, dim: int) -> Problem:
    return Problem(
        inputs(heads, length, dim, "bf16") | {"Out": output((heads, length, dim), "bf16")},
        lambda config: (dim // config["BLOCK_V"], heads),
        lambda a: [np.tril(scores_of(a, math.inf)) @ a.V],
    )


def blocks(*rows: tuple[int, int, int, int]) -> list[Config]:
    names = ("BLOCK_M", "BLOCK_N", "num_warps", "num_stages")
    return [dict(zip(names, row, strict=True)) for row in rows]


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    kernel = f"attention.{problem.__name__}"
    return Case(f"attention_{name}", kernel, "attention", problem, full, small, configs)


def dense(name: str, problem: Any, dim: int, causal: bool, configs: list[Config]) -> Case:
    return case(name, problem, (128, 4096, dim, causal), (1, 256, dim, causal), configs)


NARROW = blocks((128, 64, 4, 3), (128, 64, 8, 3), (128, 128, 8, 3), (64, 64, 4, 3))
WIDE = blocks((128, 64, 8, 3), (128, 128, 8, 3), (128, 128, 8, 2), (64, 64, 4, 3))
KEYS = blocks((32, 128, 4, 3), (64, 128, 8, 3), (64, 64, 4, 2))
QUERIES = blocks((128, 32, 4, 3), (128, 64, 8, 3), (64, 64, 4, 2))
CHUNKS: list[Config] = [{"CHUNK": 64, "BLOCK_V": 64, "num_stages": stages} for stages in (2, 3)]

CASES = [
    dense("d64", forward, 64, False, NARROW),
    dense("d64_causal", forward, 64, True, NARROW),
    dense("d128", forward, 128, False, WIDE),
    dense("d128_causal", forward, 128, True, WIDE),
    dense("backward_keys_d64", backward_keys, 64, False, KEYS),
    dense("backward_queries_d64", backward_queries, 64, False, QUERIES),
    dense("backward_keys_d128_causal", backward_keys, 128, True, KEYS[1:]),
    dense("backward_queries_d128_causal", backward_queries, 128, True, QUERIES[1:]),
    case("window", sliding_window, (64, 8000, 128, 1024), (1, 336, 128, 144), WIDE),
    case("paged", paged_decode, (64, 8, 2048), (2, 2, 256), [{"BLOCK_N": 64}, {"BLOCK_N": 128}]),
    case("linear", chunked_linear, (128, 4096, 128), (1, 208, 128), CHUNKS),
]
