"""Plain Triton source. `benchmarks.loading` decides which compiler `import triton` means."""
