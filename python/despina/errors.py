"""The exceptions that Despina raises. The native core's exceptions arrive as these too."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple


class SourceFrame(NamedTuple):
    """One step in a chain of jit calls."""

    file: str
    function: str
    line: int
    column: int
    """From 0, in bytes of UTF-8."""
    text: str | None = None
    """The line itself; read from the file when absent."""
    within_function: tuple[int, int] | None = None
    """The line and column counted from the function's `def`."""

    def describe(self) -> str:
        import linecache

        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        if self.within_function:
            heading += " at {}:{}:".format(*self.within_function)
        text = linecache.getline(self.file, self.line) if self.text is None else self.text
        if not text.strip():
            return heading
        before = text.encode()[: self.column].decode(errors="ignore").lstrip()
        padding = "".join(character if character == "\t" else " " for character in before)
        return f"{heading}\n    {text.strip()}\n    {padding}^"


def _with_frames(title: str, frames: tuple[SourceFrame, ...], message: str) -> str:
    if not frames:
        return message
    shown = [frame.describe() for frame in reversed(frames)]
    if len(shown) > 12:
        shown[6:-6] = [f"  ... {len(shown) - 12} more calls ..."]
    return "\n".join([title, *shown, message])


class DespinaError(Exception):
    """The base of all of Despina's exceptions."""


TritonError = DespinaError


class CompilationError(DespinaError):
    """A kernel is wrong, exceeds a stated limit, or needs what its target lacks.

    `frames` is the chain of jit calls, innermost first.
    """

    def __init__(
        self,
        src: str | None = None,
        node: Any = None,
        error_message: str | None = None,
        frames: Iterable[tuple[Any, ...]] = (),
    ) -> None:
        self.src = src
        self.node = node
        self.error_message = error_message
        self.frames = tuple(SourceFrame(*frame) for frame in frames)
        self.message = _with_frames("cannot compile this kernel", self.frames, error_message or "")
        super().__init__(src, node, error_message, self.frames)

    def __str__(self) -> str:
        return self.message


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` failed."""


class UnsupportedLanguageConstruct(CompilationError):
    """The kernel uses Python that is not part of the language."""


class KernelFault(DespinaError, RuntimeError):
    """A running kernel failed an assertion, or checked mode caught it in a mistake.

    `frames` is the chain of jit calls, innermost first.
    """

    def __init__(self, error_message: str, frames: Iterable[tuple[Any, ...]] = ()) -> None:
        self.error_message = error_message
        self.frames = tuple(SourceFrame(*frame) for frame in frames)
        self.message = _with_frames("a kernel went wrong", self.frames, error_message)
        super().__init__(error_message, self.frames)

    def __str__(self) -> str:
        return self.message


class OutOfResources(DespinaError):
    """A kernel needs more of the resource `name` than the device has."""

    def __init__(self, required: int, limit: int, name: str, detail: str = "") -> None:
        self.required = required
        self.limit = limit
        self.name = name
        self.detail = detail
        super().__init__(required, limit, name, detail)

    def __str__(self) -> str:
        summary = f"out of resource: {self.name}, Required: {self.required}, limit: {self.limit}"
        return f"{summary}\n{self.detail or 'Use smaller tiles, or fewer stages or warps.'}"


class ToolError(DespinaError, RuntimeError):
    """An outside tool or driver is absent, unfit, or refused the work."""


class PTXASError(ToolError):
    """The assembler refused a kernel."""

    def __init__(self, error_message: str = "") -> None:
        self.error_message = error_message
        super().__init__(error_message)


class AutotunerError(DespinaError):
    """The autotuner was left with no configuration to run."""


class InternalError(DespinaError):
    """A fault in Despina itself."""
