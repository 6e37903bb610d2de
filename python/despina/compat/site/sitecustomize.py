"""Python runs this as it starts, if this folder is anywhere on PYTHONPATH.

A parent may have put other folders before it. PyTorch gives its compile workers site-packages
first, and they would find an installed Triton there.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _run_the_module_that_this_one_hides(later: list[str]) -> None:
    spec = PathFinder.find_spec(__name__, later)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


_here = os.path.dirname(__file__)
_later = [folder for folder in sys.path[sys.path.index(_here) :] if folder != _here]
sys.path[:] = [_here, *(folder for folder in sys.path if folder != _here)]
_run_the_module_that_this_one_hides(_later)
