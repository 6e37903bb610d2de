"""What libraries reach for behind Triton's interface."""

import copy
import gc
import importlib
import importlib.util
import os
import runpy
from collections import defaultdict, namedtuple
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from runtime_support import fresh_add, fresh_put, python

import despina
import despina.language as tl
from despina import knobs
from despina.runtime import cache

jit = importlib.import_module("despina.runtime.jit")
Pair = namedtuple("Pair", "left right")


@pytest.fixture
def compilations():
    """The arguments of each call of the compilation listener."""
    heard = []
    with knobs.compilation.scope():
        knobs.compilation.listener = lambda **told: heard.append(SimpleNamespace(**told))
        yield heard


def stand_in(address=0, **more):
    return SimpleNamespace(dtype=np.dtype("f4"), data_ptr=lambda: address, **more)


def precompile(fn, *args, **kwargs):
    """As a tuner does it, step by step."""
    kernels, keys, target, backend, binder = fn.device_caches[0]
    named, pairs, options = binder(*args, **kwargs)
    key = jit.compute_cache_key(keys, pairs, options)
    parsed, *described = fn._pack_args(backend, kwargs, named, pairs, options)
    kernels[key] = fn.compile(fn.ASTSource(fn, *described), target=target, options=vars(parsed))
    return kernels[key]


@despina.jit
def varied(out, x: tl.const, pair, flag, scale, nothing, KIND: tl.constexpr):
    tl.store(out, (tl.load(x) * scale + pair.left + pair.right[0]).to(KIND))


@pytest.mark.parametrize("where", ["cpu", "sm_90"])
def test_a_launch_runs_what_was_compiled_step_by_step(where):
    out, x = np.zeros(1, "f4"), np.ones(1, "f4")
    with despina.use_device(where):
        for left in (1, 7, -16):
            arguments = out, x, Pair(left, (32,)), True, 2.0, None, tl.float16
            made = precompile(varied, *arguments, num_warps=2, debug=False)
            assert varied[(1,)](*arguments, num_warps=2) is made
            assert out[0] == left + 34
            assert made.hash == despina.jit(varied.fn)[(1,)](*arguments, num_warps=2).hash


def test_the_binder_describes_arguments():
    binder = fresh_add().device_caches[0][4]
    named, pairs, options = binder(stand_in(), stand_in(1), y=None, n=-3, num_warps=2)
    assert list(named) == ["out", "x", "y", "n", "BLOCK"]
    assert pairs == [
        ("*fp32", "D"),
        ("*fp32", ""),
        ("constexpr", None),
        ("i32", ""),
        ("constexpr", 64),
    ]
    assert options == {"num_warps": 2}


def test_keys_are_text_but_tell_apart_constants_that_print_alike():
    class Factor:
        def __init__(self, value):
            self.amount = value

        def __repr__(self):
            return "factor"

    @despina.jit
    def put(out, FACTOR: tl.constexpr):
        tl.store(out, FACTOR.amount)

    out = np.zeros(1, "i4")
    for value in (3, 4):
        put[(1,)](out, Factor(value))
        assert out[0] == value
    assert all("('constexpr', factor)" in key for key in put.device_caches[0][0])


def test_a_function_argument_whose_text_is_replaced_is_compiled_again():
    @despina.jit
    def number():
        return 3

    @despina.jit
    def put(out, function: tl.constexpr):
        tl.store(out, function())

    out = np.zeros(1, "i4")
    put[(1,)](out, number)
    number._unsafe_update_src(number.src.replace("3", "4"))
    put[(1,)](out, number)
    assert out[0] == 4


def test_a_constexpr_that_is_changed_in_place_is_compiled_in():
    number = tl.constexpr(3)

    @despina.jit
    def put(out):
        tl.store(out, number)

    out = np.zeros(1, "i4")
    for value in (3, 4, 5):
        number.value = value
        put[(1,)](out)
        assert out[0] == value


def test_a_shape_may_be_whole_or_spread():
    assert tl.core._unwrap_iterable(((2, 4),)) == tl.core._unwrap_iterable((2, 4)) == (2, 4)
    assert tl.core._unwrap_iterable((2,)) == (2,)


def test_kernels_can_be_dropped_and_counted():
    put, out = fresh_put(), np.zeros(1, "i4")
    first = put[(1,)](out, 5)
    kernels = put.device_caches[0][0]
    del kernels[next(iter(kernels))]
    assert put[(1,)](out, 5) is not first
    put.device_caches = defaultdict(put.create_binder)
    put[(1,)](out, 5)
    assert len(put.device_caches[0][0]) == 1


