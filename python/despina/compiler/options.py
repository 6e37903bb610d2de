"""The keywords of a launch that are no arguments of the kernel."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from despina import devices, settings
from despina._native import amd, nvidia
from despina.devices import GPUTarget
from despina.language.values import plain

FP8_TYPES = ("fp8e4b15", "fp8e4nv", "fp8e5")
AMD_FP8_TYPES = ("fp8e4b8", "fp8e5b16")
"""Every target has these too, but NVIDIA's."""

FOR_ANY_LAUNCHER: dict[str, Any] = {
    "tensor_maps": False,
    "untried_paths": "passed",
    "adjust_warps": False,
    "few_programs": False,
    "split_programs": False,
}
"""The defaults where others may load the binary."""


@dataclass(frozen=True)
class KernelOptions:
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    """How many blocks of a cluster share each program's tiles, from sm_90 on."""
    maxnreg: int | None = None
    enable_fp_fusion: bool = True
    enable_reflect_ftz: bool = True
    """Whether `exp2`, `sqrt` and `rsqrt` may take subnormals for zero."""
    debug: bool = False
    sanitize_overflow: bool = True
    line_info: bool = True
    default_dot_input_precision: str = "tf32"
    allowed_dot_input_precisions: tuple[str, ...] = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int | None = None
    """For a `dot` of fp8 that names no limit. None is no limit."""
    supported_fp8_dtypes: tuple[str, ...] = FP8_TYPES
    min_shared_mem: int | None = None
    """Bytes to take on an NVIDIA GPU however few are used, so that fewer programs fit at once."""
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    arch: str = "cpu"
    ptx_version: int | None = None
    ir_override: str | None = None
    """A file of PTX to run in the kernel's place."""
    tensor_maps: bool = True
    """Whether the kernel may take parameters that only Despina's launcher knows to pass."""
    checked_offsets: bool = True
    """Whether whatever passes those also bounds the offsets at each launch. An export does not."""
    untried_paths: str = "all"
    """Of the paths that need a self-test, it takes "all", "none", or those that have "passed"."""
    persistent: bool | None = None
    """Whether such a kernel's programs stay to do the work of later ones; by default if it pays."""
    wide_offsets: bool = False
    """Whether addresses and masks are worked out in 64 bits, however small the arguments are."""
    adjust_warps: bool = True
    """Whether a kernel with no dot may get another number of warps, as `metadata` then says."""
    few_programs: bool | None = None
    """Whether to plan for at most two programs on a multiprocessor; by default, as the grid is."""
    split_programs: bool | None = None
    """Whether two blocks may share a program's tile; by default, if the grid leaves half idle."""
    multicast: int | None = None
    """Up to so many neighbouring programs fetch a tile once; by default, where that pays."""
    backend_name: str = "cuda"
    waves_per_eu: int = 0
    """On an AMD GPU, how many waves each SIMD should hold, which limits their registers."""

    # These are accepted and have no effect: they tune parts of Triton that Despina does not have.
    warp_size: int = 32
    extern_libs: Any = None
    ptx_options: str | None = None
    instrumentation_mode: str = ""
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    allow_flush_denorm: bool = False
    schedule_hint: str = ""
    clc: bool = False
    sched4reg: bool = False
    fpsan_homomorphic_casts: bool = False
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    llvm_fn_attrs: Any = ""
    wgp_cu_mode: str = "wgp"

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm"))

    @property
    def most_registers(self) -> int:
        """For each thread; zero leaves it to the assembler."""
        if self.backend_name == "hip" and self.waves_per_eu:
            return int(amd.register_file(self.arch)) // self.waves_per_eu
        return self.maxnreg or 0

    def may_try_paths(self) -> bool:
        """Where there is such a GPU, compiling leaves out the paths that fail on it."""
        if self.untried_paths != "passed":
            return self.untried_paths == "all"
        if self.backend_name == "hip":
            return bool(amd.can_test(self.arch))
        if self.backend_name == "cuda" and nvidia.is_untried(self.capability):
            return bool(nvidia.can_test(self.capability))
        return True

    def hash(self) -> str:
        return repr(self)


_NAMES = frozenset(field.name for field in fields(KernelOptions))
_INERT = (
    *("warp_size", "extern_libs", "ptx_options"),
    *("matrix_instr_nonkdim", "kpack", "allow_flush_denorm", "schedule_hint"),
    *("clc", "sched4reg", "fpsan_homomorphic_casts", "deprecated_fp8_dot_operand_dtypes"),
    *("llvm_fn_attrs", "wgp_cu_mode"),
)
_LIMITS = {
    "num_warps": (1, 1024),
    "num_stages": (0, 1024),
    "num_ctas": (1, 16),
    "multicast": (1, 8),
    "maxnreg": (0, 256),
    "waves_per_eu": (0, 32),
    "min_shared_mem": (0, 2**31 - 1),
    "max_num_imprecise_acc_default": (0, 2**31 - 1),
}
_NAME_LISTS = ("allowed_dot_input_precisions", "supported_fp8_dtypes")


def require_known_options(given: Mapping[str, Any], kernel: str) -> None:
    for name in given:
        if name not in _NAMES:
            raise KeyError(
                f"Keyword argument {name} is unrecognised: "
                f"it is neither a parameter of {kernel} nor a launch option"
            )


