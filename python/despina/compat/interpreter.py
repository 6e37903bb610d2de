"""`triton.runtime.interpreter`."""


class InterpretedFunction:
    """PyTorch tests kernels against this class. None is one: Despina interprets a JITFunction."""
