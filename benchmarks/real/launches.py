"""What is kept of a launch, and how its tensors are made again."""

from dataclasses import dataclass, field
from typing import Any

import torch

#: So many elements stand for a large array. A prime, so that they come from every column.
SAMPLE = 251
#: Up to this many indices are kept as they are, since they decide what a kernel reads.
MOST_INDICES = 1 << 20


@dataclass(eq=False)
class Memory:
    """One allocation: all of its elements, or a sample from which they are drawn at random."""

    dtype: torch.dtype
    count: int
    sample: bytes

    @classmethod
    def behind(cls, tensor: torch.Tensor) -> "Memory":
        storage = tensor.untyped_storage()
        count = storage.nbytes() // tensor.itemsize
        kept = tensor.new_empty(0).set_(storage, 0, (count,))
        is_index = tensor.dtype in (torch.int16, torch.int32, torch.int64)
        if count > (MOST_INDICES if is_index else SAMPLE):
            places = torch.arange(SAMPLE, device=tensor.device) * (count // SAMPLE)
            kept = kept.view(torch.uint8).view(count, -1)[places]
        return cls(tensor.dtype, count, kept.view(torch.uint8).cpu().numpy().tobytes())

    def made(self) -> torch.Tensor:
        if self.count == 0:
            return torch.empty(0, dtype=self.dtype, device="cuda")
        words = getattr(torch, f"int{8 * self.dtype.itemsize}")
        kept = torch.frombuffer(bytearray(self.sample), dtype=words).cuda()
        if len(kept) < self.count:
            kept = kept[torch.randint(len(kept), (self.count,), dtype=torch.int32, device="cuda")]
        return kept.view(self.dtype)


@dataclass(frozen=True)
class View:
    memory: Memory
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def of(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.view(self.dtype).as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor that was made on the host."""

    base: View
    shape: list[int]
    strides: list[int]
    block_shape: list[int]


@dataclass
class Launch:
    function: Any
    grid: tuple[int, ...]
    #: In the order of the parameters, with a View for each tensor.
    arguments: list[Any]
    options: dict[str, Any]
    #: If it was compiled by `triton.compile`, as Inductor's are: what its ASTSource was given.
    source: tuple[Any, ...] | None = None


@dataclass
class Recording:
    #: The same work in each of the configurations that an autotuner would try, or some of them.
    launches: list[Launch]
    memories: list[Memory] = field(default_factory=list)
    #: How often the workload launched it.
    count: int = 1
