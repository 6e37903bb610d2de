"""Runs a generated kernel on several devices and says where one differs from the interpreter."""

import contextlib
import random
import runpy
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import despina
from despina import _native
from despina.devices import SIMULATED
from despina.errors import KernelFault
from fuzz.arrays import Arrays, Pointer, difference, host_arguments, new_arrays
from fuzz.card import CardLaunch
from fuzz.program import Program

#: Not a device: the optimised kernel is interpreted, and the access analysis held to its values.
ANALYSIS = "analysis"
#: Nor is this: the PTX for one of the simulated targets must assemble.
PTXAS = "ptxas"
AMD = tuple(name for name in SIMULATED if name.startswith("gfx"))
#: One of each family of NVIDIA's, with the shared memory of a multiprocessor. The driver keeps a
#: kilobyte of that for each program.
SHARED_BYTES = {
    "sm_75": 65 << 10,
    "sm_80": 164 << 10,
    "sm_90": 228 << 10,
    "sm_100": 228 << 10,
    "sm_120": 100 << 10,
}
OTHERS = ("opencl", *AMD, "sm_75", "sm_100", "sm_120")
DEVICES = (ANALYSIS, "cpu", "sm_80", "sm_90", "cuda", PTXAS, *OTHERS)
CLUSTERED = ("sm_90", "sm_100", "sm_120", "cuda")
#: A wait gives up after seconds, since the thread that it waits for may not be scheduled for long.
CPU_TICK = 2
#: For each element that a thread computes: twice what the worst order of butterflies takes.
MOST_INSTRUCTIONS = 16

AGREED, TOO_LARGE, REFUSED, FAILED = OUTCOMES = ("agreed", "too large", "refused", "failed")


@dataclass(frozen=True)
class Variant:
    device: str
    num_warps: int = 4
    num_stages: int = 3
    persistent: bool | None = None
    few_programs: bool | None = None
    split_programs: bool | None = None
    adjust_warps: bool = True
    num_ctas: int = 1
    multicast: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "device"}


@dataclass(frozen=True)
class Disagreement:
    """A variant gave another result, or none."""

    variant: Variant
    #: "wrong", "false fact", "crowded out", "swollen", or the name of what was raised.
    kind: str
    detail: str

    @property
    def outcome(self) -> str:
        if self.kind == "OutOfResources":
            return TOO_LARGE
        return REFUSED if self.kind in ("CompilationError", "PTXASError") else FAILED

    def __str__(self) -> str:
        return f"{self.variant}: {self.kind}: {self.detail}"


class Unfit(Exception):
    """The kernel has a fault that its generator may commit: an overflow that reaches a mask."""


def in_clusters(variant: Variant, program: Program, choose: Callable[..., Any]) -> Variant:
    """Programs that wait for each other must all fit on the GPU, so those keep to one block."""
    if choose([True, False]):
        return replace(variant, multicast=choose([2, 4]), persistent=False)
    return variant if program.crowd_waits else replace(variant, num_ctas=choose([2, 2, 4, 8]))


def variants_of(program: Program, devices: Sequence[str], clusters: float = 0.3) -> list[Variant]:
    """So large a share of them run in clusters, where the device has those."""
    choose = random.Random(f"variants {program.seed}").choice
    drawn = {
        name: Variant(
            name,
            choose(program.warps),
            choose(program.stages),
            choose([True, None]),  # Few random kernels are large enough to be so unasked.
        )
        for name in DEVICES
    }
    # Most random grids are small, and most tiles so small that few warps would be left.
    fitted = {
        name: replace(
            variant,
            few_programs=choose([True, False]),
            adjust_warps=choose([True, False]),
            split_programs=choose([True, False]),
        )
        for name, variant in drawn.items()
    }
    for name in CLUSTERED:
        if choose(range(100)) < 100 * clusters:
            fitted[name] = in_clusters(fitted[name], program, choose)
    return [fitted[device] for device in devices]


def has_clusters(target: Any) -> bool:
    return bool(target.backend == "cuda" and target.arch >= 90)


def load_kernel(source: str, path: Path) -> Any:
    path.write_text(source)
    return runpy.run_path(str(path))["kernel"]


def word(value: int | Pointer | np.ndarray) -> int:
    if isinstance(value, int):
        return value % (2**32 if -(2**31) <= value < 2**31 else 2**64)
    return value.address if isinstance(value, Pointer) else value.ctypes.data


