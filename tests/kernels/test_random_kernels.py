"""A quick batch of what `python -m fuzz` runs at length."""

import pytest

from fuzz.compare import ANALYSIS, first_disagreement, variants_of
from fuzz.generator import generate
from fuzz.program import walk
from fuzz.shrink import shrink, without_unused


@pytest.mark.parametrize("seed", range(40))
def test_every_device_agrees_with_the_interpreter(device, seed):
    checked = ANALYSIS if device == "interpreter" else device
    assert first_disagreement(generate(seed), variants_of(seed, [checked])) is None


def test_a_seed_always_gives_the_same_kernel():
    assert generate(7).describe() == generate(7).describe() != generate(8).describe()


def test_shrinking_keeps_the_failure_and_a_valid_kernel():
    def has_a_scan(program):
        return any("tl.cumsum" in each.text for each in walk(without_unused(program.statements)))

    program = next(p for p in map(generate, range(500)) if has_a_scan(p) and len(p.source) > 5000)
    smallest = shrink(program, has_a_scan)
    assert has_a_scan(smallest)
    assert len(list(walk(smallest.statements))) < 12
    assert first_disagreement(smallest, variants_of(0, [ANALYSIS])) is None
