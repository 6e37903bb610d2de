"""How much one kernel may ask of the front end. docs/language.md states these."""

UNROLLED_ITERATIONS = 16_384
"""Of one unrolled loop, multiplied by those of the unrolled loops around it."""

STATEMENTS = 50_000
"""After unrolling and inlining."""

CALL_DEPTH = 48

BLOCK_DEPTH = 64
"""Run-time branches and loops within each other, across calls."""
