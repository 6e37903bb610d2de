#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace despina::ir {

enum class Opcode : uint8_t {
#define DESPINA_OP(name, ...) name,
#include "despina/ir/ops.def"
#undef DESPINA_OP
};

enum class Level : uint8_t { Tile, Scheduled, Thread, Both, Gpu };

enum Trait : uint8_t {
  Pure = 1,  ///< Never traps, and depends on its operands alone (its region aside).
  Elementwise = 2,
  Commutative = 4,
  Costly = 8,  ///< Better moved than computed twice.
  Reads = 16,  ///< Depends on memory or on other threads; may go when unused, unless volatile.
  Writes = 32,
  Control = 64,
};

/// One row of the table in ops.def.
struct OpInfo {
  static constexpr int Many = -1;

  std::string_view mnemonic;
  Level level;
  int operands;
  int results;
  int attributes;
  int regions;
  int traits;
};

extern const int kOpcodeCount;

const OpInfo& info(Opcode code);

inline bool has(Opcode code, Trait trait) {
  return (info(code).traits & trait) != 0;
}

/// A For has this many operands before its initial values.
constexpr size_t kLoopBounds = 3;

// The values of attributes.

/// FCmp uses the first six: Ne is true on NaN and the others are false.
enum class Predicate : uint8_t { Eq, Ne, Lt, Le, Gt, Ge, LtU, LeU, GtU, GeU };
enum class Rounding : uint8_t { NearestEven, TowardZero };
enum class HintKind : uint8_t { MultipleOf, MaxContiguous, MaxConstancy };

/// The most alignment that a hint gives a pointer. Kernels claim more, which a GPU's allocator
/// happens to provide and the host's does not.
constexpr int64_t kMostHintedAlignment = 16;
/// For f32 operands. Tf32 lets a target drop the low 13 bits of each operand; a CPU keeps them.
/// Scaled lets it apply the block scales of operands that are microscaled values, without rounding
/// their products to the operands' type and without reading the sign of an f8e4 scale.
enum class DotPrecision : uint8_t { Ieee, Tf32, Scaled };
/// What the bytes of a block-scaled operand hold. Those of E2M1 hold two neighbours along K.
enum class Microformat : uint8_t { None, E4M3, E5M2, E2M1 };
enum class CacheHint : uint8_t { None, Ca, Cg, Cs, Cv, Wb, Wt };
enum class Eviction : uint8_t { Normal, First, Last };
/// FAdd takes f16, bf16, f32 and f64; Exchange any type of 32 or 64 bits; Store any integer
/// or pointer, and its result may not be used; the rest i32 and i64.
enum class AtomicKind : uint8_t {
  Add,
  FAdd,
  And,
  Or,
  Xor,
  MinS,
  MinU,
  MaxS,
  MaxU,
  Exchange,
  Store
};
enum class Ordering : uint8_t { Relaxed, Acquire, Release, AcquireRelease };
/// An acquiring load is volatile, and also acts as a Fence that acquires for the whole system.
enum class Volatility : uint8_t { Plain, Volatile, Acquiring };
enum class Scope : uint8_t { Program, Device, System };
enum class PrintFormat : uint8_t { Signed, Unsigned, Hex, Float };
/// The lane read is this lane's number xor the operand, less the operand (its own, if that would
/// be negative), or the operand itself.
enum class ShuffleKind : uint8_t { Xor, Up, Index };
enum class PairKind : uint8_t { Add, Sub, Mul, Fma, Min, Max };
enum class LoopRole : uint8_t {
  Plain,
  Grid,       ///< A persistent kernel's loop, in which each iteration is another program.
  Tiles,      ///< The kernel's own loop around its main loops, which producer warps follow.
  Pipelined,  ///< It takes one step along a pipe in each iteration.
  PingPong,   ///< Pipelined, with two warp groups that take turns. A barrier in it would deadlock.
};
enum class Instruction : uint8_t {
  Fma,         ///< Each thread multiplies and adds.
  MmaSync,     ///< Each warp uses a tensor core, with operands in registers.
  Wgmma,       ///< Four warps use tensor cores together, from shared memory.
  MatrixCore,  ///< Each of AMD's warps uses a matrix core, with operands in registers.
  Wmma3,       ///< The same on RDNA 3, where both halves of a warp hold all of K.
  Tcgen05,     ///< One thread starts the tensor cores, which sum in tensor memory.
};
/// What tells warp groups apart that share a tile of 128 rows in tensor memory, unless its author
/// has named the whole layout.
enum class TmemSpread : uint8_t { Columns, Rows, Named };
/// How a warp's words lie there: 32x32b, 16x32bx2, 16x64b, 16x128b and 16x256b in the PTX manual.
enum class TmemShape : uint8_t { Lanes, Halves, Pairs, Fours, Eights };
/// A reduction of f32 is one of the first two, with any of the others; zero is none.
enum TmemReduction : uint8_t { kTmemMin = 1, kTmemMax = 2, kTmemAbs = 4, kTmemNan = 8 };
/// The fences come before and after threads synchronise. The waits are for the warp's own accesses.
enum class TmemSync : uint8_t { FenceBefore, FenceAfter, WaitForLoads, WaitForStores };
/// The kinds of tcgen05.mma. The last three have block scales.
enum class TmemKind : uint8_t { F16, Tf32, F8, I8, MxF8, MxF4, NvF4 };
/// What an access's mask may do to its vectors.
enum class Masking : uint8_t {
  Whole,  ///< It keeps all of a vector or none.
  Tail,   ///< It may keep just the first elements.
  Stray,  ///< As Whole, but a vector that is masked off may be misaligned.
  Skip,   ///< As Stray, and a copy leaves the place of such a vector as it was.
};
/// A Boundary keeps the scheduler from moving instructions across. A Priority is from 0 to 3.
enum class Advice : uint8_t { Boundary, Priority };
/// How far one of AMD's buffers reaches from its base, as in Triton.
constexpr uint32_t kBufferBytes = 0x7FFFFFFE;
/// What is said of an Add, Sub or Mul. A `Bounded` one does not overflow: that has been proved, or
/// the launch checks it.
enum class Arithmetic : uint8_t { Signed, Unsigned, Bounded };

