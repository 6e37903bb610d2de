"""Seeded random kernels, run on every device and compared; see docs/checking.md."""
