// What one thread starts in the tensor cores: products, and copies into tensor memory.

#include <algorithm>
#include <array>
#include <optional>

#include "gpu/distribute/descriptors.h"
#include "gpu/distribute/tcgen05.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

struct TmemProduct {
  TmemKind kind = TmemKind::F16;
  std::array<Microformat, 2> formats{};
  // Of one instruction.
  uint32_t rows = 0;
  uint32_t columns = 0;

  Type left;
  std::optional<SharedMatrix> shared_a;
  std::optional<TmemMatrix> held_a;
  SharedMatrix b;
  TmemMatrix sums;
  std::vector<TmemMatrix> scales;
  Value accumulates;
};

uint32_t extent_of(const Type& matrix, int axis) {
  return static_cast<uint32_t>(matrix.dim(axis));
}

/// The fields are those of the PTX manual.
uint32_t type_field(TmemKind kind, Scalar scalar, Microformat format) {
  if (format == Microformat::E2M1 && kind == TmemKind::MxF8) return 5;
  if (format != Microformat::None) return format == Microformat::E4M3 ? 0 : 1;
  if (scalar == Scalar::F32) return 2;
  return scalar == Scalar::F16 || scalar == Scalar::F8E4 ? 0 : 1;
}

/// All but the orientations of the factors, and the bytes of their scales.
uint32_t instruction_descriptor(const TmemProduct& product, uint32_t blocks) {
  const TmemKind kind = product.kind;
  const uint32_t bits = type_field(kind, product.left.scalar(), product.formats[0]) << 7 |
                        type_field(kind, product.b.tile.element, product.formats[1]) << 10 |
                        (product.columns >> 3) << 17 | (blocks * product.rows >> 4) << 24;
  if (kind >= TmemKind::MxF8) return bits | (kind == TmemKind::NvF4 ? 0 : 1) << 23;
  if (product.sums.type.scalar() == Scalar::F16) return bits;
  return bits | (kind == TmemKind::I8 ? 2 : 1) << 4;
}

class ProductWriter {
 public:
  ProductWriter(ThreadBuilder& out, const TmemProduct& product)
      : out_(out),
        product_(product),
        columns_(extent_of(product.sums.type, 1)),
        depth_(extent_of(product.left, 1)),
        blocks_(out.function().has_pairs ? 2 : 1),
        b_(out, product.b, {}, columns_ / blocks_),
        a_(out, product.shared_a ? *product.shared_a : product.b, {}, 1) {}

  void write(Value elected) const {
    sync_tensor_memory(out_, TmemSync::FenceAfter);
    for (uint32_t k = 0; k < depth_; k += kMmaDepthBytes / byte_width(product_.left.scalar())) {
      for (uint32_t row = 0; row < extent_of(product_.sums.type, 0); row += product_.rows) {
        for (uint32_t column = 0; column < columns_; column += product_.columns) {
          issue(elected, {row, column}, k);
        }
      }
    }
  }

 private:
  Value address_in(const TmemMatrix& matrix, uint32_t row, uint32_t column) const {
    const uint32_t index = row * extent_of(matrix.type, 1) + column;
    return out_.binary(Opcode::Add, matrix.address, matrix.offsets.words(index));
  }

  void issue(Value elected, std::array<uint32_t, 2> corner, uint32_t k) const {
    const auto [row, column] = corner;
    const Value a =
        product_.held_a ? address_in(*product_.held_a, row, k) : a_.at(row * depth_ + k);
    Values operands = {elected, address_in(product_.sums, row, column), a,
                       b_.at((k * columns_ + column) / blocks_),
                       k == 0 ? product_.accumulates : out_.boolean(true)};
    uint32_t descriptor = instruction_descriptor(product_, blocks_);
    if (product_.shared_a && a_.is_transposed()) descriptor |= 1 << 15;
    if (b_.is_transposed()) descriptor |= 1 << 16;
    for (size_t side = 0; side < product_.scales.size(); ++side) {
      const TmemMatrix& scales = product_.scales[side];
      const uint32_t group = k * extent_of(scales.type, 1) / depth_;
      operands.push_back(address_in(scales, corner.at(side), group));
      descriptor |= group % kTmemWordBytes << (side == 0 ? 29 : 4);
    }
    const int buffer_of_a = product_.shared_a ? product_.shared_a->tile.buffer : -1;
    out_.effect(Opcode::Tcgen05Mma, std::move(operands),
                {attribute(product_.kind), descriptor, buffer_of_a, product_.b.tile.buffer});
  }

  ThreadBuilder& out_;
  const TmemProduct& product_;
  const uint32_t columns_;
  const uint32_t depth_;
  const uint32_t blocks_;  ///< Each has its own rows, and an equal part of the columns of b.
  const Descriptors b_;
  const Descriptors a_;
};

