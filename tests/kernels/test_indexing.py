"""Subscripts of tiles, which mean what they do in NumPy."""

import re

import numpy as np
import pytest
from tile_expressions import E4M3, check, kernel_of, name_of, pointers, whole_numbers

import despina
import despina.language as tl
from despina.errors import CompilationError, KernelFault

SUBSCRIPTS = [
    "3", "-1", ":, 2", "-2, -3", "..., None, 1", "1:", ":4, 4:", ":, ::2", "1::2, 1::3", "::-1",
    ":, -2:0:-2", "2:100", "1, 2:6", "4:5, :",
]  # fmt: skip
TILES = [
    ((8, 8), np.int8),
    ((64, 64), np.float32),
    ((5, 7), np.int64),
    ((48, 80), np.float16),
    ((6, 512), np.int16),
]


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 2039).reshape(shape).astype(dtype)


def part_of(array, subscript):
    return eval(f"array[{subscript}]")


def run(body, *arguments, warps=4, **tiles):
    """Loads the tiles, runs the statements, and stores each tile back."""
    lines = [f"def kernel({', '.join(f'{name}_at' for name in tiles)}, i=0, j=0):"]
    places = {name: pointers(f"{name}_at", tile) for name, tile in tiles.items()}
    lines += [f"{name} = tl.load({place})" for name, place in places.items()]
    lines += [*body.splitlines(), *(f"tl.store({place}, {name})" for name, place in places.items())]
    kernel = kernel_of("\n    ".join(lines) + "\n")
    return kernel[(1,)](*tiles.values(), *arguments, num_warps=warps)


@pytest.mark.parametrize(("shape", "dtype"), TILES, ids=name_of)
def test_constant_subscripts(device, warps, shape, dtype):
    a = numbered(shape, dtype)
    check({f"a[{each}]": part_of(a, each).copy() for each in SUBSCRIPTS}, warps, a=a)


@pytest.mark.parametrize(("shape", "dtype"), TILES, ids=name_of)
def test_changed_copies(device, warps, shape, dtype):
    a, b = numbered(shape, dtype), whole_numbers(shape, dtype)
    expected = {}
    for each in SUBSCRIPTS:
        changed = a.copy()
        exec(f"changed[{each}] = b[{each}]")
        expected[f"c{len(expected)}"] = changed
    body = [
        f"{name} = a\n{name}[{at}] = b[{at}]" for name, at in zip(expected, SUBSCRIPTS, strict=True)
    ]
    results = {name: np.zeros_like(a) for name in expected}
    run("\n".join(body), warps=warps, a=a, b=b, **results)
    np.testing.assert_equal(results, expected)
    np.testing.assert_array_equal(a, numbered(shape, dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"), [*TILES, ((16, 32), E4M3), ((8, 40), np.bool_)], ids=name_of
)
def test_run_time_indices(device, warps, shape, dtype):
    a = whole_numbers(shape, dtype) if dtype is not np.bool_ else whole_numbers(shape, int) > 0
    body = "row = a[i]\ncolumn = a[:, j]\nb[i, j] = a[-1, j]\nb[:, i] = column\nb[-1] = row"
    for i, j in [(0, 2), (3, -1), (-4, shape[1] - 2)]:
        b, row, column = np.zeros_like(a), np.zeros_like(a[0]), np.zeros_like(a[:, 0])
        run(body, i, j, warps=warps, a=a, b=b, row=row, column=column)
        expected = np.zeros_like(a)
        expected[i, j], expected[:, i], expected[-1] = a[-1, j], a[:, j], a[i]
        assert [b.tobytes(), row.tobytes()] == [expected.tobytes(), a[i].tobytes()]
        assert column.tobytes() == a[:, j].tobytes()


def test_assignments_take_every_form_that_python_has(device):
    body = """a[0] = 0.1
a[1][2] = 7
a[2, 1:] += a[3, :-1]
a[3, 0], a[3, 1] = a[3, 1], a[3, 0]
if i > 2:
    a[:, 4] *= 2
for k in range(i):
    a[k, -1] -= k"""
    a = numbered((4, 6), np.float64)
    expected = {"a": a.copy(), "i": 3}
    exec(body, expected)
    run(body, 3, a=a)
    np.testing.assert_array_equal(a, expected["a"])


def test_subscripts_of_pointers_masks_and_unsigned_indices(device):
    body = """at = a_at + tl.arange(0, 6)
at[0] = at[i.to(tl.uint8)]
mask = a > 0
mask[1::2] = False
a = tl.load(at, mask, other=-1)
a[j.to(tl.uint64)] = j * 0.6"""
    a = np.arange(10, 16, dtype=np.int32)
    run(body, 3, 4, a=a)
    assert a.tolist() == [13, -1, 12, -1, 2, -1]


def test_an_augmented_assignment_evaluates_its_index_once(device):
    a, counter = np.zeros(4, np.int32), np.zeros(1, np.int32)
    run("a[tl.atomic_add(counter_at, 1)] += 5\ncounter += 1", a=a, counter=counter)
    assert a.tolist() == [5, 0, 0, 0]


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("a[4]", "index 4 is out of range for axis 0, which has 4"),
        ("a[0, -7] = 1", "index -7 is out of range for axis 1"),
        ("a[0, 0, 0]", "too many indices"),
        ("a[2:2]", "the slice 2:2 of an axis of 4 is empty"),
        ("a[::0]", "step cannot be zero"),
        ("a[i:]", "a slice's bound must be a constexpr"),
        ("a[0.0]", "an index must be an integer"),
        ("a[tl.arange(0, 2)]", "tl.gather takes a tile of indices"),
        ("a[0] = a", "Cannot broadcast"),
        ("a_at[0] = 1", "a pointer cannot be indexed"),
        ("pair = (a, a)\npair[0][0] = 1", "cannot be changed in place"),
    ],
)
@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
def test_mistakes(device, statement, complaint):
    with pytest.raises(CompilationError, match=re.escape(complaint)):
        run(statement, 2, a=np.zeros((4, 6), np.int32))


