#pragma once

#include "gpu/context.h"
#include "gpu/layouts.h"

// Each product's instruction, and where that wants its tiles.

namespace despina::gpu {

/// A tensor core takes this many bytes of K at a time.
constexpr int kMmaDepthBytes = 32;
/// Of f64 it takes this many elements, one to a register.
constexpr uint32_t kDoubleMmaDepth = 8;
/// A lane gives AMD's matrix core this many elements along with each scale.
constexpr uint32_t kScaledRun = 32;

/// Makes a Dot of 8-bit floats add to the sum that takes its result, where that loses no bits.
void accumulate_in_dots(ir::Function& function, const Context& context);

/// Turns each Dot into an Mma, and converts or transposes its operands to suit the instruction.
void choose_instructions(ir::Function& function, const Context& context);

/// Makes the signs of an Mma's e4m3 scales count, though its instruction does not read them.
void keep_scale_signs(ir::Function& function, const Context& context);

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

inline bool uses_matrix_core(const ir::Op& mma) {
  const ir::Instruction instruction = instruction_of(mma);
  return instruction == ir::Instruction::MatrixCore || instruction == ir::Instruction::Wmma3;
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
  std::array<Layout, 2> scales;  ///< Of a and of b.
};

/// The instruction of an Mma that uses a matrix core.
struct WaveInstruction {
  uint32_t size;          ///< Rows and columns: 16 or 32.
  uint32_t sums;          ///< A lane sums runs of so many columns.
  uint32_t sharers_of_k;  ///< The groups of lanes that share out K.
  uint32_t run;           ///< How many elements of each operand a lane gives it, or pairs of e2m1.
  bool widens;            ///< 8-bit floats become f16 first.
};

WaveInstruction wave_instruction(const ir::Function& function, const ir::Op& mma,
                                 const Target& target);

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
