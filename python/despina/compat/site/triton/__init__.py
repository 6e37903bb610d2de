"""Makes `import triton` mean Despina. `despina run` puts this folder first on the path."""

from despina.compat import become_triton

become_triton()
