"""Runs a generated kernel on several devices and says where one differs from the interpreter."""

import functools
import random
import runpy
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import despina
from despina import _native
from despina.errors import KernelFault, OutOfResources
from fuzz.program import Buffer, Program
from fuzz.values import INPUT_BOUND

#: Not a device: the optimised kernel is interpreted, and the access analysis held to its values.
ANALYSIS = "analysis"
#: Nor is this: the PTX for one of the simulated targets must assemble.
PTXAS = "ptxas"
AMD = ("gfx90a", "gfx942", "gfx1100")
DEVICES = (ANALYSIS, "cpu", "sm_80", "sm_90", "cuda", PTXAS, "opencl", *AMD)
#: What outputs hold at first. It is within every bound, and unlike the zero of a masked lane.
UNWRITTEN = 1


@dataclass(frozen=True)
class Variant:
    device: str
    num_warps: int = 4
    num_stages: int = 3
    persistent: bool | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "device"}


@dataclass(frozen=True)
class Disagreement:
    variant: Variant
    #: "wrong", or the name of what was raised.
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"{self.variant}: {self.kind}: {self.detail}"


class Unfit(Exception):
    """The kernel has a fault that its generator may commit: an overflow that reaches a mask."""


def variants_of(seed: int, devices: Sequence[str]) -> list[Variant]:
    choose = random.Random(f"variants {seed}").choice
    drawn = {
        name: Variant(
            name,
            choose([1, 2, 4, 4, 4, 4, 8, 8, 8, 16]),
            choose([1, 2, 3, 3, 4]),
            True if seed % 4 < 2 else None,  # Few random kernels are large enough to be so unasked.
        )
        for name in DEVICES
    }
    return [drawn[device] for device in devices]


def aligned(buffer: Buffer) -> np.ndarray:
    width = np.dtype(buffer.dtype.numpy).itemsize
    raw = np.empty((buffer.size + buffer.misalignment) * width + 16, np.uint8)
    start = -raw.ctypes.data % 16 + buffer.misalignment * width
    return raw[start : start + buffer.size * width].view(buffer.dtype.numpy)


@functools.cache
def input_array(buffer: Buffer) -> np.ndarray:
    generator = np.random.default_rng(0)
    numbers = generator.integers(-INPUT_BOUND, INPUT_BOUND + 1, buffer.size)
    if not buffer.is_bounded:
        # A third stay small, a third lie at the ends of some type's range, and the rest anywhere.
        ends = generator.choice([2**7, 2**8, 2**15, 2**16, 2**31, 2**32, -(2**63)], buffer.size)
        anywhere = generator.integers(-(2**63), 2**63, buffer.size)
        kinds = generator.integers(3, size=buffer.size)
        numbers = np.choose(kinds, [numbers, ends + numbers // 3, anywhere])
    array = aligned(buffer)
    array[:] = numbers > 0 if array.dtype == np.bool_ else numbers.astype(array.dtype)
    return array


def argument(value: Buffer | int) -> Any:
    if isinstance(value, int):
        return value
    if not value.is_output:
        return input_array(value)
    array = aligned(value)
    array[:] = UNWRITTEN
    return array


class Trial:
    """One kernel, and what the checked interpreter makes of it."""

    def __init__(self, program: Program, folder: Path) -> None:
        path = folder / "random_kernel.py"
        path.write_text(program.source)
        self.program = program
        self.kernel = runpy.run_path(str(path))["kernel"]
        try:
            self.expected, self.compiled = self.launch(Variant("interpreter"))
        except KernelFault as fault:
            if "overflow:" in str(fault):
                raise Unfit from fault
            raise

    def new_arguments(self) -> dict[str, Any]:
        return {name: argument(value) for name, value in self.program.arguments.items()}

    def launch(self, variant: Variant) -> tuple[dict[str, Any], Any]:
        arguments = self.new_arguments()
        with despina.use_device(variant.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*negative quotient")
            return arguments, self.kernel[self.program.grid](**arguments, **variant.options)

    def interpret_optimised(self) -> tuple[dict[str, Any], str]:
        arguments = self.new_arguments()
        words = [
            value % 2**32 if isinstance(value, int) else value.ctypes.data
            for value in arguments.values()
            if not (isinstance(value, int) and value == 1)  # That one became a constant.
        ]
        grid = (*self.program.grid, 1)
        return arguments, _native.check.false_fact(self.compiled.asm["optimised"], grid, words)

    def assemble(self, variant: Variant) -> bytes:
        with despina.use_device("sm_90" if self.program.seed % 2 else "sm_80"):
            compiled = self.kernel.warmup(**self.new_arguments(), **variant.options, grid=(1,))
        return compiled.asm["cubin"]

    def difference(self, actual: dict[str, Any]) -> str:
        for name, buffer in self.program.arguments.items():
            if isinstance(buffer, int) or not buffer.is_output:
                continue
            got, wanted = actual[name], self.expected[name]
            if (wrong := np.flatnonzero(got != wanted)).size:
                first = wrong[:6]
                return (
                    f"{wrong.size} elements of {name}; at {first} {got[first]}, not {wanted[first]}"
                )
        return ""

    def disagreement(self, variant: Variant) -> Disagreement | None:
        try:
            if variant.device == PTXAS:
                self.assemble(variant)
                return None
            if variant.device == ANALYSIS:
                actual, false_fact = self.interpret_optimised()
                if false_fact:
                    return Disagreement(variant, "false fact", false_fact)
            else:
                actual, _ = self.launch(variant)
        except OutOfResources:
            return None
        except despina.DespinaError as error:
            detail = getattr(error, "error_message", None) or str(error)
            return Disagreement(variant, type(error).__name__, detail)
        difference = self.difference(actual)
        return Disagreement(variant, "wrong", difference) if difference else None


def first_disagreement(program: Program, variants: Sequence[Variant]) -> Disagreement | None:
    """Raises Unfit, or whatever the interpreter raises."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(program, Path(folder))
        return next(filter(None, map(trial.disagreement, variants)), None)