TmemKind planned_kind(const Function& function, const Op& op) {
  const auto format = op.attribute<Microformat>(0);
  if (format == Microformat::E2M1) {
    const bool has_e4m3 = function.scalar(op.operands[kTmemScalesA]) == Scalar::F8E4;
    return has_e4m3 ? TmemKind::NvF4 : TmemKind::MxF4;
  }
  if (format != Microformat::None) return TmemKind::MxF8;
  const Scalar element = function.scalar(op.operands[kTmemA]);
  if (element == Scalar::F32) return TmemKind::Tf32;
  if (element == Scalar::I8) return TmemKind::I8;
  return bit_width(element) == 8 ? TmemKind::F8 : TmemKind::F16;
}

/// The view's descriptor is among the operation's attributes, from `first`.
SharedMatrix described_matrix(ThreadBuilder& out, ValueTable& values, const Op& op, size_t operand,
                              size_t first) {
  SharedTile tile = values.matrix_of(op.operands[operand]).tile;
  // Hardware swizzles the address that it is given.
  tile.base = out.binary(Opcode::Add, tile.base, tile.slice);
  return {tile, op.attribute<int>(first), 0, op.attribute<int>(first + 1),
          op.attribute<int>(first + 2)};
}

}  // namespace

void start_planned_product(ThreadBuilder& out, ValueTable& values, const Op& op) {
  constexpr uint32_t kMostRows = 128;
  constexpr uint32_t kMostColumns = 256;
  const auto held = [&](size_t operand, size_t stage) {
    return matrix_in_tensor_memory(out, values, op.operands[operand], op.operands[stage]);
  };
  const Type& sums = values.scheduled.type(op.operands[kTmemSums]);
  TmemProduct product{.kind = planned_kind(values.scheduled, op),
                      .formats = {op.attribute<Microformat>(0), op.attribute<Microformat>(1)},
                      .rows = std::min(extent_of(sums, 0), kMostRows),
                      .columns = std::min(extent_of(sums, 1), kMostColumns),
                      .left = values.scheduled.type(op.operands[kTmemA]),
                      .b = values.matrix_of(op.operands[kTmemB]),
                      .sums = held(kTmemSums, kTmemSumsStage),
                      .accumulates = values.scalar(op.operands[kTmemAccumulates])};
  if (product.left.kind() == Kind::View) {
    product.shared_a = values.matrix_of(op.operands[kTmemA]);
  } else {
    product.held_a = held(kTmemA, kTmemStage);
  }
  for (size_t scales = kTmemScalesA; scales < op.operands.size(); ++scales) {
    product.scales.push_back(held(scales, kTmemStage));
  }
  const ProductWriter writer(out, product);
  writer.write(out.make(Opcode::Elect, Scalar::I1, {}));
}

void start_authored_product(ThreadBuilder& out, ValueTable& values, const Op& op, Value elected) {
  const auto held = [&](size_t operand) {
    return matrix_in_tensor_memory(out, values, op.operands[operand]);
  };
  TmemProduct product{.kind = op.attribute<TmemKind>(kTmemKind),
                      .formats = {op.attribute<Microformat>(kTmemFormats),
                                  op.attribute<Microformat>(kTmemFormats + 1)},
                      .rows = op.attribute<uint32_t>(kTmemRows),
                      .columns = op.attribute<uint32_t>(kTmemInstructionColumns),
                      .left = values.scheduled.type(op.operands[kTmemA]),
                      .b = described_matrix(out, values, op, kTmemB, kTmemDescriptorB),
                      .sums = held(kTmemSums),
                      .accumulates = values.scalar(op.operands[kTmemAccumulates])};
  if (product.left.kind() == Kind::View) {
    product.shared_a = described_matrix(out, values, op, kTmemA, kTmemDescriptorA);
  } else {
    product.held_a = held(kTmemA);
  }
  for (size_t scales = kTmemWindowScales; scales < op.operands.size(); ++scales) {
    product.scales.push_back(held(scales));
  }
  ProductWriter(out, product).write(elected);
}

void start_copy_to_tensor_memory(ThreadBuilder& out, ValueTable& values, const Op& op,
                                 Value elected) {
  const SharedMatrix source = described_matrix(out, values, op, 0, 1);
  const Descriptors descriptors(out, source, {}, 1);
  const TmemMatrix target = matrix_in_tensor_memory(out, values, op.operands[1]);
  const uint32_t step = op.attribute<uint32_t>(0) / byte_width(target.type.scalar());
  sync_tensor_memory(out, TmemSync::FenceAfter);
  for (uint32_t first = 0; first < extent_of(target.type, 1); first += step) {
    const Value address = out.binary(Opcode::Add, target.address, target.offsets.words(first));
    out.effect(Opcode::Tcgen05Copy, {elected, address, descriptors.at(first)},
               {source.tile.buffer, target.type.dim(0), op.attribute(0)});
  }
}

}  // namespace despina::gpu
