"""`triton.tools.compile`: one specialisation of a kernel as a C function, for `tools.link`.

`despina export` does the work of both, and needs no vendor's header.
"""

from __future__ import annotations

import argparse
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from despina.compat import command_line
from despina.compat.aot_link import VENDORS, Vendor
from despina.compat.backends import ty_to_cpp
from despina.compiler import CompiledKernel, compile
from despina.errors import ToolError

_DEFAULT_SHARED_LIMIT = 48 * 1024


@dataclass
class CompileArgs:
    path: str = ""
    kernel_name: str = ""
    signature: str = ""
    grid: str = ""
    target: str | None = None
    num_warps: int = 1
    num_stages: int = 3
    out_name: str | None = None
    out_path: Path | None = None


def _image(kernel: CompiledKernel) -> bytes:
    """With nothing here to assemble it, the PTX, which the driver takes as well."""
    try:
        return kernel.kernel
    except ToolError:
        if kernel.target.backend != "cuda" or kernel.asm.gpu_code().has_ptxas():
            raise
        return str(kernel.asm["ptx"]).encode() + b"\0"


def _declared(parameters: dict[str, str], vendor: Vendor) -> str:
    types = (vendor.pointer if kind[0] == "*" else ty_to_cpp(kind) for kind in parameters.values())
    return ", ".join(f"{kind} {name}" for kind, name in zip(types, parameters, strict=True))


def _passed(name: str, kind: str) -> str:
    """The address of an argument in the kernel's own type. The prototype takes doubles."""
    if kind in ("fp32", "fp64"):
        return f"&({'float' if kind == 'fp32' else 'double'}){{{name}}}"
    if kind[0] not in "*iu":
        raise NotImplementedError(f"a C function cannot take `{name}` as {kind}")
    return f"&{name}"


def _source(kernel: CompiledKernel, name: str, prototype: str, call: list[str], grid: Any) -> str:
    vendor, metadata = VENDORS[kernel.target.backend], kernel.metadata
    image, api, shared = _image(kernel), vendor.prefix, metadata.shared
    rows = (",".join(map(str, image[at : at + 32])) for at in range(0, len(image), 32))
    initialiser = ",\n".join(rows)
    threads = metadata.num_warps * metadata.warp_size
    reserve = ""
    if vendor.prefix != "cu":
        shared = 0  # AMD's binaries declare their own.
    elif shared > _DEFAULT_SHARED_LIMIT:
        attribute = "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        reserve = f"  if (!result) result = cuFuncSetAttribute(function, {attribute}, {shared});\n"
    return f"""\
{vendor.includes}
static _Alignas(16) const unsigned char {name}_image[] = {{
{initialiser}}};
static {vendor.module} {name}_module;
static {vendor.function} {name}_function;

static {vendor.result} {name}_load(void) {{
  {vendor.function} function = 0;
  {vendor.result} result = {api}ModuleLoadData(&{name}_module, {name}_image);
  if (!result) result = {api}ModuleGetFunction(&function, {name}_module, "{metadata.name}");
{reserve}  if (!result) {name}_function = function;
  return result;
}}

/* If this fails, a launch tries again and returns the reason. */
void load_{name}(void) {{
  if (!{name}_function) (void){name}_load();
}}

void unload_{name}(void) {{
  if ({name}_function) (void){api}ModuleUnload({name}_module);
  {name}_function = 0;
}}

{prototype} {{
  const unsigned despina_grid[] = {{{", ".join(f"({size})" for size in grid)}}};
  void* despina_arguments[] = {{{", ".join([*call, "0"])}}};
  const {vendor.result} despina_result = {name}_function ? 0 : {name}_load();
  if (despina_result || !despina_grid[0] || !despina_grid[1] || !despina_grid[2])
    return despina_result;
  return {vendor.launch}({name}_function, despina_grid[0], despina_grid[1], despina_grid[2],
      {threads}, 1, 1, {shared}, stream, despina_arguments, 0);
}}
"""


def compile_kernel(args: CompileArgs) -> tuple[str, list[Path]]:
    """Writes a header and a source file. Returns the function's name and their paths."""
    base, grid = args.out_name or args.kernel_name, args.grid.split(",")
    if len(grid) != 3 or not base.isidentifier():
        raise ValueError(f"give a grid of three sizes and a name for C, not {grid} and {base!r}")
    target = command_line.parse_target(args.target)
    if target.backend not in VENDORS:
        raise NotImplementedError(f"use `despina export` for {target.backend}")
    vendor = VENDORS[target.backend]
    fn = command_line.jit_function_of(command_line.load_kernel(f"{args.path}:{args.kernel_name}"))
    source, options = command_line.parse_signature(fn, args.signature)
    options |= {"num_warps": args.num_warps, "num_stages": args.num_stages}
    kernel = compile(source, target, options)

    # The linked function takes the integers that were promised to be 1 too, and checks them.
    items = [item.strip() for item in args.signature.split(",")]
    written = dict(zip(fn.arg_names, items, strict=False))
    taken = {name: kind for name, kind in source.signature.items() if kind != "constexpr"}
    ones = {name: text[:-2] for name, text in written.items() if text.endswith(":1")}
    full = {name: (taken | ones)[name] for name in fn.arg_names if name in taken or name in ones}
    marks = {":1": "c", ":16": "d"}
    suffix = "".join(
        f"{position}{mark}"
        for position, name in enumerate(full)
        for ending, mark in marks.items()
        if written.get(name, "").endswith(ending)
    )
    tuning = f"warps{args.num_warps}xstages{args.num_stages}"
    constants = [str(v) for (at,), v in source.constants.items() if fn.arg_names[at] not in ones]
    algorithm = "".join(c if c.isalnum() else "_" for c in f"{'x'.join(constants)}_{tuning}")
    digest = hashlib.sha256(" ".join([*items, tuning]).encode()).hexdigest()[:8]
    name = f"{base}_{digest}_{suffix}"

    parameters = ", ".join(filter(None, [f"{vendor.stream} stream", _declared(taken, vendor)]))
    prototype = f"{vendor.result} {name}({parameters})"
    header = (
        f"{vendor.includes}\n// tt-linker-backend: {target.backend}\n"
        f"// tt-linker: {name}:{_declared(full, vendor)}:{algorithm}\n"
        f"void load_{name}(void);\nvoid unload_{name}(void);\n{prototype};\n"
    )
    call = [_passed(*parameter) for parameter in taken.items()]
    texts = {"h": header, "c": _source(kernel, name, prototype, call, grid)}
    stem = Path(args.out_path or base)
    paths = [stem.with_suffix(f".{digest}_{suffix}.{ending}") for ending in texts]
    for path, text in zip(paths, texts.values(), strict=True):
        path.write_text(text, encoding="utf-8")
    return name, paths


def main() -> None:
    parser = argparse.ArgumentParser(description="Compiles a kernel into a C function.")
    parser.add_argument("path", help="the Python file that defines it")
    parser.add_argument("--kernel-name", "-n", required=True)
    parser.add_argument("--signature", "-s", required=True, help="such as '*fp32:16, i32:1, 128'")
    parser.add_argument("--grid", "-g", required=True, help="three expressions in C")
    parser.add_argument("--target", "-t", help="such as cuda:90:32 or hip:gfx942:64")
    parser.add_argument("--num-warps", "-w", type=int, default=1)
    parser.add_argument("--num-stages", "-ns", type=int, default=3)
    parser.add_argument("--out-name", "-on")
    parser.add_argument("--out-path", "-o", type=Path)
    compile_kernel(CompileArgs(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
