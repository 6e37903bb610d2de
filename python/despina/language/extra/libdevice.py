"""The platform's math library, under the names of NVIDIA's libdevice.

Operands must have exactly the types of an overload. The functions are made on first use, from a
table that follows libdevice's own rules of naming.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from despina.language import dtypes
from despina.language.core import operation, program, tensor, to_tensor
from despina.language.elementwise import is_nan
from despina.language.foreign import call_overload

_TYPES = {
    "f": dtypes.float32,
    "d": dtypes.float64,
    "i": dtypes.int32,
    "u": dtypes.uint32,
    "l": dtypes.int64,
    "U": dtypes.uint64,
    "b": dtypes.int1,
}

# In a signature, letters are keys of _TYPES, and x is f or d. The result follows the colon.

# As in C: `name` for fp64 and `namef` for fp32.
_C_FUNCTIONS = {
    "x:x": """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1
        erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2
        logb nearbyint normcdf normcdfinv rcbrt rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma
        trunc y0 y1""",
    "xx:x": "atan2 copysign fdim fmod hypot nextafter pow remainder rhypot",
    "xxx:x": "fma norm3d rnorm3d",
    "xxxx:x": "norm4d rnorm4d",
    "xi:x": "ldexp scalbn",
    "ix:x": "jn yn",
    "x:i": "ilogb",
    "x:l": "llrint llround",
}

# With a rounding mode: `fadd_rn` and `dadd_rn`.
_ROUNDINGS = ("rn", "rz", "rd", "ru")
_ROUNDED_FUNCTIONS = {"xx:x": "add sub mul div", "x:x": "rcp sqrt"}

# Conversions with a rounding mode, such as `float2int_rn`. Unsigned results have signed types.
_C_TYPES = {"float": "f", "double": "d", "int": "i", "uint": "u", "ll": "l", "ull": "U"}
_ROUNDED_CONVERSIONS = """double2float double2int double2uint double2ll double2ull float2int
    float2uint float2ll float2ull int2float uint2float ll2float ull2float ll2double ull2double"""

# Functions with one overload, whose symbol is their name.
_SINGLE_FUNCTIONS = {
    "f:f": """saturatef fast_sinf fast_cosf fast_tanf fast_logf fast_log2f fast_log10f fast_expf
        fast_exp10f""",
    "ff:f": "fast_powf",
    "d:d": "rcp64h",
    "iii:i": "byte_perm",
    "ii:d": "hiloint2double",
    "d:i": "double2loint double2hiint",
    "i:d": "int2double_rn",
    "u:d": "uint2double_rn",
    "i:f": "int_as_float",
    "u:f": "uint_as_float",
    "f:i": "float_as_int float_as_uint",
    "l:d": "longlong_as_double",
    "d:l": "double_as_longlong",
    "f:b": "finitef",
    "d:b": "isfinited",
}

_OTHER_FUNCTIONS = {
    "abs": {"i:i": "abs", "l:l": "llabs", "f:f": "fabsf", "d:d": "fabs"},
    "pow": {"fi:f": "powif", "di:d": "powi"},
    "clz": {"i:i": "clz", "l:i": "clzll"},
    "popc": {"i:i": "popc", "l:i": "popcll"},
    "ffs": {"i:i": "ffs", "l:i": "ffsll"},
    "brev": {"i:i": "brev", "l:l": "brevll"},
    "mulhi": {"ii:i": "mulhi", "uu:u": "umulhi", "ll:l": "mul64hi", "UU:U": "umul64hi"},
    "mul24": {"ii:i": "mul24", "uu:u": "umul24"},
    "sad": {"iiu:i": "sad", "uuu:u": "usad"},
    "hadd": {"ii:i": "hadd", "uu:u": "uhadd"},
    "rhadd": {"ii:i": "rhadd", "uu:u": "urhadd"},
    "isnan": {"f:b": "isnanf", "d:b": "isnand"},
    "isinf": {"f:b": "isinff", "d:b": "isinfd"},
    "signbit": {"f:i": "signbitf", "d:i": "signbitd"},
    "rsqrt_rn": {"f:f": "frsqrt_rn"},
    "fast_dividef": {"ff:f": "fast_fdividef"},
    "fast_tanhf": {"f:f": "tanhf"},
}


def _names(table: dict[str, str]) -> Iterator[tuple[str, str]]:
    return ((name, signature) for signature, names in table.items() for name in names.split())


def _rows() -> Iterator[tuple[str, str, str]]:
    """The name, signature and symbol of every overload."""
    for width, suffix in (("f", "f"), ("d", "")):
        for name, signature in _names(_C_FUNCTIONS):
            yield name, signature.replace("x", width), name + suffix
        for mode in _ROUNDINGS:
            yield f"fma_{mode}", "xxx:x".replace("x", width), f"fma{suffix}_{mode}"
            for name, signature in _names(_ROUNDED_FUNCTIONS):
                yield f"{name}_{mode}", signature.replace("x", width), f"{width}{name}_{mode}"
    for name in _ROUNDED_CONVERSIONS.split():
        source, target = name.split("2")
        signature = f"{_C_TYPES[source]}:{_C_TYPES[target.removeprefix('u')]}"
        yield from ((f"{name}_{mode}", signature, f"{name}_{mode}") for mode in _ROUNDINGS)
    yield from ((name, signature, name) for name, signature in _names(_SINGLE_FUNCTIONS))
    for name, overloads in _OTHER_FUNCTIONS.items():
        yield from ((name, signature, symbol) for signature, symbol in overloads.items())


@functools.cache
def _overloads() -> dict[str, dict[tuple[Any, ...], tuple[str, Any]]]:
    table: dict[str, dict[tuple[Any, ...], tuple[str, Any]]] = {}
    for name, signature, symbol in _rows():
        operands, result = signature.split(":")
        types = tuple(_TYPES[letter] for letter in operands)
        table.setdefault(name, {})[types] = (f"__nv_{symbol}", _TYPES[result])
    return table


def _magnitude(x: tensor) -> tensor:
    return program().unary("abs", x)


# These need no library. All are exact but f32 tanh, which is too common to wait for one to load;
# ours keeps the error bound of NVIDIA's.
_BUILT_IN: dict[str, Callable[..., tensor]] = {
    "abs": _magnitude,
    "floor": lambda x: program().math("floor", x),
    "ceil": lambda x: program().math("ceil", x),
    "trunc": lambda x: program().math("trunc", x),
    "rint": lambda x: program().math("rint", x),
    "nearbyint": lambda x: program().math("rint", x),
    "sqrt_rn": lambda x: program().math("sqrt_rn", x),
    "tanh": lambda x: program().math("tanh", x),
    "fast_tanhf": lambda x: program().math("tanh", x),
    "div_rn": lambda x, y: program().binary("div_rn", x, y),
    "fma": lambda x, y, z: program().fma(x, y, z),
    "fma_rn": lambda x, y, z: program().fma(x, y, z),
    "isnan": is_nan,
    "isinf": lambda x: _magnitude(x) == float("inf"),
    "finitef": lambda x: _magnitude(x) < float("inf"),
    "isfinited": lambda x: _magnitude(x) < float("inf"),
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted(_overloads())
    if name.startswith("_") or name not in _overloads():
        raise AttributeError(f"libdevice has no function called '{name}'")
    overloads = _overloads()[name]

    def implementation(*args: Any) -> tensor:
        operands = tuple(map(to_tensor, args))
        if name in _BUILT_IN and tuple(operand.dtype for operand in operands) in overloads:
            return _BUILT_IN[name](*operands)
        return call_overload(f"libdevice.{name}", operands, overloads)

    implementation.__name__ = implementation.__qualname__ = name
    return globals().setdefault(name, operation(implementation))


def __dir__() -> list[str]:
    return sorted(_overloads())