def _whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must lie between {lowest} and {highest}, not {value}")
    return operator.index(value)


def _architecture(target: GPUTarget, asked: str | None) -> str:
    if target.backend in ("cpu", "opencl"):
        return target.backend
    if target.backend == "hip":
        # Code that names no features runs with any, such as those of "gfx90a:sramecc+:xnack-".
        return str(asked or os.environ.get("TRITON_OVERRIDE_ARCH") or target.arch).split(":")[0]
    if target.backend != "cuda":
        raise ValueError(
            f"Despina compiles for 'cuda', 'hip', 'cpu' and 'opencl', not for {target.backend!r}"
        )
    name = asked or os.environ.get("TRITON_OVERRIDE_ARCH") or f"sm{target.arch}"
    digits = name.removeprefix("sm").lstrip("_").rstrip("af")
    if not digits.isdigit():
        raise ValueError(f"an NVIDIA architecture is a number such as 90, or 'sm90'; not {name!r}")
    return f"sm{digits}"


def _refuse_what_cannot_be_honoured(given: Mapping[str, Any], options: KernelOptions) -> None:
    if options.instrumentation_mode not in ("", "consan", "iisan"):
        raise NotImplementedError(
            "Despina has the instrumentation modes 'consan' and 'iisan', but not "
            f"{options.instrumentation_mode!r}; DESPINA_CHECK=1 finds races and bad accesses"
        )
    if settings.hooks.add_stages_inspection_hook is not None:
        raise NotImplementedError(
            "Despina has none of Triton's stages for `add_stages_inspection_hook` to change"
        )
    if options.backend_name == "cuda":
        if options.num_ctas > 1 and options.capability < 90:
            raise ValueError(f"num_ctas > 1 requires NVIDIA SM90+ (Hopper), not {options.arch}")
        if given.get("clc") and options.capability < 100:
            raise ValueError(f"clc=True requires NVIDIA SM100+ (Blackwell), not {options.arch}")
    if options.untried_paths not in ("all", "passed", "none"):
        raise ValueError(
            f"untried_paths is 'all', 'passed' or 'none', not {options.untried_paths!r}"
        )
    if given.get("wgp_cu_mode") not in (None, "wgp", "cu"):
        raise ValueError(f"wgp_cu_mode must be 'wgp' or 'cu', not {given['wgp_cu_mode']!r}")
    attributes = str(given.get("llvm_fn_attrs"))
    if options.backend_name == "hip" and re.search("denormal|fp-math|ieee|clamp", attributes):
        raise NotImplementedError(
            f"Despina cannot set LLVM attributes that change arithmetic, as in {attributes}"
        )


def _is_fusion_forbidden(given: Mapping[str, Any]) -> bool:
    """Whatever the option says. Despina fuses before ptxas, so its flag must count here."""
    flags = f"{given.get('ptx_options')} {os.environ.get('PTXAS_OPTIONS')}"
    is_flagged = re.search(r"-fmad[= ]+false", flags) is not None
    return is_flagged or settings.flag("TRITON_FORCE_DISABLE_FP_FUSION")


def parse_options(given: Mapping[str, Any], target: GPUTarget) -> KernelOptions:
    """Completes the options from the environment and the target. None asks for the default."""
    chosen: dict[str, Any] = {
        "enable_fp_fusion": settings.flag("TRITON_DEFAULT_FP_FUSION", True),
        "line_info": not settings.flag("TRITON_DISABLE_LINE_INFO"),
    } | {
        name: plain(value)
        for name, value in given.items()
        if name in _NAMES and name not in _INERT and value is not None
    }
    chosen["arch"] = _architecture(target, chosen.get("arch"))
    chosen["backend_name"] = target.backend
    if not chosen.get("instrumentation_mode"):
        chosen["instrumentation_mode"] = os.environ.get("TRITON_INSTRUMENTATION_MODE", "")
    if target.backend != "cuda":
        chosen.setdefault("supported_fp8_dtypes", FP8_TYPES + AMD_FP8_TYPES)
    if target.backend == "hip":
        chosen = {"num_stages": 2, "default_dot_input_precision": "ieee"} | chosen
        chosen["warp_size"] = devices.amd_target(str(chosen["arch"])).warp_size
    if devices.forced_checker():
        # The checker tells overflow that matters from overflow that is meant.
        chosen |= {"debug": True, "sanitize_overflow": False}
    chosen["debug"] = bool(chosen.get("debug")) or settings.flag("TRITON_DEBUG")
    if _is_fusion_forbidden(given):
        chosen["enable_fp_fusion"] = False
    chosen |= {name: tuple(chosen[name]) for name in _NAME_LISTS if name in chosen}
    for name in _LIMITS.keys() & chosen.keys():
        chosen[name] = _whole_number(name, chosen[name], *_LIMITS[name])
    options = KernelOptions(**chosen)
    _refuse_what_cannot_be_honoured(given, options)
    for name in ("num_warps", "num_ctas", "multicast"):
        if chosen.get(name, 1).bit_count() != 1:
            raise settings.InvalidValue(f"{name} must be a power of 2, not {chosen[name]}")
    return options
