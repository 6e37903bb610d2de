"""Comparing arrays from any library."""

from __future__ import annotations

from typing import Any

from despina.runtime import arrays


def _as_numpy(values: Any) -> Any:
    import numpy

    if arrays.is_instance(values, "torch", "Tensor"):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    found = values.get() if arrays.is_instance(values, "cupy", "ndarray") else numpy.asarray(values)
    is_narrow_float = found.dtype.type.__module__.startswith("ml_dtypes")
    return found.astype(numpy.float32) if is_narrow_float else found


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Raises AssertionError unless each element of `x` is within `atol + rtol * |y|` of `y`'s.

    The defaults are 0.01 and 0. Either may be a function of `x`'s dtype. NaN equals NaN.
    """
    import numpy

    def resolved(tolerance: Any, default: float) -> Any:
        if callable(tolerance):
            return tolerance(getattr(x, "dtype", None))
        return default if tolerance is None else tolerance

    numpy.testing.assert_allclose(
        _as_numpy(x), _as_numpy(y), resolved(rtol, 0), resolved(atol, 0.01), err_msg=err_msg
    )
