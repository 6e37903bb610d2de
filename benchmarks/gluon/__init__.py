"""Gluon kernels of Triton's tutorials and of libraries, under both compilers."""
