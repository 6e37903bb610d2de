"""Which launches of `triton_cases` run for which targets. It can be read without Triton."""

from dataclasses import dataclass

#: Triton's PTX has no `tcgen05.fence`, which the manual asks for.
WAIVED = "tensor_fences"


@dataclass(frozen=True)
class Case:
    capability: int
    #: A pattern that the PTX must hold, so that the case tests what it is meant to.
    instruction: str
    maker: str
    arguments: tuple
    keywords: dict

    def __str__(self):
        keywords = [f"{name}={value}" for name, value in self.keywords.items()]
        return "-".join(map(str, [f"sm_{self.capability}", self.maker, *self.arguments, *keywords]))

    def launch(self):
        from tests.executor import triton_cases

        return getattr(triton_cases, self.maker)(*self.arguments, **self.keywords)


def on(instructions, maker, *arguments, **keywords):
    return [Case(*each, maker, arguments, keywords) for each in instructions.items()]


def everywhere(hopper, blackwell, warp):
    return {90: f"wgmma.*{hopper}", 100: f"tcgen05.mma.*{blackwell}", 120: f"mma.sync.*{warp}"}


HALVES = everywhere("f16.f16", "kind::f16", "f16.f16")
GROUP_HALVES = {90: HALVES[90], 100: HALVES[100]}
TMA = "cp.async.bulk.tensor"
BYTES = "through_shared_memory", (64, 64), "i8"

CASES = [
    *on(HALVES, "product", "fp16"),
    *on(HALVES, "product", "fp16", 64, 64, 32, "mk"),
    *on(GROUP_HALVES, "product", "fp16", 64, 16, 16, "kn"),
    *on(GROUP_HALVES, "product", "fp16", 128, 32, 16, "kk"),
    *on(GROUP_HALVES, "product", "fp16", 256, 32, 128, "mn", num_warps=8),
    *on(HALVES, "product", "fp16", 64, 64, sums="fp16"),
    *on(everywhere("bf16", "kind::f16", "bf16"), "product", "bf16", 64, 256, 32),
    *on(everywhere("tf32", "kind::tf32", "tf32"), "product", "fp32", 128, 64, 32, "kk"),
    *on({100: "kind::tf32"}, "product", "fp32", 128, 64, 32, "mn"),
    *on(everywhere("e4m3", "kind::f8f6f4", "e4m3"), "product", "fp8e4nv", 128, 64, 128, "kk"),
    *on(everywhere("e5m2", "kind::f8f6f4", "e5m2"), "product", "fp8e5", 64, 64, 64, "mn"),
    *on(everywhere("s8", "kind::i8", "s8"), "product", "i8", 128, 64, 64, "kk", "i32"),
    *on({90: "mma.sync.*f64"}, "product", "fp64", 32, 32, 16, sums="fp64"),
    *on({80: "mma.sync.*f16"}, "product", "fp16", 32, 64, 32),
    *on({90: TMA, 100: TMA, 120: TMA}, "described_product", bn=64),
    *on({90: TMA}, "described_product", "fp32", 128, 64, 16),
    *on({90: TMA, 100: TMA}, "described_product", "bf16", 64, 32, 16),
    *on(dict.fromkeys((90, 100, 120), "setmaxnreg"), "described_product", bn=64, split=True),
    *on({90: "barrier.cluster", 100: "barrier.cluster"}, "described_product", bm=256, num_ctas=2),
    *on({100: "mxf8f6f4", 120: "mxf8f6f4"}, "scaled_product", "e4m3", "e5m2", n=64),
    *on({100: "mxf4", 120: "scale_vec::2X"}, "scaled_product", "e2m1", "e2m1"),
    *on({100: "mxf4nvf4", 120: "scale_vec::4X"}, "scaled_product", "e2m1", "e2m1", 16),
    *on({100: "mxf8f6f4", 120: "e2m1"}, "scaled_product", "e4m3", "e2m1", n=32),
    *on({100: "mxf8f6f4"}, "scaled_product", "e2m1", "e4m3"),
    *on({100: "tcgen05.cp"}, "scaled_product", "e4m3", "e4m3", n=256, tiled=True),
    *on({100: "tcgen05.cp"}, "scaled_product", "e2m1", "e2m1", 16, bk=256, tiled=True),
    *on({100: "elemtype.*0xe", 120: "e2m1"}, "scaled_product", "e4m3", "e2m1", tiled=True),
    *on({100: "cta_group::2.*block_scale"}, "paired_scaled_product", 256),
    *on({100: "clusterlaunchcontrol"}, "described_product", bm=64, bn=64, clc=True),
    *on(HALVES | {103: HALVES[100]}, "attention"),
    *on({100: "16x32bx2"}, "attention", m=64),
    *on({90: "setmaxnreg", 100: "setmaxnreg"}, "attention", split=True),
    *on({90: "shared::cluster"}, "column_sums", num_ctas=4),
    *on({90: "cp.reduce.async.bulk"}, "added_boxes"),
    *on({75: "fma.rn"}, "product", "fp16", 32, 32, 16),
    *on({100: "gather4"}, "moved_rows"),
    *on({90: "multicast::cluster"}, "copy", "multicast", (64, 128), "fp16", num_ctas=2),
    *on({100: "mma.cta_group::2"}, "paired_product", 256),
    *on({100: "mma.cta_group::2"}, "paired_product", 128),
    *on({100: "tensor.*multicast::cluster"}, "paired_product", 256, blocks=4),
    *on({100: "16x64b"}, "through_tensor_memory", "16x64b"),
    *on({100: "16x128b"}, "through_tensor_memory", "16x128b"),
    *on({100: "16x256b"}, "through_tensor_memory", "16x256b"),
    *on({100: "16x256b"}, "through_tensor_memory", "16x256b", 64),
    *on({100: "pack::16b"}, "through_tensor_memory", "16x128b", kind="fp16"),
    *on({103: "tcgen05.ld.red"}, "row_maxima"),
    *on({100: "128x256b"}, "copy", "copied_to_tensor_memory", (128, 64), N=64),
    *on({100: "ldmatrix.*m16n16"}, "copy", *BYTES, STORED=False, LOADED=True),
    *on({100: "stmatrix.*m16n8"}, "copy", *BYTES, STORED=True, LOADED=False),
]
