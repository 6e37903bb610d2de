"""Graphs for torch.compile. Each takes two float tensors and indices below 24, all 24 x 40."""

import torch
import torch.nn.functional as F

UNARY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor frac
    isinf isnan lgamma log log10 log1p log2 neg reciprocal round rsqrt sigmoid sign signbit sin sinh
    sqrt tan tanh trunc
"""
BINARY = "atan2 copysign fmod hypot logaddexp maximum minimum nextafter pow remainder xlogy"
ACTIVATIONS = "elu gelu hardswish leaky_relu logsigmoid mish silu softplus"
SPECIAL = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 erfcx modified_bessel_i0 modified_bessel_i1"
REDUCTIONS = "amax amin argmax argmin logsumexp mean prod std sum var"
SCANS = "cummax cummin cumprod cumsum logcumsumexp"


def each(module, names, apply):
    functions = {name: getattr(module, name) for name in names.split()}
    return {name: lambda x, y, i, f=f: apply(f, x, y) for name, f in functions.items()}


GRAPHS = {
    **each(torch, UNARY, lambda f, x, y: f(x * 1.5)),
    **each(torch, BINARY, lambda f, x, y: f(x, y)),
    **each(F, ACTIVATIONS, lambda f, x, y: f(x + y)),
    **each(torch.special, SPECIAL, lambda f, x, y: f(x.abs() + 0.5)),
    **each(torch, REDUCTIONS, lambda f, x, y: (f(x, 0), f(y, 1))),
    **each(torch, SCANS, lambda f, x, y: f(x, 1)),
    "softmax": lambda x, y, i: (x.softmax(1), y.log_softmax(0)),
    "layer_norm": lambda x, y, i: F.layer_norm(x, (40,), y[0], y[1]),
    "group_norm": lambda x, y, i: F.group_norm(x.view(2, 12, 40), 3),
    "batch_norm": lambda x, y, i: F.batch_norm(x, None, None, training=True),
    "cross_entropy": lambda x, y, i: F.cross_entropy(x, i[:, 0]),
    "long_sum": lambda x, y, i: (x.view(-1, 1) * y.view(1, -1)).abs().sum(),
    "long_variance": lambda x, y, i: torch.var_mean(
        (x.view(-1, 1) + y[:3].view(-1)).view(3, -1), 1
    ),
    "long_softmax": lambda x, y, i: (x.view(-1, 1) + y[:3].view(-1)).view(3, -1).softmax(1),
    "any_all": lambda x, y, i: ((x > 2).any(1), (y > -2).all(0)),
    "max_with_index": lambda x, y, i: x.max(1),
    "sort": lambda x, y, i: x.sort(dim=1, descending=True, stable=True),
    "transpose": lambda x, y, i: x.t().contiguous() + y.view(40, 24),
    "cat": lambda x, y, i: torch.cat([x.relu(), y[:, :7] * 2], 1) + 1,
    "pad": lambda x, y, i: (F.pad(x, (1, 2, 3, 0), value=5), F.pad(y, (3, 3), "reflect")),
    "flip_roll": lambda x, y, i: x.flip(0) + y.roll(3, 1),
    "triangle": lambda x, y, i: x.tril() + y.triu(2),
    "gather": lambda x, y, i: x.gather(0, i) * y,
    "embedding": lambda x, y, i: F.embedding(i, x).sum(1),
    "scatter_add": lambda x, y, i: x.scatter_add(0, i, y),
    "scatter_max": lambda x, y, i: x.scatter_reduce(0, i, y, "amax"),
    "index_put": lambda x, y, i: x.index_put((i[:, 0],), y, accumulate=True),
    "bucketize": lambda x, y, i: torch.bucketize(x, torch.linspace(-2, 2, 9, device=x.device)),
    "one_hot": lambda x, y, i: F.one_hot(i, 24).sum(0),
    "max_pool": lambda x, y, i: F.max_pool2d(x[None], 3, 2, 1, return_indices=True),
    "average_pool": lambda x, y, i: F.adaptive_avg_pool2d(x[None], (11, 17)),
    "bilinear": lambda x, y, i: F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    "integers": lambda x, y, i: ((i - 11) // 3, (i - 11) % 5, i << 2 ^ i >> 1, i.int() ** 2),
    "narrow_integers": lambda x, y, i: (i.to(torch.int8) * 9, i.to(torch.uint8) - 3),
    "booleans": lambda x, y, i: torch.where((x > 0) ^ ~(y < x), x, y) * (i == 3),
    "halves": lambda x, y, i: (x.half() * y.half(), x.sum(1).bfloat16()),
    "doubles": lambda x, y, i: (x.double().exp() / y.double().tanh()).sum(1),
    "clamp": lambda x, y, i: x.clamp(-0.5, 1).clamp(max=y.abs()).lerp(y, 0.3),
    "bit_casts": lambda x, y, i: x.view(torch.int32) & 0xFFFF,
    "frexp": lambda x, y, i: torch.frexp(x),
}
