"""The forms that a kernel takes on its way to a device, each made when it is first asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from despina._native import amd, cpu, nvidia, opencl, passes
from despina._native import runtime as native
from despina.compiler.options import KernelOptions
from despina.concurrency import interruptibly, made_late
from despina.errors import OutOfResources
from despina.extensions import extensions

MAX_THREADS = 1024

# For each backend. The last is the binary.
STAGES = {
    "cuda": ("tiles", "optimised", "scheduled", "threads", "ptx", "cubin"),
    "hip": ("tiles", "optimised", "scheduled", "threads", "llvm", "amdgcn", "hsaco"),
    "cpu": ("tiles", "optimised", "llvm", "assembly", "object"),
    "opencl": ("tiles", "optimised", "scheduled", "threads", "spirv"),
}
_TRITON_NAMES = {"source": "tiles", "ttir": "tiles", "ttgir": "optimised"}


class Stages(Mapping[str, Any]):
    """Text for each stage, or bytes for the binary. Triton's names work too.

    Given `overlapping`, which counts the parameters of the IR, all other pointers lie apart.
    """

    def __init__(
        self, tiles: Any, options: KernelOptions, overlapping: Sequence[int] | None = None
    ) -> None:
        self._options = options
        self._order = STAGES[options.backend_name]
        self._made: dict[str, Any] = {}
        self.overlapping = overlapping
        self.program = self._program_of(tiles, options)

    def _program_of(self, tiles: Any, options: KernelOptions) -> Any:
        return native.Program(
            tiles,
            options.num_warps,
            options.num_stages,
            options.most_registers,
            bool(options.enable_fp_fusion),
            bool(options.line_info),
            bool(options.tensor_maps),
            bool(options.tensor_maps and options.checked_offsets),
            None if options.persistent is None else bool(options.persistent),
            bool(options.wide_offsets),
            bool(options.adjust_warps) and not options.launch_cooperative_grid,
            bool(options.few_programs),
            bool(options.split_programs),
            options.backend_name == "hip",
            options.num_ctas,
            options.multicast or 0,
            self.overlapping,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"program": self.program.source()}
        state.pop("_amd_code", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.program = self._program_of(native.parse_ir(state["program"]), self._options)

    @made_late
    def _ptx_limit(self) -> int:
        return self._options.ptx_version or int(nvidia.ptx_limit(self._options.capability))

    def require_few_threads(self) -> None:
        lanes = self._options.warp_size
        threads = self._options.num_warps * lanes
        if threads > MAX_THREADS:
            advice = f"Use at most {MAX_THREADS // lanes} warps."
            raise OutOfResources(threads, MAX_THREADS, "threads", advice)

    @made_late
    def _amd_code(self) -> Any:
        if self._options.ir_override:
            raise ValueError(f"ir_override takes PTX, which {self._options.arch} cannot run")
        self.require_few_threads()
        target = self._options.arch, self._options.may_try_paths()
        return interruptibly(lambda: amd.source(self.program, *target))

    def gpu_code(self) -> Any:
        """The code as text, and what a launch must know of it."""
        if self._options.backend_name == "hip":
            return self._amd_code
        if "code" not in self._made:
            self.require_few_threads()
            path = self._options.ir_override
            code = self._overriding_code(path) if path else self._nvidia_code(self.program)
            code.shared_bytes = max(code.shared_bytes, self._options.min_shared_mem or 0)
            self._made["code"] = code
        return self._made["code"]

    def _nvidia_code(self, program: Any) -> Any:
        target = self._options.capability, self._ptx_limit, self._options.may_try_paths()
        return interruptibly(lambda: nvidia.code(program, *target))

    def _overriding_code(self, path: str) -> Any:
        """An edited copy of Despina's own PTX says in comments which variant it was, and it needs
        that one's threads, shared memory, tensor maps and grid."""
        ptx = _read_override(path)
        options = replace(
            self._options, few_programs="// few programs:" in ptx, split_programs="// split:" in ptx
        )
        code = self._nvidia_code(self._program_of(native.parse_ir(self.program.source()), options))
        code.ptx = ptx
        code.is_persistent &= "// persistent" in ptx
        return code

    def remarks(self) -> Any:
        """(frames, text) for each, where a frame is (file, line) and the innermost comes first."""
        if self._options.backend_name == "hip":
            return self.program.remarks(self._options.arch, 0)
        return self.program.remarks(f"sm_{self._options.capability}", self._ptx_limit)

    def made(self, stage: str) -> Any:
        """The stage if it exists already, or else None."""
        return self._made.get(stage)

    def _scheduled(self) -> Any:
        options = self._options
        if options.backend_name == "cuda":
            return passes.scheduled(self.program, f"sm_{options.capability}", self._ptx_limit)
        is_amd = options.backend_name == "hip"
        return passes.scheduled(self.program, options.arch if is_amd else "opencl", 0)

    def _threads(self) -> Any:
        if self._options.backend_name == "opencl":
            return opencl.threads(self.program)
        if self._options.backend_name == "hip":
            return amd.threads(self.program, self._options.arch)
        return self.program.threads(self._options.capability, self._ptx_limit)

    def _cubin(self) -> Any:
        code = self.gpu_code()
        # The driver would use the device that is current on this thread.
        return interruptibly(code.cubin) if code.has_ptxas() else code.cubin()

    def _llvm(self) -> Any:
        if self._options.backend_name == "hip":
            return self._amd_code.llvm
        return cpu.emit(self.program, cpu.host_target())

    def _makers(self) -> dict[str, Callable[[], Any]]:
        program = self.program
        return {
            "tiles": program.tiles,
            "optimised": program.optimised,
            "scheduled": self._scheduled,
            "threads": self._threads,
            "ptx": lambda: self.gpu_code().ptx,
            "cubin": self._cubin,
            "spirv": lambda: opencl.spirv(program),
            "llvm": self._llvm,
            "amdgcn": lambda: self._amd_code.assembly(),
            "hsaco": lambda: interruptibly(self._amd_code.object),
            "assembly": lambda: interruptibly(lambda: cpu.listing(self["llvm"], cpu.host_target())),
            "object": lambda: interruptibly(lambda: cpu.object(program)),
        }

    def _names(self) -> dict[str, str]:
        own = {name: name for name in self._order}
        return own | _TRITON_NAMES | {"llir": "llvm" if "llvm" in own else "threads"}

    def __getitem__(self, name: str) -> Any:
        if name == "sass" and "cubin" in self:
            return extensions.disassemble(self["cubin"])
        if name not in self:
            raise KeyError(f"this kernel has no stage {name!r}; it has {', '.join(self)}")
        stage = self._names()[name]
        if stage not in self._made:
            self._made[stage] = self._makers()[stage]()
        return self._made[stage]

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def dump(self, folder: str, name: str) -> None:
        """Writes each stage that is text into a file of its own."""
        os.makedirs(folder, exist_ok=True)
        for stage in self._order[:-1]:
            with open(os.path.join(folder, f"{name}.{stage}"), "w", encoding="utf-8") as file:
                file.write(self[stage])


def _read_override(path: str) -> str:
    if not path.endswith(".ptx"):
        raise ValueError(f"ir_override takes a .ptx file; Despina cannot read Triton's IR: {path}")
    with open(path, encoding="utf-8-sig") as file:
        return file.read()
