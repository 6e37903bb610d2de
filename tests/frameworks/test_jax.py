"""Kernels under jax.jit, on JAX's default backend."""

import os

import numpy as np
import pytest

import despina
import despina.language as tl

# Or else JAX takes most of the GPU's memory from the tests that run beside these.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy


def call(*args, **keywords):
    return despina.jax.triton_call(*args, **keywords)


@despina.jit
def add(x, y, n, scale, out, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(
        out + offsets, tl.load(x + offsets, inside) * scale + tl.load(y + offsets, inside), inside
    )


def scaled_sum(x, y, scale=2.0, kernel=add, **constants):
    def grid(named):
        return despina.cdiv(x.size, named["BLOCK"])

    return call(x, y, x.size, scale, kernel=kernel, out_shape=x, grid=grid, **constants)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_eager_and_compiled(dtype, device):
    x = jnp.arange(60, dtype=dtype).reshape(6, 10)
    np.testing.assert_array_equal(scaled_sum(x, x, BLOCK=16), 3 * x)
    chained = jax.jit(lambda x: scaled_sum(scaled_sum(x.T, x.T, BLOCK=32), -x.T, 1.0, BLOCK=32) + 1)
    np.testing.assert_array_equal(chained(x), 2 * x.T + 1)


def test_tuning_and_heuristics():
    x = jnp.arange(100.0)
    configs = [despina.Config({"BLOCK": block}) for block in (16, 64)]
    tuned = despina.autotune(configs, ["n"], warmup=1, rep=1)(add)
    ruled = despina.heuristics({"BLOCK": lambda named: named["x"].shape[0] + 28})(add)
    for choices in ({"kernel": tuned}, {"kernel": tuned, "BLOCK": 64}, {"kernel": ruled}):
        np.testing.assert_array_equal(jax.jit(lambda x, c=choices: scaled_sum(x, x, **c))(x), 3 * x)
    assert len(tuned.cache) == 1


@despina.jit
def bump(x, count):
    tl.store(x, tl.load(x) + 1)
    tl.atomic_add(count, 1)


@despina.jit
def bump_twice_named(x, same, count):
    bump(same, count)


@pytest.mark.parametrize("kernel", [bump, bump_twice_named])
def test_aliased_and_zeroed_outputs(kernel):
    x = jnp.array([5.0, 7.0])
    shapes = {"a": x, "count": jax.ShapeDtypeStruct((), "int32")}
    choices = {"input_output_aliases": {0: 0}, "zeroed_outputs": [1], "grid": 1}
    function = jax.jit(lambda x: call(x, kernel=kernel, out_shape=shapes, **choices))
    for _ in range(3):
        result = function(x)
        assert (result["a"].tolist(), result["count"], x.tolist()) == ([6, 7], 1, [5, 7])


def test_an_input_that_a_kernel_stores_to_does_not_change():
    x, count = jnp.array([5.0]), jax.ShapeDtypeStruct((), "int32")
    assert call(x, kernel=bump, out_shape=count, zeroed_outputs=[0], grid=(1,)) == 1
    assert x.tolist() == [5]


def test_checked_mode_reports_through_xla(monkeypatch):
    monkeypatch.setenv("DESPINA_CHECK", "1")
    with pytest.raises(Exception, match=r"test_jax.py:\d+: .*out of bounds"):
        scaled_sum(jnp.ones(10), jnp.ones(9), BLOCK=16).block_until_ready()


def test_arrays_launch_directly_too():
    out = np.zeros(4, "f4")
    x = jax.device_put(np.ones(4, "f4"), jax.devices("cpu")[0])
    add[(1,)](x, x, 4, 2.0, out, 4)
    assert out.tolist() == [3] * 4
