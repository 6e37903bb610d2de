"""The same Triton source under Despina and under Triton; see docs/checking.md."""