def test_a_warm_up_with_stand_ins_leaves_nothing_to_compile(compilations):
    add, out, x = fresh_add(), np.zeros(64, "f4"), np.ones(65, "f4")[1:]
    with despina.use_device("sm_90"):
        warm = add.warmup(stand_in(), stand_in(1), stand_in(1), 64, grid=(1,))
        assert add[(1,)](out, x, x, 64) is warm
        assert len(compilations) == 1
        # Once a launch has worked in place, other specialisations are expected to.
        add[(1,)](out, out, x, 64)
        add.warmup(stand_in(), stand_in(), stand_in(1), 2, grid=(1,))
        count = len(compilations)
        add[(1,)](out, out, x, 5)
        assert len(compilations) == count
        assert out[:6].tolist() == [4] * 5 + [3]
        with pytest.raises(ValueError, match="no memory"):
            add[(1,)](out, stand_in(1), x, 64)


def test_a_warm_up_foresees_wide_offsets():
    @despina.jit
    def look_up(out, table, row):
        tl.store(out + tl.program_id(0) * 4096, tl.load(table + tl.load(row).to(tl.int32) * 4096))

    def is_wide(table, programs):
        kernel = despina.jit(look_up.fn).warmup(stand_in(), table, stand_in(), grid=(programs,))
        return kernel.options.wide_offsets

    assert not is_wide(stand_in(), 1)
    assert is_wide(stand_in(ptr_range=lambda: 2**40), 1)
    assert is_wide(stand_in(), 2**20)


def test_hooks_hear_of_what_triton_would_compile(monkeypatch, compilations):
    put, out, heard = fresh_put(), np.zeros(1, "i4"), []

    def hook(*, key, fn, compile, **rest):
        heard.append((fn.jit_function.device_caches[compile["device"]][0][key], compile))

    monkeypatch.setattr(jit, "serialize_specialization_data", lambda *described: "replaced")
    with knobs.runtime.scope():
        knobs.runtime.jit_post_compile_hook = hook
        kernel = put[(1,)](out, 5)
        put[(1,)](out, -5)
    assert out[0] == -5
    assert [(each, told["specialization_data"]) for each, told in heard] == [(kernel, "replaced")]
    assert len(compilations) == 2


def test_a_launch_runs_what_was_preloaded():
    @despina.jit
    def double(x):
        return 2 * x

    @despina.jit
    def apply(out, values, function: tl.constexpr, KIND: tl.constexpr):
        tl.store(out, function(values[0] + values[1]).to(KIND))

    arguments, records = (np.zeros(1, "i4"), (3, 1), double, tl.int16), []
    with knobs.runtime.scope():
        knobs.runtime.jit_cache_hook = lambda compile, **rest: records.append(compile) or True
        assert apply[(1,)](*arguments) is None
    preloaded = apply.preload(records[0]["specialization_data"])
    assert apply[(1,)](*arguments) is preloaded
    assert arguments[0][0] == 8


