"""Kernels of public models, servers and libraries, taken from the installed packages."""
