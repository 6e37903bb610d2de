#include "gpu/distribute/descriptors.h"

namespace despina::gpu {

using namespace ir;

Descriptors::Descriptors(ThreadBuilder& out, const SharedMatrix& matrix, const Layout& own,
                         uint32_t one_deeper)
    : out_(out), matrix_(matrix) {
  constexpr int64_t kAddressMask = 0x3FFFF;
  const SharedLayout& layout = matrix.tile.layout;
  is_transposed_ =
      static_cast<int>(layout.offset_of(one_deeper)) != byte_width(matrix.tile.element);
  std::array<uint32_t, kMaxThreadBits> terms{};
  for (int t = out.block.lane_bits + 2; t < out.block.thread_bits; ++t) {
    terms[t] = layout.offset_of(mask_of(own.thread[t]));
  }
  const Value address = out.binary(Opcode::Add, matrix.tile.base, out.warp_sum(terms));
  start_ = out.binary(Opcode::ShrU, out.binary(Opcode::And, address, kAddressMask), 4);
}

Value Descriptors::at(uint32_t index) const {
  // Offsets count 16 bytes. The leading one leads to the next panel, the other eight rows down.
  const bool is_usual = matrix_.stride_bytes == 0;
  const int usual_leading = is_transposed_ ? matrix_.panel_bytes : kVectorBytes;
  const int64_t leading = (is_usual ? usual_leading : matrix_.leading_bytes) >> 4 & 0x3FFF;
  const int64_t stride = (is_usual ? 8 * matrix_.row_bytes : matrix_.stride_bytes) >> 4;
  const int64_t low = matrix_.tile.layout.offset_of(index) >> 4 | leading << 16;
  const int64_t swizzle = 8 - log2_of(matrix_.row_bytes);
  const int64_t version = out_.target.tensor_memory ? 1 : 0;
  const int64_t high = stride | version << 14 | swizzle << 30;
  return out_.make(Opcode::Pack, Scalar::I64,
                   {out_.binary(Opcode::Add, start_, low), out_.i32(high)});
}

}  // namespace despina::gpu
