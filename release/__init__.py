"""Builds what is published: the sdist and the manylinux wheels. `make dist` runs it."""
