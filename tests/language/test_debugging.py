"""Under TRITON_INTERPRET=1, pdb, `print` and f-strings see live tiles."""

import _thread
import os
import subprocess
import sys
import textwrap
import threading
import time

import ml_dtypes
import numpy as np
import pytest
from language_support import kernel_from, result_of

import despina
import despina.language as tl
from despina.errors import KernelFault
from despina.log import KernelWarning


@pytest.fixture(autouse=True)
def interpreting(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def test_print_shows_whole_tiles_and_scalars(capsys):
    @despina.jit
    def kernel(x, scale):
        row = tl.load(x + tl.program_id(0) * 2 + tl.arange(0, 2)) * scale
        print(f"program {tl.program_id(0)} has {row}, or {tl.sum(row):.2f} in all", row.shape)
        print("first", row.handle.data[0], end="!\n")

    kernel[(2,)](np.arange(4, dtype=ml_dtypes.bfloat16), 0.5)
    assert capsys.readouterr().out.splitlines() == [
        "program 0 has [0.  0.5], or 0.50 in all (2,)",
        "first 0.0!",
        "program 1 has [1.  1.5], or 2.50 in all (2,)",
        "first 1.0!",
    ]


def test_subscripts_and_any_sizes_are_live_too(capsys):
    @despina.jit
    def kernel(i):
        tile = tl.arange(0, 6).reshape(2, 3)
        tile[i, 1:] += 10
        print(tile[i], tl.sum(tile))

    kernel[(1,)](-1)
    assert capsys.readouterr().out == "[ 3 14 15] 35\n"
    with pytest.raises(KernelFault, match="index out of range"):
        kernel[(1,)](2)


@despina.aggregate
class Span:
    start: tl.tensor
    LENGTH: tl.constexpr

    @despina.jit
    def offsets(self):
        return self.start + tl.arange(0, self.LENGTH)


@despina.jit
def larger(a, b):
    if a > b:
        return a
    return b


@despina.jit
def varied(x, out, counts, n, SHOW: tl.constexpr):
    side = Span(tl.program_id(0) * 0, 16).offsets()
    tile = tl.load(x + side[:, None] * 16 + side, side < n, 0)
    total = tl.zeros((16, 16), tl.float32)
    for step in range(5, 0, -2):
        if step == 3:
            continue
        total += tl.dot(tile, tl.trans(tile)) * (step // -2 if step > 1 else 2)
    while (n := n - 4) > 0:
        total += tl.reduce(tile, 1, larger)[:, None] + tl.cumsum(tile, 0) + tl.sort(tile)
    for _ in tl.static_range(2):
        tl.atomic_add(counts + side % 2, 1)
    SHOW(total)
    tl.store(out + side[:, None] * 16 + side, total.to(tl.float8e5).to(tl.float32) + total)


@despina.jit
def loudly(value):
    print(value.dtype)


@despina.jit
def quietly(value):
    pass


def test_the_values_are_those_of_a_compiled_kernel(capsys):
    x = np.random.default_rng(0).integers(-3, 4, (16, 16)).astype(np.float16)
    results = []
    for show in (quietly, loudly):
        results.append((np.zeros((16, 16), np.float32), np.zeros(2, np.int32)))
        kernel = varied[(2,)](x, *results[-1], 11, show)
        assert ("dot" in kernel.asm["tiles"]) == (show is quietly)
    assert capsys.readouterr().out == "fp32\n" * 2
    for compiled, stepped in zip(*results, strict=True):
        assert compiled.any()
        np.testing.assert_array_equal(stepped, compiled)


def test_a_bad_address_and_a_failed_assertion_are_errors():
    @despina.jit
    def kernel(x, address):
        print("here")
        assert address != 0, "no address"
        tl.store(x, tl.load(address.to(tl.pointer_type(tl.float32))))

    with pytest.raises(KernelFault, match="no address"):
        kernel[(1,)](np.zeros(1, np.float32), 0)
    with pytest.raises(KernelFault, match="out of bounds"):
        kernel[(1,)](np.zeros(1, np.float32), 64)


def test_lanes_out_of_bounds_are_skipped():
    @despina.jit
    def kernel(x, out):
        print("here")
        at = tl.arange(0, 8)
        row = tl.load(x + at, at != 1, 7)
        tl.store(tl.where(at < 4, out + at, x + at), row)
        tl.atomic_add(out + 2 + at, 10)

    memory = np.full(32, 9, np.int32)
    x, out = (np.frombuffer(memoryview(memory[at : at + 4]), np.int32) for at in (0, 16))
    with pytest.warns(KernelWarning, match="out of bounds"):
        kernel[(1,)](x, out)
    assert list(memory) == [9] * 16 + [9, 7, 19, 19] + [9] * 12


@pytest.mark.parametrize("stop", ["breakpoint()", "import pdb; pdb.set_trace()"])
def test_pdb_steps_through_the_source(tmp_path, stop):
    script = tmp_path / "script.py"
    source = f"""
        import numpy as np, despina, despina.language as tl

        @despina.jit
        def kernel(x):
            doubled = tl.load(x + tl.arange(0, 2)) * 2
            {stop}
            shifted = doubled + 1
            tl.store(x + tl.arange(0, 2), shifted)

        x = np.array([1234, 5])
        kernel[(1,)](x)
        print("result", x)
        """
    script.write_text(textwrap.dedent(source))
    commands = "until 9\np shifted\np tl.sum(doubled * 10)\nc\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, script], input=commands, text=True, env=environment, timeout=100
    )
    assert "-> tl.store(x + tl.arange(0, 2), shifted)" in printed
    assert "tensor([2469   11], dtype=int64)" in printed and "tensor(24780, " in printed
    assert "result [2469   11]" in printed


@pytest.mark.filterwarnings("ignore::despina.log.KernelWarning")
@pytest.mark.parametrize("access", ["tl.atomic_poll(far, 1)", "tl.map_elementwise(fetch, far)"])
def test_a_bad_address_within_a_wait_or_a_mapped_function_is_an_error(access):
    body = f"print()\nfar = out + (1 << 60) + tl.arange(0, 2)\n{access}"
    kernel = kernel_from(body, "out", fetch=kernel_from("return tl.load(at)", "at"))
    with pytest.raises(KernelFault, match="out of bounds"):
        result_of(kernel)


@pytest.mark.parametrize("write", ["tl.store", "tl.atomic_add"])
def test_a_read_only_array_is_read_but_not_written(write):
    kernel = kernel_from(f"print()\n{write}(out, tl.load(x) + 1)", "out, x")
    frozen = np.frombuffer(bytes(4), np.int32)
    assert result_of(kernel, frozen) == 1
    with pytest.raises(ValueError, match="`out` of kernel: the array is read-only"):
        kernel[(1,)](frozen, frozen)
    assert frozen == 0


def test_a_plain_function_that_prints_sees_tiles(capsys):
    def print_if(text, condition):
        if condition:
            print(text)

    body = "print_if(f'has {tl.arange(0, 2)}', tl.program_id(0) == 1)"
    kernel_from(body, print_if=print_if)[(2,)]()
    assert capsys.readouterr().out == "has [0 1]\n"


def test_print_takes_hex_and_percent_formats(capsys):
    kernel_from("print('n', n, hex=True)\nprint('%03d' % n)", "n")[(1,)](26)
    assert capsys.readouterr().out.splitlines() == ["pid (0, 0, 0)  n: [0x1a]", "026"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tl.store(out, (n * 10).to(tl.int8) + limits(n)[0])", 130),
        ("tl.store(out, tl.sum(tl.arange(0, limits(n)[1])))", 6),
        ("for _ in range(0, 4, n - 3):\n    tl.store(out, 1)", 0),
        (
            """
            for turn in range(2):
                if turn == 0:
                    AMOUNT: tl.constexpr = 1
                    tl.atomic_add(out, AMOUNT)
                else:
                    AMOUNT: tl.constexpr = 20
                    tl.atomic_add(out, AMOUNT)
            """,
            21,
        ),
    ],
)
@pytest.mark.parametrize("first", ["pass", "print()"])
def test_printing_changes_no_result(first, body, expected):
    limits = kernel_from("if n > 2:\n    return 100, 4\nreturn 0, 4", "n")
    kernel = kernel_from(f"{first}\n{textwrap.dedent(body)}", "out, n", limits=limits)
    assert result_of(kernel, 3) == expected


def test_other_threads_and_signals_get_their_turn_during_a_wait():
    kernel = kernel_from("print()\ntl.atomic_poll(out, 1, timeout_ns=60 * 10**9)", "out")
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, _thread.interrupt_main).start()
        result_of(kernel)
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("read", ["tl.atomic_load(out)", "tl.atomic_add(out, 0)"])
def test_a_wait_for_a_later_program_is_an_error(read):
    body = f"print()\nwhile {read} + tl.program_id(0) == 0:\n    pass\ntl.atomic_store(out, 1)"
    with pytest.raises(KernelFault, match="no later program starts"):
        result_of(kernel_from(body, "out"), grid=(2,))


def test_a_loop_whose_progress_is_in_memory_is_not_stuck():
    body = """
        print()
        while tl.load(out + 1) == 0:
            if tl.atomic_add(out, 1) == 299:
                tl.store(out + 1, 1)
            while tl.load(out + 2) == 0:
                break
    """
    assert list(result_of(kernel_from(body, "out"), count=3)) == [300, 1, 0]
