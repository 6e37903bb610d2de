"""The comparison of two builds sees changes of code, and no others."""

import json

import numpy as np
import pytest

import despina
import despina.language as tl
from despina.compiler.stages import Stages
from replay import corpus
from replay.__main__ import changed_jobs
from replay.builds import outcomes_of
from replay.compiling import TARGETS, renumbered
from replay.dataflow import dataflow_digest


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    @despina.jit
    def scale(x):
        at = x + tl.arange(0, 256)
        tl.store(at, tl.load(at) * 3)

    folder = tmp_path / "a corpus"
    folder.mkdir()
    monkeypatch.setattr(Stages, "__init__", Stages.__init__)
    corpus.record_into(folder, "test")
    scale[(1,)](np.ones(256, np.float32), num_warps=2)
    (path,) = folder.iterdir()
    return path


def test_a_recorded_kernel_is_compiled_for_every_target(recorded):
    jobs = [(target, recorded) for target in TARGETS]
    before = outcomes_of(None, jobs, "--text")
    assert before["sm_90", recorded]["text"].startswith("// 64 threads")
    assert "amdgpu_kernel" in before["gfx942", recorded]["text"]
    assert not any("Error" in outcome["text"] for outcome in before.values())
    assert changed_jobs(before, outcomes_of(None, jobs)) == []

    entry = json.loads(recorded.read_text())
    recorded.write_text(json.dumps(entry | {"tiles": entry["tiles"].replace("fmul", "fadd")}))
    assert changed_jobs(before, outcomes_of(None, jobs)) == sorted(jobs)


def test_a_failure_on_both_sides_is_no_agreement(recorded):
    recorded.write_text("{}")
    jobs = [("sm_80", recorded)]
    outcomes = outcomes_of(None, jobs)
    assert changed_jobs(outcomes, outcomes) == jobs


def test_only_the_numbers_of_registers_are_forgotten():
    code = ".reg .b32 %r<9>;\nadd.s32 %r7,%r2,%r7;\n@%p3 bra $L5;\n"
    assert renumbered(code) == "add.s32 %r0,%r1,%r0;\n@%p0 bra $L0;\n"
    assert renumbered(code) != renumbered(code.replace("%r2,%r7", "%r7,%r2"))


THREADS = """kernel "k" threads 32 (%0: ptr "p") {
  %1: i32 = thread_id
  %2: i32 = const [3]
  %3: i1 = cmp %1, %2 [lt]
  if %3 {
    store.global %0, %3, %1 [0, none, normal]
    store.global %0, %3, %2 [4, none, normal]
    yield
  } {
    yield
  }
  yield
}
"""


def with_lines_swapped(first, second):
    lines = THREADS.splitlines()
    lines[first], lines[second] = lines[second], lines[first]
    return "\n".join(lines)


def test_only_the_order_of_pure_operations_is_forgotten():
    digest = dataflow_digest(THREADS)
    assert dataflow_digest(with_lines_swapped(1, 2)) == digest
    assert dataflow_digest(with_lines_swapped(5, 6)) != digest
    assert dataflow_digest(THREADS.replace("cmp %1, %2", "cmp %2, %1")) != digest
    constant = "  %4: i32 = const [5]\n"
    outside, inside = (THREADS.replace(line, constant + line, 1) for line in ("  if", "    store"))
    assert dataflow_digest(outside) != dataflow_digest(inside)
