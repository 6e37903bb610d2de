#include "check/simulator/formats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using Format = ir::TensorMap::Format;

ir::Scalar element_of(const ir::TensorMap& map) {
  if (map.format == Format::Bfloat) return ir::Scalar::BF16;
  if (map.format < Format::Float) return ir::integer_of_width(8 * map.element_bytes);
  if (map.element_bytes == 2) return ir::Scalar::F16;
  return map.element_bytes == 4 ? ir::Scalar::F32 : ir::Scalar::F64;
}

uint64_t nearest_tf32(uint64_t bits) {
  constexpr uint64_t kExponent = 0x7f800000;
  if ((bits & kExponent) == kExponent) return bits;
  return (bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

}  // namespace

std::array<uint8_t, 16> as_loaded(const ir::TensorMap& map, std::span<const uint8_t> inside) {
  std::array<uint8_t, 16> chunk{};
  std::ranges::copy(inside, chunk.begin());
  if (!map.pads_with_nan && map.format != Format::Tf32) return chunk;
  for (size_t at = 0; at < chunk.size(); at += map.element_bytes) {
    uint64_t bits = 0;
    std::memcpy(&bits, &chunk[at], map.element_bytes);
    if (map.format == Format::Tf32) bits = nearest_tf32(bits);
    if (map.pads_with_nan && at >= inside.size()) bits = ir::float_bits(NAN, element_of(map));
    std::memcpy(&chunk[at], &bits, map.element_bytes);
  }
  return chunk;
}

void reduce_into(std::array<uint8_t, 16>& operands, const ir::TensorMap& map, ir::AtomicKind kind,
                 const uint8_t* old) {
  const ir::Scalar element = element_of(map);
  const bool compares_floats = ir::is_float(element) && kind != ir::AtomicKind::FAdd;
  const ir::ScalarOp extremum{kind == ir::AtomicKind::MinS ? ir::Opcode::FMin : ir::Opcode::FMax,
                              element, element};
  for (size_t at = 0; at < operands.size(); at += map.element_bytes) {
    uint64_t before = 0;
    uint64_t operand = 0;
    std::memcpy(&before, old + at, map.element_bytes);
    std::memcpy(&operand, &operands[at], map.element_bytes);
    const uint64_t after = compares_floats ? ir::evaluate(extremum, before, operand, 0)
                                           : ir::evaluate_atomic(kind, element, before, operand);
    std::memcpy(&operands[at], &after, map.element_bytes);
  }
}

}  // namespace despina::check::simulator
