"""What sm_107 has."""

from despina.gluon.absent import Absent
from despina.gluon.language.nvidia.blackwell import *  # noqa: F403

add4, sub4, mul4, fma4 = (
    Absent(f"rubin.{name}4", "arithmetic on fp8 and fp4") for name in ("add", "sub", "mul", "fma")
)
