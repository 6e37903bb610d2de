"""`triton.knobs`: the environment's variables as attributes.

Setting one sets its variable too, since that is what Despina reads.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from despina import settings
from despina._native import runtime as native
from despina.compat.nvidia_tools import NvidiaTool, find_tool, get_ptxas
from despina.settings import HookChain, hooks

__all__ = ["HookChain", "NvidiaTool"]

propagate_env = True
"""Whether a knob's variable stays set once the knob is reset."""

_READ_BY_DESPINA = ("TRITON_", "PTXAS_", "DISABLE_PTXAS_")


class Env:
    """Given to a knob, it drops what the program set and leaves the variable."""


env = Env()


def _set_variable(key: str, text: str | None) -> None:
    if text is None:
        os.environ.pop(key, None)
    else:
        os.environ[key] = text


class env_base:
    """Text by default. `default` may be a function."""

    def __init__(self, key: str, default: Any = None) -> None:
        self.key = key
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def get(self) -> Any:
        if self.key in os.environ:
            return self.parse(os.environ[self.key])
        return self.default() if callable(self.default) else self.default

    def parse(self, text: str) -> Any:
        return text

    def __get__(self, group: Any, owner: type) -> Any:
        if group is None:
            return self
        return self.transform(vars(group)[self.name]) if self.name in vars(group) else self.get()

    def transform(self, value: Any) -> Any:
        return value

    def __set__(self, group: Any, value: Any) -> None:
        self.__delete__(group)
        if isinstance(value, Env):
            return
        vars(group)[self.name] = value
        if isinstance(value, type) or not (propagate_env or self.key.startswith(_READ_BY_DESPINA)):
            return
        if not propagate_env:
            vars(group)[self.key] = os.environ.get(self.key)
        number = int(value) if isinstance(value, bool) else value
        _set_variable(self.key, None if value is None else str(number))

    def __delete__(self, group: Any) -> None:
        vars(group).pop(self.name, None)
        if self.key in vars(group):
            _set_variable(self.key, vars(group).pop(self.key))


env_str = env_opt_str = env_base


class env_bool(env_base):
    def __init__(self, key: str, default: bool | None = False) -> None:
        super().__init__(key, default)

    def parse(self, text: str) -> bool:
        return settings.flag(self.key, bool(self.default))


class env_opt_bool(env_bool):
    def __init__(self, key: str) -> None:
        super().__init__(key, None)


class env_int(env_base):
    def parse(self, text: str) -> int:
        try:
            return int(text)
        except ValueError:
            raise RuntimeError(f"{self.key} must be an integer, not {text!r}") from None


class env_class(env_base):
    def parse(self, text: str) -> Any:
        module, _, name = text.partition(":")
        if not name:
            raise RuntimeError(f"{self.key} must be MODULE:CLASS, not {text!r}")
        return getattr(importlib.import_module(module), name)


class env_nvidia_tool(env_base):
    def __init__(self, key: str, find: Callable[[], NvidiaTool]) -> None:
        super().__init__(key, find)

    def parse(self, text: str) -> Any:
        return NvidiaTool.from_path(text) or self.default()

    def transform(self, value: Any) -> Any:
        return self.default() if value is None else self.parse(str(value))


class _Hook:
    def __init__(self, name: str = "") -> None:
        self.name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    def __get__(self, group: Any, owner: type) -> Any:
        return getattr(hooks, self.name)

    def __set__(self, group: Any, value: Any) -> None:
        setattr(hooks, self.name, value)


