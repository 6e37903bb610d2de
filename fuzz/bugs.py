"""Faults that the compiler has had or could have, each as one replacement in one file."""

from dataclasses import dataclass

from fuzz.compare import ANALYSIS, PTXAS


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    #: The file holds this exactly once.
    right: str
    wrong: str
    #: Where to look for it, as the fuzzer's options.
    families: str
    devices: str


LAYOUTS = [
    Bug(
        "A change of layout forgets that elements may cross warps",
        "src/gpu/layout/exchange.cpp",
        "if (t >= block_.lane_bits) return std::nullopt;",
        "if (t >= block_.lane_bits && exchange.crosses_lanes) return std::nullopt;",
        "mixture",
        "sm_80",
    ),
    Bug(
        "Each split and join doubles a thread's registers",
        "src/gpu/layout/assignment.cpp",
        "if (layout.selector_of(0) == kNoBit || layout.registers == 0) return layout;",
        "return layout;",
        "huge",
        "sm_80",
    ),
]

ORDER_OF_MEMORY = [
    Bug(
        "No barrier orders a loop's iteration after the one before",
        "src/gpu/finalise/barriers.cpp",
        "guard(region, inside);",
        "guard(region, {});",
        "mixture",
        "sm_80",
    ),
    Bug(
        "Producer warps skip a wait",
        "src/gpu/plan/meetings.cpp",
        "const Accesses own = order_.of(op);",
        "const Accesses own = order_.of(op);\nconsumers_.acquires = false;",
        "tiled-waits",
        "sm_90",
    ),
    Bug(
        "An access may pass an acquire",
        "src/analysis/memory_order.cpp",
        "if (earlier.acquires || later.releases) return false;",
        "if (later.releases) return false;",
        "tiled-waits",
        "sm_90",
    ),
    Bug(
        "Arguments that overlap are taken to lie apart",
        "src/compile/variant.cpp",
        "return std::max(a.begin, b.begin) < std::min(a.end, b.end);",
        "return &a == &b;",
        "in-place",
        "sm_80",
    ),
    Bug(
        "A pointer that comes from no argument overlaps nothing",
        "src/analysis/memory_order.cpp",
        "places_[value.id] = kAnywhere;",
        "places_[value.id] = 0;",
        "in-place",
        "sm_80",
    ),
    Bug(
        "A pipeline loads early what its loop has yet to store",
        "src/gpu/plan/slice.cpp",
        "return analysis::may_pass(survey.order.of(load), survey.order.of(loop));",
        "return !survey.order.of(load).acquires;",
        "in-place",
        "sm_80",
    ),
    Bug(
        "A tile of pointers is taken never to repeat an address",
        "src/gpu/distribute/footprints.cpp",
        "if (is_one_run(pointer)) {",
        "if (true) {",
        "in-place",
        "sm_80",
    ),
    # Across the barrier alone it would not show: the simulator changes programs only at a wait.
    Bug(
        "A `cp.async` stays in flight across `debug_barrier` and a wait",
        "src/gpu/schedule/copy_directly.cpp",
        "analysis::may_outlast(flight.reads, in_.order.of(op))",
        "(flight.reads.reads & in_.order.of(op).writes) == 0",
        "waits",
        "sm_80",
    ),
    Bug(
        "A pipeline is deepened in a kernel that waits",
        "src/gpu/plan/grid_plan.cpp",
        "function.least_occupancy = std::max(programs, 1);",
        "",
        "tiled-waits",
        "sm_90",
    ),
]

PROXY_FENCES = [
    Bug(
        "No proxy fence before TMA refills a stage that threads read",
        "src/gpu/schedule/pipeline.cpp",
        "if (pipeline.pipe.threads_read_tma()) out.effect(Opcode::FenceShared, {});",
        "",
        "tiled-waits",
        "sm_90",
    ),
    Bug(
        "No proxy fence between a pipeline's `cp.async` and `wgmma`",
        "src/gpu/schedule/pipeline.cpp",
        " || std::ranges::any_of(plan.loads, feeds_wgmma_by_copy)",
        "",
        "products",
        "sm_90",
    ),
    Bug(
        "No proxy fence between a lone `cp.async` and `wgmma`",
        "src/gpu/schedule/copy_directly.cpp",
        "flight.needs_fence |= store.attribute<bool>(kStoreIsFenced);",
        "",
        "products",
        "sm_90",
    ),
    Bug(
        "No proxy fence in global memory before a TMA load",
        "src/gpu/plan/loop_plan.cpp",
        "plan.needs_global_fence |= !analysis::may_pass(read, survey.order.before(*plan.loop));",
        "",
        "tiled-waits",
        "sm_90",
    ),
]

