"""Members of a family get the same code, so that what is tested on one holds for the others."""

import re

import pytest

from benchmarks import amd, nvidia

FAMILIES = [
    (100, 110),
    (103, 107),
    (120, 121),
    ("gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151"),
    ("gfx1200", "gfx1201"),
]


def code_without_names(case, member):
    if isinstance(member, int):
        ptx = nvidia.compiled(case, member, "despina").asm["ptx"]
        return re.sub(r"^\.(version|target) .*", "", ptx, flags=re.MULTILINE)
    return amd.compiled(case, member).asm["llir"].replace(f'"{member}"', "")


@pytest.mark.parametrize("case", ["layer_norm", "matmul_f16_1024", "mxfp4_skinny", "int8_scores"])
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_only_the_name_differs(case, family):
    assert len({code_without_names(case, member) for member in family}) == 1
