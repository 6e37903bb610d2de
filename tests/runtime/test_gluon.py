"""Gluon, as far as modules and hosts need it before a launch."""

import importlib

import numpy as np
import pytest
from runtime_support import fresh_put


def test_gluon_can_be_defined_but_not_launched():
    from despina.experimental import gluon
    from despina.experimental.gluon import language as gl
    from despina.experimental.gluon.language.extra import libdevice
    from despina.experimental.gluon.language.nvidia.ampere import async_copy

    @gluon.jit(do_not_specialize=["n"])
    def kernel(out, n, LAYOUT: gl.constexpr):
        async_copy.commit_group()
        gl.store(out + gl.arange(0, 32, LAYOUT), libdevice.tanh(n))

    assert kernel.is_gluon() and not fresh_put().is_gluon() and kernel.constexprs == [2]
    with pytest.raises(NotImplementedError, match="kernel is written in Gluon"):
        kernel[(1,)](np.zeros(32, "f4"), 2.0, gl.BlockedLayout([1], [32], [4], [0]))
    for name in ("language.nvidia.hopper", "nvidia.blackwell", "language.amd.cdna4"):
        with pytest.raises(ImportError, match="Gluon"):
            importlib.import_module(f"despina.experimental.gluon.{name}")
    with pytest.raises(ImportError):
        from despina.experimental.gluon.language.nvidia import hopper  # noqa: F401


def test_the_host_can_make_its_descriptors():
    from despina.experimental import gluon
    from despina.experimental.gluon.language._layouts import NVMMASharedLayout
    from despina.experimental.gluon.nvidia.hopper import TensorDescriptor
    from despina.runtime.jit import mangle_type

    assert gluon.nvidia.hopper.TensorDescriptor is TensorDescriptor
    array, layout = np.zeros((32, 64), "f2"), NVMMASharedLayout(128, 16)
    descriptor = TensorDescriptor.from_tensor(array, [8, 64], layout)
    assert (descriptor.shape, descriptor.strides) == ((32, 64), [64, 1])
    assert mangle_type(descriptor) == f"tensordesc<fp16[8, 64],{layout!r}>"
    with pytest.raises(ValueError, match="32 bits cannot have"):
        TensorDescriptor.from_tensor(array.astype("f4"), [8, 64], layout)
    with pytest.raises(ValueError, match="must be positive"):
        TensorDescriptor(array, (32, 64), (64, 1), [8, 0], layout)
    with pytest.raises(NotImplementedError, match="Gluon"):
        NVMMASharedLayout.get_default_for([8, 64], gluon.language.float16)