FACTS = [
    Bug(
        "A sum is taken to be as divisible as its more divisible term",
        "src/analysis/access_rules.cpp",
        ": 1);\n      along.divisibility = std::min(",
        ": 1);\n      along.divisibility = std::max(",
        "mixture",
        ANALYSIS,
    ),
    Bug(
        "A shifted value is taken to stay non-negative",
        "src/analysis/access_rules.cpp",
        "result_.non_negative = in(0).non_negative && cannot_overflow();",
        "result_.non_negative = is_wide() && factor && in(0).non_negative;",
        "signs",
        ANALYSIS,
    ),
    Bug(
        "A sum is taken to stay non-negative",
        "src/analysis/access_rules.cpp",
        "(cannot_overflow() || fills_low_bits(0) || fills_low_bits(1));",
        "is_wide();",
        "signs",
        ANALYSIS,
    ),
    Bug(
        "A product is taken to stay non-negative",
        "src/analysis/access_rules.cpp",
        "result_.non_negative = both_non_negative() && cannot_overflow();",
        "result_.non_negative = both_non_negative() && is_wide();",
        "signs",
        ANALYSIS,
    ),
    Bug(
        "A truncated value is taken to stay non-negative",
        "src/analysis/access_rules.cpp",
        "zero_extends || (in(0).non_negative && cannot_overflow());",
        "zero_extends || (in(0).non_negative && (is_wide() || cannot_overflow()));",
        "signs",
        ANALYSIS,
    ),
    Bug(
        "The range of a shifted value is taken not to wrap",
        "src/analysis/ranges.cpp",
        "if (is_marked(op, Arithmetic::Bounded) &&",
        "if ((op.code == Opcode::Shl || is_marked(op, Arithmetic::Bounded)) &&",
        "signs",
        ANALYSIS,
    ),
]

ADDRESSES = [
    Bug(
        "A difference is taken to have the strides of a sum",
        "src/analysis/address_form.cpp",
        "{in[1], -1}",
        "{in[1]}",
        "mixture",
        ANALYSIS,
    ),
]

EDGES = [
    Bug(
        "Offsets past 2³¹ are not widened",
        "src/backend/program.cpp",
        "if (options.wide_offsets) {",
        "if (false) {",
        "huge",
        "sm_80",
    ),
    Bug(
        "Spare programs trap on a negative divisor before they return",
        "src/gpu/canonicalise/simplify_wraps.cpp",
        "const Value is_positive =",
        "out.effect(Opcode::Assert, {out.compare(Predicate::Ge, renamed(divisor), 0)});\n"
        "const Value is_positive =",
        "tiled-edges",
        "sm_90",
    ),
    Bug(
        "A tensor map that cannot be built has no fallback",
        "src/python/runtime_launcher.cpp",
        "variant.without_tensor_maps = true;",
        "throw;",
        "tiled-edges",
        "sm_90",
    ),
    Bug(
        "Over 4,352 bytes of parameters get too old a version of PTX",
        "src/emit/ptx.cpp",
        "if (bytes > kMostBytesOfOldPtx) kernel.dialect.use(nvptx::kManyParameters);",
        "static_cast<void>(kMostBytesOfOldPtx);",
        "huge",
        PTXAS,
    ),
]

#: The interpreter shares these with every device, so only a second spelling shows them.
LANGUAGE = [
    Bug(
        "A step that is negative at run time gives no rounds",
        "src/front/program.cpp",
        "allow_negative_steps(function_);",
        "",
        "signs",
        "cpu",
    ),
    Bug(
        "A step that is negative at run time gives no rounds in a loop with `break`",
        "python/despina/frontend/loops.py",
        "if type(bounds.step) is not tensor:",
        "if True:",
        "signs",
        "cpu",
    ),
    Bug(
        "A number stored into a bool keeps its low byte",
        "src/front/memory.cpp",
        "return cast(program, cast(program, value, pointer.dtype.pointee()), stored);",
        "static_cast<void>(pointer);\nreturn cast(program, value, stored);",
        "signs",
        "cpu",
    ),
    Bug(
        "`-0.0` is read as `0.0`",
        "src/front/casts.cpp",
        "if (literal.real != 0 || (dtype.is_float() && std::signbit(literal.real))) {",
        "if (literal.real != 0) {",
        "floats",
        "cpu",
    ),
    Bug(
        "`-x` is computed as `0 - x`",
        "src/front/arithmetic.cpp",
        "if (input.dtype.is_float()) return negated_float(program, input);",
        "if (input.dtype == Element::Fp8E4B15) return negated_float(program, input);",
        "floats",
        "cpu",
    ),
    Bug(
        "The scale byte 0 is read as zero",
        "python/despina/language/matmul.py",
        "where(exponent == 0, 0x40, exponent.to(uint16) << 7)",
        "exponent.to(uint16) << 7",
        "floats",
        "cpu",
    ),
    Bug(
        "`exp` flushes subnormal results",
        "src/ir/math.cpp",
        "return f.apply(Opcode::Exp2Gradual, f.mul(x, f.real(kLog2E)));",
        "return f.apply(Opcode::Exp2, f.mul(x, f.real(kLog2E)));",
        "floats",
        "sm_80",
    ),
]

BUGS = [*LAYOUTS, *ORDER_OF_MEMORY, *PROXY_FENCES, *FACTS, *ADDRESSES, *EDGES, *LANGUAGE]