def test_the_listener_tells_hits_from_misses(compilations, tmp_path, monkeypatch):
    monkeypatch.setenv("DESPINA_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        source = despina.ASTSource(fresh_put(), {"out": "*i32", "value": "i32"})
        despina.compile(source, despina.GPUTarget("cuda", 80, 32))
    miss, hit = compilations
    assert (miss.cache_hit, hit.cache_hit, miss.metadata["name"]) == (False, True, "put")
    assert miss.times.total > miss.times.total_lowering > hit.times.total_lowering == 0
    assert miss.times.store_results > hit.times.store_results == 0


def test_a_library_can_come_between_a_miss_and_its_compilation(monkeypatch):
    put, out, misses = fresh_put(), np.zeros(1, "i4"), []
    original = despina.JITFunction._do_compile

    def watched(self, key, signature, device, constexprs, options, attrs, warmup):
        misses.append((signature["value"], device, warmup))
        return original(self, key, signature, device, constexprs, options, attrs, warmup)

    monkeypatch.setattr(despina.JITFunction, "_do_compile", watched)
    put[(1,)](out, 5)
    put[(1,)](out, 6)
    put.compile = lambda source, target, options: f"{source.name} on {options['num_warps']} warps"
    assert put.warmup(out, 2.0, grid=(1,), num_warps=2) == "put on 2 warps"
    put.compile = lambda *args, **kwargs: despina.JITFunction.compile(put, *args, **kwargs)
    put[(1,)](out, 16)
    assert out[0] == 16
    assert misses == [("i32", 0, False), ("fp32", 0, True), ("i32", 0, False)]


def test_loading_is_announced():
    events, names = [], [f"kernel_{event}_hook" for event in ("load_start", "load_end", "unload")]
    with knobs.runtime.scope():
        for name in names:
            setattr(knobs.runtime, name, lambda *told, name=name: events.append((name, told[2])))
        fresh_put()[(1,)](np.zeros(1, "i4"), 5)
    gc.collect()
    assert events == [(name, "put") for name in names]


def test_a_kernel_is_unloaded_once_and_by_the_process_that_loaded_it():
    unloaded, out = [], np.zeros(1, "i4")
    with knobs.runtime.scope():
        knobs.runtime.kernel_unload_hook = lambda *told: unloaded.append(told[2])
        kernel = fresh_put().warmup(out, 5, grid=(1,))
    copy.copy(kernel).__del__()
    with mock.patch("os.getpid", return_value=0):
        kernel.__del__()
    assert not unloaded
    kernel.__del__()
    kernel.__del__()
    assert unloaded == ["put"]
    kernel[(1,)](out, 6)
    assert out[0] == 6


FIVE = tl.constexpr(5)


def test_only_constants_count_as_used_globals():
    put = fresh_put()

    @despina.jit
    def kernel(out):
        put(out, tl.abs(FIVE))

    kernel[(1,)](np.zeros(1, "i4"))
    assert [name for name, _ in kernel.used_global_vals] == ["FIVE"]


def test_editing_a_helper_changes_its_callers_key():
    put = fresh_put()

    @despina.jit
    def kernel(out):
        put(out, 1)

    before = kernel.cache_key
    put._unsafe_update_src(put.src.replace("store(out,", "store(out + 1,"))
    assert kernel.cache_key != before


def test_moving_a_kernel_changes_its_cache_key_but_not_its_tuning(tmp_path):
    kernels = []
    for blank_lines in (0, 1):
        path = tmp_path / f"moved{blank_lines}.py"
        path.write_text("\n" * blank_lines + "def kernel(out):\n    pass\n")
        kernels.append(despina.jit(runpy.run_path(str(path))["kernel"]))
    first, second = kernels
    assert first.cache_key != second.cache_key and first.text_key == second.text_key


def test_knobs_and_their_scopes(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", "/first")
    with knobs.cache.scope(), knobs.amd.scope():
        knobs.cache.dir, knobs.cache.manager_class = "/second", cache.RemoteCacheManager
        knobs.amd.use_async_copy = True
        del knobs.cache.dir
        assert os.environ["TRITON_CACHE_DIR"] == knobs.cache.dir == "/second"
        assert (knobs.amd.use_async_copy, knobs.cache.manager_class) == (
            True,
            cache.RemoteCacheManager,
        )
    assert (knobs.cache.dir, knobs.cache.manager_class) == ("/first", None)
    assert knobs.amd.use_async_copy is None
    monkeypatch.setattr(knobs, "propagate_env", False)
    knobs.cache.dir = "/third"
    assert os.environ["TRITON_CACHE_DIR"] == "/third"
    knobs.cache.dir = knobs.env
    assert knobs.cache.dir == "/first"


class Shelf(cache.RemoteCacheBackend):
    files = {}  # noqa: RUF012

    def get(self, filenames):
        return {name: self.files[name] for name in filenames if name in self.files}

    def put(self, filename, data):
        self.files[filename] = data


@pytest.mark.parametrize("kind", [None, cache.RemoteCacheManager])
def test_cache_managers_keep_groups_whole(kind, tmp_path):
    with knobs.cache.scope():
        knobs.cache.dir = tmp_path
        knobs.cache.manager_class, knobs.cache.remote_manager_class = kind, Shelf
        manager = cache.get_cache_manager("00ff")
        assert manager.get_file("a") is manager.get_group("all") is None
        group = {"a": manager.put("é", "a"), "b": manager.put(b"\0", "b")}
        manager.put_group("all", group)
        assert cache.get_cache_manager("00ff").get_group("all") == group
        assert Path(manager.get_file("a")).read_bytes() == "é".encode()
        os.remove(group["b"])
        assert (manager.get_group("all") is None) == (kind is None)


def test_the_cache_has_a_name_that_pytorch_can_bundle(tmp_path, monkeypatch):
    monkeypatch.delenv("DESPINA_CACHE_DIR", raising=False)
    for folder, expected in (("new", "DESPINA"), ("old", "despina")):
        (tmp_path / "old/despina").mkdir(parents=True, exist_ok=True)
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / folder))
        source = despina.ASTSource(fresh_put(), {"out": "*i32", "value": "i32"})
        despina.compile(source, despina.GPUTarget("cuda", 80, 32))
        [place] = (tmp_path / folder).iterdir()
        assert place.name == expected and any(place.iterdir())


def test_a_module_can_be_loaded_by_hand(tmp_path):
    script = tmp_path / "by_hand.py"
    script.write_text(
        "import importlib.util, triton\n"
        "for name, wanted in ('language.extra.libdevice', 'cbrt'), ('knobs', 'amd'):\n"
        "    spec = importlib.util.find_spec('triton.' + name)\n"
        "    module = importlib.util.module_from_spec(spec)\n"
        "    spec.loader.exec_module(module)\n"
        "    print(hasattr(module, wanted))\n"
    )
    assert python("-m", "despina", "run", script).stdout.split() == ["True", "True"]


def test_disassembly_is_read_from_cuobjdump(tmp_path, monkeypatch):
    tool = tmp_path / "cuobjdump"
    listing = "release 12.9\n\t\tFunction : put\n  /*0000*/   MOV R1, R2 ;  /* 0x1 */\n  /* 0x2 */"
    tool.write_text(f"#!/bin/sh\necho '{listing}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("TRITON_CUOBJDUMP_PATH", str(tool))
    assert despina.tools.disasm.get_sass(b"cubin") == "Function:put\n\tMOV R1, R2;\n"
    assert knobs.nvidia.cuobjdump.version == "12.9"
