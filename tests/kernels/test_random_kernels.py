"""A quick batch of what `python -m fuzz` runs at length, and the fuzzer's own workings."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuzz
from benchmarks.isolation import run_isolated
from fuzz import arrays
from fuzz.compare import (
    AGREED,
    ANALYSIS,
    FAILED,
    TOO_LARGE,
    Trial,
    Variant,
    first_disagreement,
    variants_of,
)
from fuzz.generator import ALL, COPYABLE, family_of, generate
from fuzz.jobs import Campaign
from fuzz.program import Buffer, Contents, Program, Statement, walk
from fuzz.shrink import shrink, without_unused
from fuzz.tally import Tally
from fuzz.values import F16, F32

#: The last is the first whose spare programs wrap an index that is negative.
SEEDS = [*range(140), 293]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_device_agrees_with_the_interpreter(device, seed):
    if device == "opencl" and family_of(seed, ALL) not in COPYABLE:
        pytest.skip("OpenCL's programs cannot wait, and its arrays are copied whole")
    program = generate(seed, ALL)
    checked = ANALYSIS if device == "interpreter" else device
    found = first_disagreement(program, variants_of(program, [checked]))
    if found and found.outcome == TOO_LARGE:
        pytest.skip(f"it did not run: {found}")
    assert found is None


def test_a_seed_always_gives_the_same_kernel():
    assert generate(7).describe() == generate(7).describe() != generate(8).describe()


def test_the_quick_batch_has_every_feature():
    def features(seeds):
        return {feature for seed in seeds for feature in generate(seed, ALL).features}

    assert features(SEEDS) == features(range(1000))


def test_shrinking_keeps_the_failure_and_a_valid_kernel():
    def has_a_scan(program):
        return any("tl.cumsum" in each.text for each in walk(without_unused(program.statements)))

    program = next(p for p in map(generate, range(500)) if has_a_scan(p) and len(p.source) > 5000)
    smallest = shrink(program, has_a_scan)
    assert has_a_scan(smallest)
    assert len(list(walk(smallest.statements))) < 12
    assert first_disagreement(smallest, [Variant(ANALYSIS)]) is None


def test_a_kernel_that_did_not_run_has_not_agreed():
    lines = [
        "i = tl.arange(0, 64)[:, None] * 2048 + tl.arange(0, 2048)[None, :]",
        "product = tl.dot(tl.load(x + i), tl.trans(tl.load(x + 16 + i)))",
        "tl.store(out, tl.max(product))",
    ]
    buffers = {
        "x": Buffer(F16, 1 << 18, Contents.SMALL),
        "out": Buffer(F32, 1, Contents.ONES, True),
    }
    program = Program(0, (1, 1), [Statement(line) for line in lines], buffers)
    found = first_disagreement(program, [Variant("sm_80")])
    assert found.outcome == TOO_LARGE

    tally = Tally(["cpu", "sm_80"])
    tally.add(["dots"], {"cpu": AGREED, "sm_80": found.outcome})
    assert tally.cell("dots", "cpu") == "1/0/0/0"
    assert tally.cell("dots", "sm_80") == "0/1/0/0"
    assert " 0 agreed" in tally.summary()


@pytest.mark.parametrize(("has_signed_zeros", "wrong"), [(False, [2, 3]), (True, [1, 2, 3])])
def test_floats_are_compared_exactly_but_for_the_bits_of_a_nan(has_signed_zeros, wrong):
    buffer = Buffer(F32, 4, Contents.ONES, True, has_signed_zeros=has_signed_zeros)
    got, wanted = np.array([[np.nan, -0.0, 1e-45, np.nan], [-np.nan, 0.0, 0.0, np.inf]], "f4")
    assert arrays.wrong_elements(buffer, got, wanted).tolist() == wrong


@pytest.mark.parametrize("accident", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_costs_one_device_of_one_seed(accident, tmp_path, monkeypatch):
    def disagreement(trial, variant):
        if (trial.program.seed, variant.device) == (3, "cpu"):
            os.kill(os.getpid(), accident)

    monkeypatch.setattr(Trial, "disagreement", disagreement)
    campaign = Campaign(["cpu", "sm_80"], tmp_path)
    results = run_isolated(campaign.try_seed, [3, 4], seconds=3)
    lost, later = (campaign.report_of(seed, result).found for seed, result in results)
    assert lost["sm_80"] is None
    assert lost["cpu"].outcome == FAILED
    assert later == {"sm_80": None, "cpu": None}


def test_the_command_runs_with_its_default_devices():
    command = [sys.executable, "-m", "fuzz", "--count", "1", "--workers", "1"]
    root = Path(fuzz.__file__).parents[1]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "analysis" in result.stdout