class Trial:
    """One kernel, and what the checked interpreter makes of it."""

    def __init__(self, program: Program, folder: Path, on_running: Callable[[], object]) -> None:
        self.program, self.on_running = program, on_running
        self.kernel = reference = load_kernel(program.source, folder / "random_kernel.py")
        if program.reference_source != program.source:
            reference = load_kernel(program.reference_source, folder / "reference.py")
        try:
            self.expected, self.interpreted = self.launch(reference, Variant("interpreter"))
        except KernelFault as fault:
            if "overflow:" in str(fault):
                raise Unfit from fault
            raise

    def launch(self, kernel: Any, variant: Variant) -> tuple[Arrays, Any]:
        arrays, options = new_arrays(self.program), variant.options | self.program.options
        if variant.device == "cuda":
            if not has_clusters(despina.devices.gpu_target(0)):
                options["num_ctas"] = 1
            launch = CardLaunch(self.program, arrays)
            compiled = launch.start(kernel, options)
            self.on_running()
            launch.finish()
            return arrays, compiled
        tick = CPU_TICK if variant.device in ("cpu", "opencl") else 0
        values = host_arguments(self.program, arrays, tick)
        with despina.use_device(variant.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*negative quotient")
            return arrays, kernel[self.program.grid](**values, **options)

    def interpret_optimised(self) -> tuple[Arrays, str]:
        arrays = new_arrays(self.program)
        words = [
            word(value)
            for value in host_arguments(self.program, arrays).values()
            if not (isinstance(value, int) and value == 1)  # That one became a constant.
        ]
        tiles = self.interpreted.asm["optimised"]
        return arrays, _native.check.false_fact(tiles, (*self.program.grid, 1), words)

    def assemble(self, variant: Variant) -> bytes:
        values = host_arguments(self.program, new_arrays(self.program))
        options = variant.options | self.program.options
        with despina.use_device(random.Random(self.program.seed).choice(list(SHARED_BYTES))):
            return self.kernel.warmup(**values, **options, grid=(1,)).asm["cubin"]

    def crowding(self, variant: Variant, compiled: Any) -> str:
        """The simulator has room for any number of programs, so this stands in for a hang."""
        if not self.program.crowd_waits or variant.device not in SHARED_BYTES:
            return ""
        crowd, shared = self.program.crowd, compiled.metadata.shared
        if crowd * (shared + 1024) <= SHARED_BYTES[variant.device]:
            return ""
        return f"{crowd} programs with {shared} bytes of shared memory each do not fit together"

    def swelling(self, variant: Variant, compiled: Any) -> str:
        """Code that repeats its work gives right values, so only its length shows it."""
        if not self.program.work or variant.device not in SHARED_BYTES:
            return ""
        share = self.program.work // (32 * variant.num_warps)
        instructions = compiled.asm["ptx"].count(";")
        if instructions <= MOST_INSTRUCTIONS * share:
            return ""
        return f"{instructions} instructions compute {share} elements"

    def complaints(self, variant: Variant) -> dict[str, str]:
        """By kind. Those that are empty do not hold."""
        if variant.device == PTXAS:
            self.assemble(variant)
            return {}
        if variant.device == ANALYSIS:
            actual, false_fact = self.interpret_optimised()
            first = {"false fact": false_fact}
        else:
            actual, compiled = self.launch(self.kernel, variant)
            first = {
                "crowded out": self.crowding(variant, compiled),
                "swollen": self.swelling(variant, compiled),
            }
        return first | {"wrong": difference(self.program, actual, self.expected)}

    def disagreement(self, variant: Variant) -> Disagreement | None:
        try:
            complaints = self.complaints(variant)
        except (despina.DespinaError, ValueError) as error:
            complaints = {type(error).__name__: getattr(error, "error_message", "") or str(error)}
        found = (Disagreement(variant, kind, text) for kind, text in complaints.items() if text)
        return next(found, None)


@contextlib.contextmanager
def trial_of(program: Program, on_running: Callable[[], object] = lambda: None) -> Iterator[Trial]:
    """Raises Unfit, or whatever the interpreter raises.

    `on_running` is called when a GPU has been given the kernel, and is about to be waited for.
    """
    with tempfile.TemporaryDirectory() as folder:
        yield Trial(program, Path(folder), on_running)


def first_disagreement(program: Program, variants: Sequence[Variant]) -> Disagreement | None:
    with trial_of(program) as trial:
        return next(filter(None, map(trial.disagreement, variants)), None)
