"""Evaluates one expression of the language over whole arrays, each loaded as a tile."""

import functools
import itertools
import linecache

import ml_dtypes
import numpy as np

import despina
import despina.language as tl
from despina.language.extra import libdevice

BF16 = ml_dtypes.bfloat16
E4M3 = ml_dtypes.float8_e4m3fn
E5M2 = ml_dtypes.float8_e5m2

_cells = itertools.count()


def name_of(value):
    """A test's id for a type or a shape."""
    if isinstance(value, type):
        return np.dtype(value).name
    return "x".join(map(str, value)) if isinstance(value, tuple) else None


@despina.jit
def compose(left_factor, left_term, right_factor, right_term):
    return left_factor * right_factor, left_term * right_factor + right_term


@functools.cache
def kernel_of(source):
    file = f"<expression {next(_cells)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"tl": tl, "libdevice": libdevice, "compose": compose, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return despina.jit(names["kernel"])


def pointers(name, array):
    """They follow the array's own strides, so a transposed one gives another layout."""
    terms = [name]
    for axis, (size, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        index = ", ".join(":" if each == axis else "None" for each in range(array.ndim))
        terms.append(f"tl.arange(0, {size})[{index}] * {stride // array.itemsize}")
    return " + ".join(terms)


def evaluate(expressions, like, warps=4, **tiles):
    """Each expression's value, in an array of the shape and type of its counterpart in `like`."""
    outputs = {f"out{n}": np.ones(np.shape(each), each.dtype) for n, each in enumerate(like)}
    lines = [f"def kernel({', '.join([*outputs, *(f'{name}_at' for name in tiles)])}):"]
    lines += [f"{name} = tl.load({pointers(f'{name}_at', tile)})" for name, tile in tiles.items()]
    for (name, out), expression in zip(outputs.items(), expressions, strict=True):
        lines.append(f"tl.store({pointers(name, out)}, {expression})")
    kernel_of("\n    ".join(lines) + "\n")[(1,)](
        *outputs.values(), *tiles.values(), num_warps=warps
    )
    return list(outputs.values())


def comparable(array):
    return array if array.dtype.kind in "iub" else array.astype(np.float64)


def check(expected, warps=4, **tiles):
    """`expected` maps expressions to their exact values. One kernel computes them all."""
    wanted = [np.asarray(value) for value in expected.values()]
    results = evaluate(expected, wanted, warps, **tiles)
    for expression, actual, value in zip(expected, results, wanted, strict=True):
        np.testing.assert_array_equal(comparable(actual), comparable(value), err_msg=expression)


def whole_numbers(shape, dtype, seed=0, bound=4):
    """Small enough that sums and products of them are exact."""
    return np.random.default_rng(seed).integers(-bound, bound + 1, shape).astype(dtype)
