#pragma once

#include "gpu/layouts.h"
#include "target/target.h"

namespace despina::gpu {

enum class Instruction : uint8_t {
  Fma,         ///< Each thread multiplies and adds.
  MmaSync,     ///< Each warp uses a tensor core, with operands in registers.
  Wgmma,       ///< Four warps use tensor cores together, asynchronously, from shared memory.
  MatrixCore,  ///< Each of AMD's warps uses a matrix core, with operands in registers.
};

/// A Dot's attributes. `plan_dots` adds all but the first two; later passes set some of them.
enum DotAttribute : uint8_t {
  kDotPrecision,
  kDotCoarseLimit,
  kDotEngine,
  kDotKeepsA,   ///< The left operand is not staged in shared memory for the dot's sake.
  kDotChained,  ///< It feeds another dot's left operand, or is so fed.
  kDotCrosses,  ///< It may still be running when the loop's next iteration starts.
  kDotBAlongK,  ///< The right operand is staged with K contiguous.
  kDotAttributeCount,
};

/// A tensor core takes this many bytes of K at a time.
constexpr int kMmaDepthBytes = 32;
/// Of f64 it takes this many elements, one to a register.
constexpr uint32_t kDoubleMmaDepth = 8;

inline bool is_wgmma(const ir::Op& op) {
  return op.code == ir::Opcode::Dot && op.attribute<Instruction>(kDotEngine) == Instruction::Wgmma;
}

/// Chooses each dot's engine, and converts or transposes its operands to suit.
void plan_dots(ir::Function& function, const Target& target, Block block);

/// Where a planned dot wants its tiles. `a` and `b` apply to operands that it takes in registers.
struct DotLayouts {
  Layout a;
  Layout b;
  Layout c;
};

/// The rows and columns of each instruction of the Wave engine: 16 or 32.
uint32_t wave_size(const ir::Function& function, const ir::Op& dot, Block block);

DotLayouts dot_layouts(const ir::Function& function, const ir::Op& dot, Block block);

/// A dot's sizes, and the flat indices of its tiles. Coordinates past a size wrap, which is how a
/// tile smaller than an instruction fills it with copies.
struct DotShape {
  DotShape(const ir::Function& function, const ir::Op& dot);

  uint32_t a_index(uint32_t batch, uint32_t row, uint32_t depth) const;
  uint32_t b_index(uint32_t batch, uint32_t depth, uint32_t column) const;
  uint32_t c_index(uint32_t batch, uint32_t row, uint32_t column) const;

  struct Position {
    uint32_t batch;
    uint32_t row;
    uint32_t column;
  };
  Position position_of(uint32_t c_index) const;

  uint32_t batches;
  uint32_t m;
  uint32_t n;
  uint32_t k;
};

}  // namespace despina::gpu