class base_knobs:
    def _members(self, kind: type) -> dict[str, Any]:
        return {name: item for name, item in vars(type(self)).items() if isinstance(item, kind)}

    @property
    def knob_descriptors(self) -> dict[str, env_base]:
        return self._members(env_base)

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> base_knobs:
        return copy.copy(self)

    def reset(self) -> base_knobs:
        for name in self.knob_descriptors:
            delattr(self, name)
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes, on leaving, whatever was set within."""
        variables = {knob.key: os.environ.get(knob.key) for knob in self.knob_descriptors.values()}
        listeners = {name: getattr(self, name) for name in self._members(_Hook)}
        own = dict(vars(self))
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(own)
            for key, text in variables.items():
                _set_variable(key, text)
            for name, listener in listeners.items():
                setattr(self, name, listener)


class build_knobs(base_knobs):
    cc = env_str("CC")
    cudacrt_path = env_str("TRITON_CUDACRT_PATH")
    cudart_path = env_str("TRITON_CUDART_PATH")
    impl = None

    @property
    def backend_dirs(self) -> set[str]:
        return {self.cudacrt_path, self.cudart_path} - {None}


class redis_knobs(base_knobs):
    key_format = env_str("TRITON_REDIS_KEY_FORMAT", "triton:{key}:{filename}")
    host = env_str("TRITON_REDIS_HOST", "localhost")
    port = env_int("TRITON_REDIS_PORT", 6379)


class cache_knobs(base_knobs):
    home_dir = env_str("TRITON_HOME", lambda: os.path.expanduser("~/"))
    dir = env_str("TRITON_CACHE_DIR", lambda: cache.get_triton_dir("cache"))
    dump_dir = env_str("TRITON_DUMP_DIR", lambda: f"{native.cache_directory()}/dump")
    override_dir = env_str("TRITON_OVERRIDE_DIR", lambda: cache.get_triton_dir("override"))
    manager_class = env_class("TRITON_CACHE_MANAGER")
    remote_manager_class = env_class("TRITON_REMOTE_CACHE_BACKEND")

    def get_triton_dir(self, dirname: str) -> str:
        return os.path.join(self.home_dir, ".triton", dirname)


class compilation_knobs(base_knobs):
    override = env_bool("TRITON_KERNEL_OVERRIDE")
    dump_ir = env_bool("TRITON_KERNEL_DUMP")
    dump_ir_extract_di_local_variables = env_bool("LLVM_EXTRACT_DI_LOCAL_VARIABLES")
    store_binary_only = env_bool("TRITON_STORE_BINARY_ONLY")
    always_compile = env_bool("TRITON_ALWAYS_COMPILE")
    use_ir_loc = env_str("USE_IR_LOC")
    enable_asan = env_bool("TRITON_ENABLE_ASAN")
    disable_line_info = env_bool("TRITON_DISABLE_LINE_INFO")
    front_end_debugging = env_bool("TRITON_FRONT_END_DEBUGGING")
    allow_non_constexpr_globals = env_bool("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS")
    instrumentation_mode = env_str("TRITON_INSTRUMENTATION_MODE", "")
    fpsan_homomorphic_casts = env_bool("TRITON_FPSAN_HOMOMORPHIC_CASTS")
    listener = _Hook("compilation_listener")


class autotuning_knobs(base_knobs):
    cache = env_bool("TRITON_CACHE_AUTOTUNING")
    print = env_bool("TRITON_PRINT_AUTOTUNING")
    listener = _Hook("autotuning_listener")


class runtime_knobs(base_knobs):
    interpret = env_bool("TRITON_INTERPRET")
    debug = env_bool("TRITON_DEBUG")
    override_arch = env_str("TRITON_OVERRIDE_ARCH")
    launch_enter_hook = _Hook()
    launch_exit_hook = _Hook()
    kernel_load_start_hook = _Hook()
    kernel_load_end_hook = _Hook()
    kernel_unload_hook = _Hook()
    jit_cache_hook = _Hook()
    jit_post_compile_hook = _Hook()
    add_stages_inspection_hook = _Hook()


class language_knobs(base_knobs):
    fp32_default = env_str("TRITON_F32_DEFAULT")
    default_fp_fusion = env_bool("TRITON_DEFAULT_FP_FUSION", True)
    force_disable_fp_fusion = env_bool("TRITON_FORCE_DISABLE_FP_FUSION")

    def fp_fusion_enabled(self, requested: bool | None) -> bool:
        wanted = self.default_fp_fusion if requested is None else requested
        return bool(wanted) and not self.force_disable_fp_fusion


class nvidia_knobs(base_knobs):
    cuobjdump = env_nvidia_tool("TRITON_CUOBJDUMP_PATH", lambda: find_tool("cuobjdump"))
    nvdisasm = env_nvidia_tool("TRITON_NVDISASM_PATH", lambda: find_tool("nvdisasm"))
    ptxas = env_nvidia_tool("TRITON_PTXAS_PATH", lambda: get_ptxas(80))
    ptxas_blackwell = env_nvidia_tool("TRITON_PTXAS_BLACKWELL_PATH", lambda: get_ptxas(100))
    dump_nvptx = env_bool("NVPTX_ENABLE_DUMP")
    disable_ptxas_opt = env_bool("DISABLE_PTXAS_OPT")
    ptxas_options = env_str("PTXAS_OPTIONS")
    mock_ptx_version = env_str("TRITON_MOCK_PTX_VERSION")
    dump_ptxas_log = env_bool("TRITON_DUMP_PTXAS_LOG")
    libdevice_path = env_str("TRITON_LIBDEVICE_PATH")
    libcuda_path = env_str("TRITON_LIBCUDA_PATH")


class amd_knobs(base_knobs):
    """All but `libhip_path` tune parts of Triton that Despina does not have."""

    libhip_path = env_str("TRITON_LIBHIP_PATH")
    codegen_path = env_str("TRITON_AMD_CODEGEN_PATH")
    use_buffer_ops = env_bool("AMDGCN_USE_BUFFER_OPS", True)
    use_buffer_atomics = env_bool("AMDGCN_USE_BUFFER_ATOMICS", True)
    buffer_ops_analyze_small_tensor_range = env_bool("AMDGCN_ANALYZE_SMALL_TENSOR_RANGE")
    dump_amdgcn = env_bool("AMDGCN_ENABLE_DUMP")
    use_block_pingpong = env_opt_bool("TRITON_HIP_USE_BLOCK_PINGPONG")
    use_in_thread_transpose = env_opt_bool("TRITON_HIP_USE_IN_THREAD_TRANSPOSE")
    use_async_copy = env_opt_bool("TRITON_HIP_USE_ASYNC_COPY")
    use_coexec_scheduler = env_opt_bool("TRITON_HIP_USE_COEXEC_SCHEDULER")
    use_expert_scheduling = env_opt_bool("TRITON_HIP_USE_EXPERT_SCHEDULING")
    scalarize_packed_fops = env_bool("AMDGCN_SCALARIZE_PACKED_FOPS")
    dump_mir = env_str("TRITON_DUMP_MIR")
    swap_mir = env_str("TRITON_SWAP_MIR")
    swap_mir_enable_misched = env_bool("TRITON_SWAP_MIR_ENABLE_MISCHED")


class proton_knobs(base_knobs):
    disable = env_bool("TRITON_PROTON_DISABLE")
    enable_nvtx = env_bool("TRITON_ENABLE_NVTX", True)
    enable_hw_trace = env_bool("TRITON_ENABLE_HW_TRACE")
    cupti_lib_dir = env_str("TRITON_CUPTI_LIB_PATH", "")
    cupti_lib_blackwell_dir = env_str("TRITON_CUPTI_LIB_BLACKWELL_PATH", "")
    profile_buffer_size = env_int("TRITON_PROFILE_BUFFER_SIZE", 64 << 20)
    profile_metric_buffer_size = env_int("TRITON_PROFILE_METRIC_BUFFER_SIZE", 64 << 20)


build = build_knobs()
redis = redis_knobs()
cache: cache_knobs = cache_knobs()
compilation = compilation_knobs()
autotuning = autotuning_knobs()
runtime = runtime_knobs()
language = language_knobs()
nvidia = nvidia_knobs()
amd = amd_knobs()
proton = proton_knobs()


def refresh_knobs() -> None:
    """No knob remembers its variable, so there is nothing to read again."""


def __getattr__(name: str) -> Any:
    if name != "CompileTimes":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("despina.compat.hooks").CompileTimes
