"""`triton.runtime.errors` and `triton.compiler.errors`."""

from despina.errors import (
    AutotunerError,
    CompilationError,
    CompileTimeAssertionFailure,
    KernelFault,
    OutOfResources,
    PTXASError,
    TritonError,
    UnsupportedLanguageConstruct,
)

InterpreterError = KernelFault

__all__ = [
    "AutotunerError",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "InterpreterError",
    "OutOfResources",
    "PTXASError",
    "TritonError",
    "UnsupportedLanguageConstruct",
]
