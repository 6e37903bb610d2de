#include "gpu/distribute/wide_indices.h"

#include <utility>

namespace despina::gpu {

using namespace ir;
using analysis::Range;

namespace {

constexpr int kOffsetBits = 24;
/// Further than any two offsets can make up.
constexpr int64_t kFar = int64_t{1} << (kOffsetBits + 2);

/// A 64-bit value as a base and a short 32-bit offset.
struct Index {
  Value base;
  Value offset;
};

/// The short integer that a value was extended from, or none.
Value short_source(const Folder& out, int threads, Value value) {
  constexpr int kDepth = 8;
  const Op* extension = out.match(value, Opcode::SExt);
  if (extension == nullptr || out.scalar(extension->operands[0]) != Scalar::I32) return {};
  const Value source = extension->operands[0];
  const bool is_short =
      analysis::range_of(out, source, threads, kDepth).lies_in(Range::of_bits(kOffsetBits));
  return is_short ? source : Value{};
}

Index split_index(Folder& out, int threads, Value value) {
  const auto [rest, constant] = split_sum(out, value);
  if (!Range{constant, constant}.lies_in(Range::of_bits(kOffsetBits))) return {value, out.i32(0)};
  if (const Value offset = short_source(out, threads, rest)) {
    return {out.constant(Scalar::I64, 0), out.binary(Opcode::Add, offset, constant)};
  }
  if (const Op* sum = out.match(rest, Opcode::Add)) {
    const Values terms = sum->operands;
    for (size_t side = 0; side < 2; ++side) {
      if (const Value offset = short_source(out, threads, terms[side]))
        return {terms[1 - side], out.binary(Opcode::Add, offset, constant)};
    }
  }
  return {value, out.i32(0)};
}

struct Indices {
  Value base;
  Values offsets;
};

std::optional<Indices> split_indices(Folder& out, int threads, Comparand side) {
  Indices indices;
  for (const Value element : side.elements) {
    const Index index =
        side.may_overflow ? Index{element, out.i32(0)} : split_index(out, threads, element);
    if (indices.base && index.base != indices.base) return std::nullopt;
    indices.base = index.base;
    indices.offsets.push_back(index.offset);
  }
  return indices;
}

/// `to - from` in 32 bits, where all far distances count as one.
Value distance(Folder& out, Value from, Value to) {
  if (from == to) return out.i32(0);
  const Value gap = out.binary(Opcode::Sub, to, from);
  const Value is_ahead = out.compare(Predicate::Ge, to, from);
  const Value length = out.select(is_ahead, gap, out.binary(Opcode::Sub, from, to));
  const Value near = out.cast(Opcode::Trunc, out.binary(Opcode::MinU, length, kFar), Scalar::I32);
  return out.select(is_ahead, near, out.binary(Opcode::Sub, out.i32(0), near));
}

}  // namespace

Value extend_index(Folder& out, Opcode extension, Bounded index) {
  const auto [rest, constant] = split_sum(out, index.value);
  const Range all = Range::of_bits(bit_width(out.scalar(index.value)));
  const bool keeps_sign = extension == Opcode::SExt || index.range.is_non_negative();
  if (!keeps_sign || !Range{index.range.low - constant, index.range.high - constant}.lies_in(all))
    return out.cast(extension, index.value, Scalar::I64);
  return out.binary(Opcode::Add, out.cast(Opcode::SExt, rest, Scalar::I64), constant);
}

std::optional<std::array<Values, 2>> narrow_comparands(Folder& out, int threads, Comparand left,
                                                       Comparand right) {
  const std::optional<Indices> a = split_indices(out, threads, left);
  const std::optional<Indices> b = a ? split_indices(out, threads, right) : std::nullopt;
  if (!b) return std::nullopt;
  const Value gap = distance(out, a->base, b->base);
  std::array<Values, 2> sides;
  for (size_t i = 0; i < a->offsets.size(); ++i) {
    // A constant goes on the left, and on the right what the elements share.
    const Value lead = out.binary(Opcode::Sub, b->offsets[i], a->offsets[i]);
    const auto [shared, constant] = split_sum(out, out.binary(Opcode::Add, gap, lead));
    sides[0].push_back(out.i32(-constant));
    sides[1].push_back(shared);
  }
  return sides;
}

}  // namespace despina::gpu
