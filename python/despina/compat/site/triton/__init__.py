"""Makes `import triton` mean Despina, for `despina run` and in the companion wheel."""

from despina.compat import become_triton

become_triton()
