"""Kernels as C functions, for programs that have no Python."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import despina
from despina.devices import GPUTarget
from despina.export import cpu, gpu, tensor_maps
from despina.export.functions import Function, functions_of
from despina.export.text import comment, identifier
from despina.export.variants import ExportError, Variant

__all__ = ["ExportError", "Variant", "export"]

FORMAT = 1


def export(
    variants: Sequence[Variant], targets: Sequence[GPUTarget], grids: dict[str, str], stem: Path
) -> list[str]:
    """Writes `stem`.h and `stem`.c, and returns the names of the functions in them.

    `grids` has an expression for the grid of some kernels; the others take theirs as arguments.
    """
    backends = {target.backend for target in targets}
    if len(backends) != 1:
        raise ExportError("one export is for GPUs or for the CPU; make one of each")
    if not backends <= {"cuda", "cpu"}:
        raise ExportError(f"exports are for NVIDIA's GPUs or the CPU, not for {backends.pop()}")
    if not variants:
        raise ExportError("there is nothing to export: no kernel was launched")
    if unknown := grids.keys() - {variant.source.name for variant in variants}:
        raise ExportError(f"there is a grid for {unknown.pop()}, which is not exported")
    platform = gpu if backends == {"cuda"} else cpu
    prefix = identifier(stem.name)
    functions = functions_of(variants, prefix, grids, max(targets))
    header = _header(functions, prefix, platform.NEEDS)
    definitions = [function.definition(platform, targets) for function in functions]
    support = [_support(platform.SUPPORT)]
    if any("despina_launch_with_maps(" in definition for definition in definitions):
        support += [_support("support_maps.c"), tensor_maps.trial()]
    parts = [
        comment(f"Written by Despina {despina.release}. Its header declares what it offers."),
        *support,
        _undefining(functions),
        header,
        *definitions,
    ]
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.h").write_text(header, encoding="utf-8")
    Path(f"{stem}.c").write_text("\n".join(parts), encoding="utf-8")
    return [function.name for function in functions]


def _undefining(functions: Sequence[Function]) -> str:
    """The headers that the support code includes may have macros of the users' names."""
    names = {name for each in functions for name in (*each.parameter_names(), *each.fields)}
    return "".join(f"#undef {name}\n" for name in sorted(names))


def _support(name: str) -> str:
    return files("despina.export").joinpath(name).read_text(encoding="utf-8")


def _header(functions: Sequence[Function], prefix: str, needs: str) -> str:
    declarations = "\n".join(function.declaration() for function in functions)
    return f"""\
{comment(f"Kernels exported by Despina {despina.release}. {needs}")}
#ifndef DESPINA_EXPORT_{prefix}_H
#define DESPINA_EXPORT_{prefix}_H {FORMAT}

#include <stdbool.h>
#include <stdint.h>

/* A launch returns 0, one of these, or a CUresult, which is positive. */
#define DESPINA_NO_VARIANT (-1)       /* None was exported for such arguments. */
#define DESPINA_NO_DEVICE (-2)        /* There is no driver, or no code for this device. */
#define DESPINA_BAD_GRID (-3)
#define DESPINA_OUT_OF_MEMORY (-4)
#define DESPINA_ASSERTION_FAILED (-5) /* On the CPU. */
#define DESPINA_TOO_MANY_WAIT (-6)    /* On the CPU, at most 1024 programs wait for each other. */

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""
