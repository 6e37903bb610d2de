"""A compiler and runtime for the Triton kernel language."""