@pytest.mark.parametrize("statement", ["a[0] = a[i]", "a[i] = 1"])
@pytest.mark.parametrize("index", [5, -6, 2**32])
@pytest.mark.parametrize("device", ["interpreter"], indirect=True)
def test_checked_mode_reports_an_index_out_of_range(device, statement, index):
    with pytest.raises(KernelFault, match=f"index out of range: .* the index is {index} and"):
        run(statement, index, a=np.zeros((5, 2), np.int32))


@pytest.mark.parametrize("index", [5, 7, -6, 2**32])
@pytest.mark.parametrize("device", ["cpu", "sm_90", "cuda"], indirect=True)
def test_elsewhere_it_reads_the_last_element_and_changes_none(device, index):
    a, b = np.arange(1, 6, dtype=np.int32), np.zeros(1, np.int32)
    run("b[0] = a[i]\na[i] = 0", index, a=a, b=b)
    assert (a.tolist(), b[0]) == ([1, 2, 3, 4, 5], 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16], ids=name_of)
def test_a_masked_sum_keeps_its_bits(device, dtype):
    a = np.array([[-0.0, np.inf, 1e-7, np.nan], [np.nan, -np.inf, 3, 4]], dtype)
    body = "row = tl.sum(tl.where(tl.arange(0, 2)[:, None] == i, a, 0), 0)"
    for i, expected in [(0, [0.0, np.inf, 1e-7]), (2, [0, 0, 0]), (-1, [0, 0, 0])]:
        row = np.ones(4, dtype)
        run(body, i, a=a, row=row)
        assert row[:3].tobytes() == np.array(expected, dtype).tobytes()
        assert np.isnan(row[3]) == (i == 0)


@despina.jit
def substitute(x, N: tl.constexpr, BY_INDEX: tl.constexpr):
    rows = tl.arange(0, N)[:, None]
    at = x + rows * N + tl.arange(0, N)[None, :]
    a = tl.load(at)
    for i in range(1, N):
        row = a[i] if BY_INDEX else tl.sum(tl.where(rows == i, a, 0), 0)
        row += tl.sum(row[:, None] * a, 0)
        if BY_INDEX:
            a[i] = row
        else:
            a = tl.where(rows == i, row, a)
    tl.store(at, a)


@pytest.mark.parametrize("by_index", [False, True])
@pytest.mark.parametrize("n", [16, 24, 64])
def test_forward_substitution(device, warps, n, by_index):
    a = np.tril(whole_numbers((n, n), np.int32), -1)
    expected = a.copy()
    for i in range(1, n):
        expected[i] += expected[i] @ expected
    substitute[(1,)](a, n, by_index, num_warps=warps)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_the_idiom_gets_the_code_of_an_index(device):
    def instructions(by_index):
        kernel = substitute.warmup(np.zeros(16, np.int32), 64, by_index, grid=(1,), num_warps=2)
        return sorted(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]+) ", kernel.asm["ptx"], re.M))

    assert instructions(False) == instructions(True)
    assert not any(name.startswith(("selp", "shfl")) for name in instructions(True))


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_explain_says_what_each_costs(device):
    a, half, row = (np.zeros(shape, np.float32) for shape in [(64, 64), (64, 32), (64,)])
    body = "half = a[:, ::2] + a[:, 1::2]\nrow = a[i]"
    text = run(body, 5, a=a, half=half, row=row).explain()
    assert re.search(r"a\[:, 1::2\]\n\s+slice: registers are only renamed", text)
    assert re.search(r"a\[i\]\n(.*\n)?\s+index: \d+ selections.* to shared memory in each", text)


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_slices_of_a_few_long_rows_move_nothing(device):
    a, b = np.zeros((8, 512), np.float32), np.zeros((7, 512), np.float32)
    ptx = run("b = a[1:] - a[:-1] + a[:0:-1]", a=a, b=b).asm["ptx"]
    assert not re.search("shared|shfl|selp", ptx)


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_a_slice_of_pointers_still_loads_vectors(device):
    source = """def kernel(x, out, i):
    at = x + tl.arange(0, 8)[:, None] * 2048 + tl.arange(0, 2048)[None, :]
    tl.store(out + tl.arange(0, 1024), tl.load(at[i, 16:1040]))
"""
    arrays = [np.zeros(16, np.float16)] * 2
    ptx = kernel_of(source).warmup(*arrays, 3, grid=(1,)).asm["ptx"]
    assert re.findall(r"ld\.global\S*", ptx) == ["ld.global.v4.b32"]
