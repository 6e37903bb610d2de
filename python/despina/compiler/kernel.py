"""A kernel that has been compiled for one set of types and one target."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from despina import _version, devices, log, settings
from despina._native import cpu, debugging
from despina._native import runtime as native
from despina.compiler.options import KernelOptions
from despina.compiler.plans import (
    Access,
    accesses_by_parameter,
    general_type,
    leaves,
    parameters_of_words,
    words_of,
)
from despina.compiler.source import ASTSource
from despina.compiler.stages import STAGES, Stages
from despina.concurrency import interruptibly
from despina.devices import HOST, Engine, GPUTarget
from despina.errors import OutOfResources
from despina.extensions import extensions
from despina.settings import ASSEMBLER_VARIABLES, hooks

_MOST_VARIANTS = 8
"""Past so many, one variant serves however the arguments overlap."""

_QUICK_PTX_BYTES = 100_000
"""The driver assembles so much before anybody would reach for Ctrl-C."""


def _wants_live_values(src: ASTSource) -> bool:
    from despina.debugging import wants_live_values

    return wants_live_values(src.fn, src.constants.values())


def _stepping() -> Any:
    """It needs NumPy."""
    from despina.debugging import running

    return running


class KernelMetadata(NamedTuple):
    name: str
    """The symbol to look for in the binary."""
    hash: str
    target: GPUTarget
    arch: str
    num_warps: int
    num_stages: int
    shared: int
    """Bytes of shared memory: dynamic on NVIDIA's GPUs, and part of the binary on AMD's."""
    maxnreg: int | None
    debug: bool
    enable_fp_fusion: bool
    launch_cooperative_grid: bool
    launch_pdl: bool
    num_ctas: int = 1
    warp_size: int = 32
    waves_per_eu: int = 0
    cluster_dims: tuple[int, int, int] = (1, 1, 1)
    backend_name: str = "cuda"
    sanitize_overflow: bool = True
    default_dot_input_precision: str = "tf32"
    instrumentation_mode: str = ""
    extern_libs: Any = None
    triton_version: str = _version.LANGUAGE
    global_scratch_size: int = 0
    global_scratch_align: int = 1
    profile_scratch_size: int = 0
    profile_scratch_align: int = 1
    tmem_size: int = 0


class LazyDict:
    """What a launch hook is told. The kernel's own `launch_metadata` runs only if it asks."""

    def __init__(self, data: dict[str, Any], more: Callable[[], Any] = dict) -> None:
        self.data = data
        self._more = more

    def get(self) -> dict[str, Any]:
        self.data, self._more = self.data | self._more(), dict
        return self.data

    def add(self, func: Callable[..., Any], args: Sequence[Any]) -> None:
        earlier = self._more
        self._more = lambda: earlier() | func(*args)


