"""Ways to compile and run the small kernels of these tests."""

import linecache
import textwrap
from types import SimpleNamespace

import numpy as np

import despina
import despina.language as tl
from despina.frontend import build_ir


def translate(kernel, debug=False, **arguments):
    """Verified Tile IR. A string is a parameter's type, and anything else a constant."""
    signature = {name: v if isinstance(v, str) else "constexpr" for name, v in arguments.items()}
    constants = {
        (kernel.arg_names.index(name),): value
        for name, value in arguments.items()
        if not isinstance(value, str)
    }
    options = SimpleNamespace(debug=debug, num_warps=4, arch="sm90")
    function = build_ir(kernel, signature, constants, {}, options)
    function.verify()
    return function


def kernel_from(body, parameters="", **names):
    """A kernel with this body, defined the way a notebook's cell is."""
    text = f"def kernel({parameters}):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    file = f"<cell {len(linecache.cache)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"tl": tl, "despina": despina, "__name__": __name__, **names}
    exec(compile(text, file, "exec"), namespace)  # noqa: S102
    return despina.jit(namespace["kernel"])


def result_of(kernel, *arguments, count=1, dtype=np.int32, grid=(1,), **keywords):
    """What the kernel stores through its first argument."""
    out = np.zeros(count, dtype)
    kernel[grid](out, *arguments, **keywords)
    return out


def compute(expression, shape, dtype, **tiles):
    """The value of an expression over whole arrays, each of which is loaded as one tile."""
    lines = [
        f"{name} = tl.load({name}_at + tl.arange(0, {tile.size})).reshape({tile.shape})"
        for name, tile in tiles.items()
    ]
    lines += [f"value = {expression}", f"tl.static_assert(value.shape == {tuple(shape)})"]
    lines += ["tl.static_assert(value.dtype == out.dtype.element_ty, f'{value.dtype}')"]
    lines += ["tl.store(out + tl.arange(0, value.numel), value.ravel())"]
    kernel = kernel_from("\n".join(lines), ", ".join(["out", *(f"{name}_at" for name in tiles)]))
    arrays = [np.ascontiguousarray(tile) for tile in tiles.values()]
    return result_of(kernel, *arrays, count=int(np.prod(shape)), dtype=dtype).reshape(shape)
