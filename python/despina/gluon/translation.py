"""The state of one compilation of a Gluon kernel."""

from __future__ import annotations

from typing import Any

from despina.frontend.source import FunctionSource
from despina.frontend.translation import Translation
from despina.gluon.builder import LayoutBuilder
from despina.gluon.language.nvidia import tma
from despina.gluon.layouts import distributed_type
from despina.language.core import tensor


class GluonTranslation(Translation):
    def __init__(self, kernel: FunctionSource, options: Any) -> None:
        super().__init__(kernel, options)
        self.program = LayoutBuilder(self.program, options)

    def type_of_tile(self, tile: tensor) -> Any:
        return distributed_type(tile.dtype, tile.shape, self.program.layout_of(tile))

    def host_descriptor(
        self, spelling: str, base: tensor, shape: Any, strides: Any, declared: Any
    ) -> Any:
        return tma.from_parameters(spelling, base, shape, strides, declared.block_type.shape)