// The positions of attributes, where an operation has many.

/// Zero stages leaves the choice to the kernel's options; an unroll factor of zero means none.
/// Tile IR has the first three. The last says that no 32-bit sum or product overflows by which the
/// body finds a matrix to load.
enum LoopAttribute : uint8_t { kLoopCountsDown, kLoopStages, kLoopUnroll, kLoopRole, kLoopIsExact };
enum MmaAttribute : uint8_t {
  kMmaInstruction,
  kMmaCoarseLimit,  ///< As Dot's.
  kMmaKeepsA,       ///< The left operand does not pass through shared memory for its sake.
  kMmaIsChained,    ///< It feeds another's left operand, or is so fed: kTakesSums, on AMD's GPUs.
  kMmaBAlongK,      ///< The right operand lies in shared memory with K contiguous.
  kMmaCrosses,      ///< It may still be running when its loop's next iteration starts.
  kMmaAttributeCount,
  kMmaFormatA = kMmaAttributeCount,  ///< These two come with block scales only.
  kMmaFormatB,
};
/// An Mma has so many operands before any scales.
constexpr size_t kMmaOperands = 3;
/// Only a named layout has the reduction, and then the flat bit of each thread bit.
enum TmemAccessAttribute : uint8_t { kTmemSpread, kTmemReduces, kTmemThreads };
enum TmemWordsAttribute : uint8_t {
  kWordsOffset,
  kWordsShape,
  kWordsDistance,   ///< With Halves, the upper 16 threads start so many columns further on.
  kWordsArePacked,  ///< Each has the low halves of two columns.
  kWordsReduction,
};
enum TmemMmaOperand : uint8_t {
  kTmemA,
  kTmemB,
  kTmemSums,
  kTmemSumsStage,
  kTmemAccumulates,  ///< An i1. If it is false, the sums start from zero.
  kTmemStage,        ///< Of a and of the scales, where they have more than one.
  kTmemScalesA,
  kTmemScalesB,
};
/// The byte is the first to read of each word of scales. The others choose among four lanes: a pair
/// for a's rows, and one for b's columns.
enum ScaledMmaAttribute : uint8_t {
  kScaledFormatA,
  kScaledFormatB,
  kScaledScalar,
  kScaledByte,
  kScaledLanesA,
  kScaledLaneB,
};
constexpr int64_t kTakesSums = 2;
/// The last attributes of an access that has a layout: each instruction moves so many neighbours
/// along the axis.
enum AccessAttribute : uint8_t {
  kAccessAxis,
  kAccessVector,
  kAccessMasking,
  kAccessAttributeCount
};
enum SharedStoreAttribute : uint8_t { kStorePart, kStoreIsFenced };
/// A's buffer is -1 when it is in registers. A transposed operand has M or N contiguous.
enum WgmmaAttribute : uint8_t {
  kMmaBufferA,
  kMmaBufferB,
  kMmaScalarA,
  kMmaScalarB,
  kMmaN,
  kMmaTransposedA,
  kMmaTransposedB,
};

}  // namespace despina::ir
