"""What only AMD's GPUs have."""

from despina.gluon.language.amd import cdna3, cdna4, cdna5, hint, rdna3, rdna4
from despina.gluon.language.amd.hint import warp_pipeline_stage
from despina.gluon.language.amd.layouts import AMDMFMALayout, AMDWMMALayout
from despina.gluon.language.amd.slicing import slice

gfx1250 = cdna5

__all__ = [
    "AMDMFMALayout",
    "AMDWMMALayout",
    "cdna3",
    "cdna4",
    "cdna5",
    "gfx1250",
    "hint",
    "rdna3",
    "rdna4",
    "slice",
    "warp_pipeline_stage",
]
