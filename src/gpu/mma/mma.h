#pragma once

#include "gpu/context.h"
#include "gpu/layouts.h"

// Each product's instruction, and where that wants its tiles.

namespace despina::gpu {

/// A tensor core takes this many bytes of K at a time.
constexpr int kMmaDepthBytes = 32;
/// Of f64 it takes this many elements, one to a register.
constexpr uint32_t kDoubleMmaDepth = 8;

/// Makes a Dot of 8-bit floats add to the sum that takes its result, where that loses no bits.
void accumulate_in_dots(ir::Function& function, const Context& context);

/// Turns each Dot into an Mma, and converts or transposes its operands to suit the instruction.
void choose_instructions(ir::Function& function, const Context& context);

/// Puts the operands of each Mma in shared memory, where they are defined.
void stage_operands(ir::Function& function, const Context& context);

inline bool is_mma(const ir::Op& op) {
  return op.code == ir::Opcode::Mma || op.code == ir::Opcode::MmaAsync;
}

inline ir::Instruction instruction_of(const ir::Op& mma) {
  return mma.attribute<ir::Instruction>(ir::kMmaInstruction);
}

inline bool is_wgmma(const ir::Op& op) {
  return is_mma(op) && instruction_of(op) == ir::Instruction::Wgmma;
}

inline bool is_tcgen05(const ir::Op& op) {
  return is_mma(op) && instruction_of(op) == ir::Instruction::Tcgen05;
}

/// Whether tensor cores read its operands from shared memory, while the threads go on.
inline bool is_async_mma(const ir::Op& op) {
  return is_wgmma(op) || is_tcgen05(op);
}

inline bool has_scales(const ir::Op& mma) {
  return mma.operands.size() > ir::kMmaOperands;
}

/// The operations into which one product of the kernel was cut. Most products have one.
using ProductPieces = std::vector<const ir::Op*>;

/// The region's own products, but for the pieces that fail the test.
std::vector<ProductPieces> products_of(const ir::Region& region, bool (*is_wanted)(const ir::Op&));

/// Where an Mma wants its tiles. `a` and `b` apply to operands that it takes in registers.
struct MmaLayouts {
  Layout a;
  Layout b;
  Layout c;
  std::array<Layout, 2> scales;  ///< Of a and of b, for mma.sync.
};

/// The rows and columns of a matrix core's instruction: 16 or 32.
uint32_t wave_size(const ir::Function& function, const ir::Op& mma);

MmaLayouts mma_layouts(const ir::Function& function, const ir::Op& mma);

/// A product's sizes, and the flat indices of its tiles. Coordinates past a size wrap, which is how
/// a tile smaller than an instruction fills it with copies.
struct MmaShape {
  MmaShape(const ir::Function& function, const ir::Op& mma);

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