class _Handles(dict[Any, Any]):
    """What belongs to this process, and so is left behind when a kernel is pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handles, ()


class CompiledKernel:
    """Launch it as `kernel[grid](*arguments)`, with the constexprs among them.

    `asm` holds its stages. `n_regs` and `n_spills` are known once it has been loaded on a GPU.
    Where there are no registers or shared memory to count, `n_regs` and `metadata.shared` are 1,
    since programs divide by them to size their grids.
    """

    def __init__(
        self,
        src: ASTSource,
        target: GPUTarget,
        options: KernelOptions,
        engine: Engine,
        device: int = HOST,
        arguments_lie_apart: bool = False,
    ) -> None:
        self.src = src
        self.target = target
        # The simulator finds what Triton's sanitiser of concurrency does.
        is_sanitised = options.instrumentation_mode == "consan" and engine is Engine.GPU
        self.engine = Engine.SIMULATOR if is_sanitised else engine
        began = time.perf_counter()
        self._is_stepped = engine is Engine.LENIENT_CHECKER and _wants_live_values(src)
        tiles = _stepping().interface_of(src, options) if self._is_stepped else src.build(options)
        self.name: str = tiles.name
        self._plan = src.plan()
        self._follows_grid = options.few_programs is None
        self._splits_by_grid = options.split_programs is None and options.arch == "sm90"
        self._start(tiles, options, () if arguments_lie_apart else None, device)
        self._tell_listener(began)

    def _tell_listener(self, began: float) -> None:
        if hooks.compilation_listener:
            extensions.report_compilation(self, time.perf_counter() - began)

    def _start(
        self, tiles: Any, options: KernelOptions, overlapping: tuple[int, ...] | None, device: int
    ) -> None:
        """Sets all that differs between variants."""
        self.options = options
        self.asm = Stages(tiles, options, overlapping)
        assembler = [os.environ.get(name) for name in ASSEMBLER_VARIABLES]
        self.hash: str = native.digest(f"{self.asm.program.digest} {options} {assembler}")
        self.module = self.function = None
        self.n_regs, self.n_spills, self.n_max_threads = 1, 0, 1024
        self.metadata_group: dict[str, str] = {}
        """The files that other launchers may load it from, by name."""
        self._handles = _Handles(device=device)
        may_override = settings.flag("TRITON_KERNEL_OVERRIDE") and not options.ir_override
        if may_override and (path := extensions.overriding_file(self)):
            self._start(tiles, replace(options, ir_override=path), overlapping, device)
        if settings.flag("TRITON_KERNEL_DUMP"):
            folder = os.environ.get("TRITON_DUMP_DIR") or f"{native.cache_directory()}/dump"
            self.asm.dump(os.path.join(folder, self.hash), self.src.name)

    def __repr__(self) -> str:
        return f"CompiledKernel({self.name}, {self.options.arch})"

    @property
    def metadata(self) -> KernelMetadata:
        # Some libraries read it at every launch.
        if "metadata" not in self._handles:
            self._handles["metadata"] = self._describe()
        return self._handles["metadata"]

    def _describe(self) -> KernelMetadata:
        name, warps, shared = self.name, self.options.num_warps, 1
        if self.engine in (Engine.GPU, Engine.SIMULATOR):
            code = self.asm.gpu_code()
            name, shared = code.entry, code.shared_bytes
            warps = code.threads // self.options.warp_size
        chosen = {key: v for key, v in vars(self.options).items() if key in KernelMetadata._fields}
        found: dict[str, Any] = {"name": name, "num_warps": warps, "shared": shared, "num_ctas": 1}
        if self.target.backend == "cuda" and self.engine in (Engine.GPU, Engine.SIMULATOR):
            found["tmem_size"] = self.asm.gpu_code().tensor_columns
            found["num_ctas"] = blocks = self.asm.gpu_code().blocks
            found["cluster_dims"] = blocks, 1, 1
        return KernelMetadata(hash=self.hash, target=self.target, **chosen | found)

    @property
    def packed_metadata(self) -> tuple[int, int, int]:
        metadata = self.metadata
        return metadata.num_warps, metadata.num_ctas, metadata.shared

    @packed_metadata.setter
    def packed_metadata(self, wanted: Sequence[int]) -> None:
        if tuple(wanted) != self.packed_metadata:
            raise NotImplementedError(
                f"{self.name} runs with (warps, blocks in a cluster, shared bytes) of "
                f"{self.packed_metadata}, and Despina cannot launch it with {tuple(wanted)}"
            )

    @property
    def kernel(self) -> bytes:
        """The machine code."""
        return bytes(self.asm[STAGES[self.target.backend][-1]])

    @property
    def has_plain_interface(self) -> bool:
        """Whether the binary goes by the function's name and takes just a word for each argument
        that is not constant, with one block to a program, so that any launcher can call it."""
        code = self.asm.gpu_code()
        has_descriptor = any(words_of(kind) > 1 for kind in leaves(self._plan))
        is_special = has_descriptor or code.tensor_map_count or self.metadata.num_ctas > 1
        return code.entry == self.src.name and not is_special

    def accesses(self) -> dict[str, Access]:
        """For each parameter, whether the kernel may read or write through it."""
        found = accesses_by_parameter(self.asm.program.effects(), self._plan)
        return dict(zip(self.src.fn.arg_names, found, strict=True))

    def explain(self) -> str:
        """For each source line, what was chosen and what prevented better."""
        from despina.compiler.explanation import explain

        return explain(self)

    def result(self) -> CompiledKernel:
        """Finishes a compilation that AsyncCompileMode began."""
        self._generate()
        return self

    def _generate(self) -> None:
        """Compiles as far as is possible with no device."""
        if self.engine is Engine.GPU:
            self.asm.gpu_code()
        elif self.engine is Engine.CPU:
            self.asm["object"]

    def _warm_up(self) -> None:
        """Does all that a first launch would wait for, of which the driver's assembling is most.
        That the kernel does not fit is left for a launch to say, which may never come."""
        with contextlib.suppress(OutOfResources):
            self._init_handles()

    def _load(self) -> Any:
        options, program = self.options, self.asm.program
        if options.ir_override and self.engine in (Engine.CPU, Engine.OPENCL, Engine.SIMULATOR):
            raise ValueError(f"only an NVIDIA GPU can run the ir_override {options.ir_override}")
        if self._is_stepped:
            return debugging.python_kernel(functools.partial(_stepping().run, self.src, options))
        if self.engine is Engine.CPU:
            return cpu.kernel(self.asm["object"])
        if self.engine is Engine.OPENCL:
            return interruptibly(lambda: native.kernel_for(program, "opencl"))
        if self.engine is Engine.SIMULATOR:
            self.asm.require_few_threads()
            is_amd = self.target.backend == "hip"
            gpu = options.arch if is_amd else f"sm_{options.capability}"
            poisons = options.instrumentation_mode == "consan"
            return interruptibly(lambda: native.simulated_kernel(program, gpu, poisons))
        if self.engine is not Engine.GPU:
            is_checked = self.engine is not Engine.INTERPRETER
            warns = self.engine is Engine.LENIENT_CHECKER
            return native.interpreted_kernel(program, is_checked, warns)
        flags = bool(options.launch_cooperative_grid), bool(options.launch_pdl)
        binary = self.asm["hsaco"] if self.target.backend == "hip" else self.asm.made("cubin")
        kernel = self.asm.gpu_code().kernel(*flags, binary or b"")
        device = self._gpu()
        load = functools.partial(kernel.load, device, native.cuda.current_context(device))
        is_quick = binary or self.asm.gpu_code().ptx_bytes < _QUICK_PTX_BYTES
        loaded = load() if is_quick else interruptibly(load)
        self.module, self.function, self.n_regs, self.n_spills, self.n_max_threads = loaded
        return kernel

    def _init_handles(self) -> None:
        """Loads the kernel. Raises OutOfResources if it does not fit its device."""
        if "kernel" in self._handles:
            return
        self._tell_loading(hooks.kernel_load_start_hook)
        self._handles["kernel"] = self._load()
        self._tell_loading(hooks.kernel_load_end_hook)
        self._handles["loaded"] = os.getpid(), id(self), hooks.kernel_unload_hook

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Programs also call it to unload a kernel early; a later launch loads it again."""
        if is_finalizing() or "loaded" not in getattr(self, "_handles", ()):
            return
        *loader, hook = self._handles["loaded"]
        # A forked child and a copy have the handles, but did not load them.
        if loader == [os.getpid(), id(self)]:
            self._tell_loading(hook)
            self._handles = _Handles(device=self._handles.get("device", HOST))
            self.module = self.function = None

    def _tell_loading(self, hook: Any) -> None:
        if hook:
            hook(self.module, self.function, self.name, self.metadata_group, self.hash)

    @property
    def _launcher(self) -> Any:
        if "launcher" not in self._handles:
            # The other engines keep accesses in order whatever overlaps.
            reorders = self.engine in (Engine.GPU, Engine.SIMULATOR, Engine.OPENCL)
            self._handles["launcher"] = native.Launcher(
                self.asm.program.effects(),
                self.src.name,
                tuple(self.src.fn.arg_names),
                self._plan,
                self.engine is Engine.GPU,
                reorders and self.asm.overlapping is not None,
                self._multiprocessors(),
            )
        return self._handles["launcher"]

    def _multiprocessors(self) -> int:
        """What a launch holds its grid against, or zero if every grid gets the same code."""
        may_follow = self._follows_grid and self.target.backend == "cuda"
        if not may_follow or not self.asm.program.effects().minds_grid:
            return 0
        if self.engine is Engine.GPU:
            return int(native.cuda.properties(self._gpu())["multiprocessor_count"])
        return native.SIMULATED_MULTIPROCESSORS if self.engine is Engine.SIMULATOR else 0

    def _gpu(self) -> int:
        device: int = self._handles.get("device", HOST)
        return devices.current_gpu() if device == HOST else device

    def _variant(
        self,
        overlapping: Sequence[int],
        wide_offsets: bool,
        few_programs: bool = False,
        split_programs: bool = False,
        without_tensor_maps: bool = False,
    ) -> CompiledKernel:
        """For arguments that overlap, are very large or suit no tensor map, or for a small grid."""
        if without_tensor_maps and self.src.fn.is_gluon():
            raise ValueError(
                f"TMA cannot take a descriptor of {self.name}: its base and strides must be "
                "multiples of 16 bytes, or of 32 with fp4_padded, and its extents positive"
            )
        if self.options.ir_override:
            if without_tensor_maps:
                raise ValueError(f"{self.options.ir_override} cannot have its tensor maps built")
            return self
        options = replace(
            self.options,
            wide_offsets=self.options.wide_offsets or wide_offsets,
            few_programs=few_programs
            or (None if self._follows_grid else self.options.few_programs),
            split_programs=(split_programs or None)
            if self._splits_by_grid
            else self.options.split_programs,
            tensor_maps=self.options.tensor_maps and not without_tensor_maps,
        )
        assumed = self.asm.overlapping
        wanted = None if assumed is None else tuple(overlapping)
        if (wanted, options) == (assumed, self.options):
            return self
        variants = self._handles.setdefault("variants", {})
        if wanted and len(variants) >= _MOST_VARIANTS:
            wanted = tuple(range(len(self.asm.program.effects().reads)))
        grid_kind = options.few_programs, options.split_programs
        key = wanted, options.wide_offsets, grid_kind, options.tensor_maps
        if key not in variants:
            began = time.perf_counter()
            variant = copy.copy(self)
            tiles = native.parse_ir(self.asm.program.source())
            variant._start(tiles, options, wanted, self._handles.get("device", HOST))
            variants.setdefault(key, variant)
            variant._tell_listener(began)
            if log.enabled("compile"):
                log.say(f"compiling {self.name} again: {variant._differences_from(self)}")
        return variants[key]

    def _variants_for_any_grid(
        self, overlapping: Sequence[int], wide_offsets: bool
    ) -> list[CompiledKernel]:
        kinds = [(False, False)]
        if self._multiprocessors():
            kinds.append((True, False))
            if self._splits_by_grid and self.asm.program.effects().may_be_split:
                kinds.append((True, True))
        return [self._variant(overlapping, wide_offsets, *kind) for kind in kinds]

    def _needs_of(self, kernels: Iterable[CompiledKernel]) -> list[tuple[tuple[int, ...], bool]]:
        """The overlaps and sizes that these kernels of its function have met."""
        words = self._words()
        needs = set()
        for kernel in kernels:
            theirs = kernel._words()
            for overlapping, is_wide, *_ in list(kernel._handles.get("variants", ())):
                named = {theirs[word] for word in overlapping or ()}
                needs.add((tuple(n for n, word in enumerate(words) if word in named), is_wide))
        return sorted(needs)

    def _words(self) -> list[tuple[str, int]]:
        """For each parameter of the IR, the function's that it belongs to, and its place there."""
        owners = parameters_of_words(self.src.fn.arg_names, self._plan)
        return [(name, word - owners.index(name)) for word, name in enumerate(owners)]

    def _differences_from(self, other: CompiledKernel) -> str:
        reasons = []
        if self.asm.overlapping != other.asm.overlapping:
            owners = parameters_of_words(self.src.fn.arg_names, self._plan)
            names = dict.fromkeys(f"`{owners[word]}`" for word in self.asm.overlapping or ())
            reasons.append(f"{', '.join(names) or 'no arguments'} may overlap")
        if self.options.wide_offsets != other.options.wide_offsets:
            reasons.append("an argument may need offsets of 64 bits")
        if self.options.few_programs != other.options.few_programs:
            reasons.append(
                f"the grid has {'few' if self.options.few_programs else 'many'} programs"
            )
        if self.options.split_programs and not other.options.split_programs:
            reasons.append("the grid leaves half of the GPU idle")
        if self.options.tensor_maps != other.options.tensor_maps:
            reasons.append("its tensor maps cannot be built")
        return "; ".join(reasons)

    def _load_variant(self, *wanted: Any) -> tuple[CompiledKernel, Any]:
        variant = self._variant(*wanted)
        variant._init_handles()
        return variant, variant._handles["kernel"]

    def _launch(self, grid: Any, stream: int | None, values: tuple[Any, ...]) -> None:
        if not self._launcher.launch(self, grid, stream, values):
            self._assuming_nothing(values)._launch(grid, stream, values)

    def _assuming_nothing(self, values: tuple[Any, ...]) -> CompiledKernel:
        """A version for arguments that break what this one assumed, such as their alignment."""
        if self.src.fn.fn is None:
            raise ValueError(f"{self.name} was compiled for aligned arguments, and these are not")
        signature, constants = self.src.complete()
        given = iter(values)
        for position, (name, entry) in enumerate(zip(signature, self._plan, strict=True)):
            value = next(given, None)
            signature[name] = general_type((position,), signature[name], entry, value, constants)
        key = repr(signature)
        if key not in self._handles:
            source = ASTSource(self.src.fn, signature, constants)
            apart = self.asm.overlapping is not None
            options = (
                replace(self.options, few_programs=None) if self._follows_grid else self.options
            )
            if self._splits_by_grid:
                options = replace(options, split_programs=None)
            self._handles[key] = CompiledKernel(
                source, self.target, options, self.engine, arguments_lie_apart=apart
            )
        return self._handles[key]

    def launch_metadata(self, grid: Any, stream: int | None, *args: Any) -> LazyDict | None:
        if not hooks.watch_launches:
            return None
        data = {"name": self.name, "function": self.function, "stream": stream}
        if self.src.fn.launch_metadata is None:
            return LazyDict(data)
        named = dict(zip(self.src.fn.arg_names, args, strict=False))
        return LazyDict(data, lambda: self.src.fn.launch_metadata(grid, self.metadata, named))

    @property
    def run(self) -> Callable[..., None]:
        """Takes three grid sizes, the stream, `function`, `packed_metadata`, the result of
        `launch_metadata`, the hooks for before and after, and then the arguments."""
        self._init_handles()
        return self._run_between_hooks

    def _run_between_hooks(self, x: int, y: int, z: int, stream: int | None, *rest: Any) -> None:
        metadata, before, after = rest[2:5]
        if before:
            before(metadata)
        self._launch((x, y, z), stream, rest[5:])
        if after:
            after(metadata)

    def _call(self, grid: Any, *args: Any, stream: int | None = None) -> None:
        metadata = self.launch_metadata(grid, stream, *args)
        if hooks.launch_enter_hook:
            hooks.launch_enter_hook(metadata)
        self._launch(grid, stream, args)
        if hooks.launch_exit_hook:
            hooks.launch_exit_hook(metadata)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        self._init_handles()
        return functools.partial(self._call, grid)
