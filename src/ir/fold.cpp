// The algebra that Folder applies to each pure operation.

#include <algorithm>
#include <array>

#include "ir/evaluate.h"
#include "ir/folder.h"

namespace despina::ir {

namespace {

Value fold_constants(Folder& folder, const Op& op, Type type) {
  std::array<uint64_t, 3> bits{};
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Op* constant = folder.match(op.operands[i], Opcode::Constant);
    if (constant == nullptr) return {};
    bits[i] = constant->attribute<uint64_t>(0);
  }
  const ScalarOp scalar{.code = op.code,
                        .result = type.scalar(),
                        .operand = folder.scalar(op.operands[op.code == Opcode::AddPtr ? 1 : 0]),
                        .attribute = op.attributes.empty() ? 0 : op.attributes[0]};
  return folder.constant(type, static_cast<int64_t>(evaluate(scalar, bits[0], bits[1], bits[2])));
}

/// Identities of a binary operation whose right operand is the constant `c`.
Value fold_right_constant(Folder& folder, const Op& op, int64_t c) {
  const Value x = op.operands[0];
  const Value constant = op.operands[1];
  switch (op.code) {
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Xor:
    case Opcode::Shl:
    case Opcode::ShrS:
    case Opcode::ShrU:
    case Opcode::AddPtr: return c == 0 ? x : Value{};
    case Opcode::Mul: return c == 0 ? constant : c == 1 ? x : Value{};
    case Opcode::DivS:
    case Opcode::DivU: return c == 1 ? x : Value{};
    case Opcode::RemS:
    case Opcode::RemU: return c == 1 ? folder.constant(folder.type(x), 0) : Value{};
    case Opcode::And: return c == 0 ? constant : c == -1 ? x : Value{};
    case Opcode::Or: return c == -1 ? constant : c == 0 ? x : Value{};
    case Opcode::MinS: {
      const Op* widening = folder.match(x, Opcode::SExt);
      const bool is_below =
          widening != nullptr && bit_width(folder.scalar(widening->operands[0])) <= 32;
      return is_below && c >= INT32_MAX ? x : Value{};
    }
    case Opcode::FMul:
    case Opcode::FDiv: {
      const Scalar scalar = folder.scalar(x);
      return truncated(c, scalar) == float_bits(1.0, scalar) ? x : Value{};
    }
    default: return {};
  }
}

/// The bit that a value is, or was zero-extended from.
Value as_bit(const Folder& folder, Value value) {
  if (const Op* widening = folder.match(value, Opcode::ZExt)) value = widening->operands[0];
  return folder.scalar(value) == Scalar::I1 ? value : Value{};
}

/// GPUs compare no predicates, but combine several in one instruction.
Value fold_bit_comparison(Folder& folder, const Op& op) {
  const Value a = as_bit(folder, op.operands[0]);
  const Value b = as_bit(folder, op.operands[1]);
  if (!a || !b) return {};
  const auto inverse = [&](Value bit) { return folder.binary(Opcode::Xor, bit, -1); };
  switch (op.attribute<Predicate>(0)) {
    case Predicate::Ne: return folder.binary(Opcode::Xor, a, b);
    case Predicate::Eq: return folder.binary(Opcode::Xor, a, inverse(b));
    case Predicate::LtU: return folder.binary(Opcode::And, inverse(a), b);
    case Predicate::LeU: return folder.binary(Opcode::Or, inverse(a), b);
    case Predicate::GtU: return folder.binary(Opcode::And, a, inverse(b));
    case Predicate::GeU: return folder.binary(Opcode::Or, a, inverse(b));
    default: return {};
  }
}

/// `a ^ (a ^ b)` is `b`. That is how kernels fetch an element's partner: `pair ^ xor_sum(pair)`.
Value cancel_xor(const Folder& folder, Value a, Value both) {
  const Op* inner = folder.match(both, Opcode::Xor);
  if (inner == nullptr) return {};
  if (inner->operands[0] == a) return inner->operands[1];
  return inner->operands[1] == a ? inner->operands[0] : Value{};
}

/// A 16-bit float is the same after a trip through a wider type, or else still a NaN.
Value cancel_conversions(const Folder& folder, const Op& op, Type type) {
  const Op* inner = folder.match(op.operands[0], Opcode::FConvert);
  const bool returns = inner != nullptr && folder.type(inner->operands[0]) == type;
  const bool is_exact =
      bit_width(type.scalar()) == 16 && bit_width(folder.scalar(op.operands[0])) > 16;
  return returns && is_exact ? inner->operands[0] : Value{};
}

Value fold_identities(Folder& folder, const Op& op, Type type) {
  const Values& in = op.operands;
  switch (op.code) {
    case Opcode::Select:
      if (const auto condition = folder.constant_of(in[0])) return in[*condition != 0 ? 1 : 2];
      return in[1] == in[2] ? in[1] : Value{};
    case Opcode::Bitcast:
      if (folder.type(in[0]) == type) return in[0];
      if (const Op* inner = folder.match(in[0], Opcode::Bitcast)) {
        return folder.cast(Opcode::Bitcast, inner->operands[0], type.scalar());
      }
      return {};
    case Opcode::FConvert: return cancel_conversions(folder, op, type);
    case Opcode::Trunc: {
      const Op* inner = folder.definition(in[0]);
      const bool widened =
          inner != nullptr && (inner->code == Opcode::SExt || inner->code == Opcode::ZExt);
      return widened && folder.type(inner->operands[0]) == type ? inner->operands[0] : Value{};
    }
    case Opcode::And:
    case Opcode::Or:
      if (in[0] == in[1]) return in[0];
      break;
    case Opcode::Sub:
      if (in[0] == in[1]) return folder.constant(type, 0);
      break;
    case Opcode::Xor:
      if (const Value rest = cancel_xor(folder, in[0], in[1])) return rest;
      if (const Value rest = cancel_xor(folder, in[1], in[0])) return rest;
      break;
    default: break;
  }
  const auto right = in.size() == 2 ? folder.constant_of(in[1]) : std::nullopt;
  return right ? fold_right_constant(folder, op, *right) : Value{};
}

/// Computes on the small operands and broadcasts the result, if all were broadcast alike.
Value sink_broadcasts(Folder& folder, const Op& op, Type type) {
  Type small = type.scalar();
  for (const Value operand : op.operands) {
    if (folder.constant_of(operand)) continue;
    const Op* broadcast = folder.match(operand, Opcode::Broadcast);
    if (broadcast == nullptr) return {};
    const Type source = folder.type(broadcast->operands[0]);
    if (!source.is_tile()) continue;
    if (small.is_tile() && !small.same_shape(source)) return {};
    small = source.with(type.scalar());
  }
  Values operands;
  for (const Value operand : op.operands) {
    const auto constant = folder.constant_of(operand);
    operands.push_back(constant ? folder.constant(small.with(folder.scalar(operand)), *constant)
                                : folder.broadcast(folder.definition(operand)->operands[0], small));
  }
  return folder.broadcast(folder.make(op.code, small, operands, op.attributes), type);
}

Value fold_permute(Folder& folder, const Op& op, Type type) {
  if (std::ranges::is_sorted(op.attributes)) return op.operands[0];
  const Op* inner = folder.match(op.operands[0], Opcode::Permute);
  if (inner == nullptr) return {};
  Attributes order;
  for (const int64_t axis : op.attributes) order.push_back(inner->attributes[axis]);
  return folder.make(Opcode::Permute, type, inner->operands, order);
}

Value fold_view(Folder& folder, const Op& op, Type type) {
  const Value source = op.operands[0];
  if (const auto constant = folder.constant_of(source)) return folder.constant(type, *constant);
  if (op.code != Opcode::Permute && folder.type(source) == type) return source;
  if (const Op* broadcast = folder.match(source, Opcode::Broadcast)) {
    const Value small = broadcast->operands[0];
    if (op.code == Opcode::Broadcast || !folder.type(small).is_tile()) {
      return folder.broadcast(small, type);
    }
  }
  if (op.code == Opcode::Permute) return fold_permute(folder, op, type);
  if (op.code != Opcode::Reshape) return {};
  if (!folder.type(source).is_tile()) return folder.broadcast(source, type);
  const Op* inner = folder.match(source, Opcode::Reshape);
  return inner != nullptr ? folder.make(Opcode::Reshape, type, inner->operands) : Value{};
}

Value float_out_of_address(Folder& folder, const Op& op) {
  // Taking a constant out of a narrow offset is right unless the offset overflows. A small
  // positive one cannot make it overflow where the source did not.
  constexpr int64_t kLargestConstant = int64_t{1} << 22;
  const auto add_bytes = [&](Value pointer, uint64_t bytes) {
    const Value offset = folder.constant(Scalar::I64, static_cast<int64_t>(bytes));
    return folder.make(Opcode::AddPtr, Scalar::Ptr, {pointer, offset}, {1});
  };
  const Sum base = split_sum(folder, op.operands[0]);
  const auto scale = op.attribute<uint64_t>(0);
  if (const auto steps = folder.constant_of(op.operands[1])) {
    if (base.constant == 0) return {};
    return add_bytes(base.rest, base.constant + *steps * scale);
  }
  const Op* widened = folder.match(op.operands[1], Opcode::SExt);
  const bool from_i32 = widened != nullptr && folder.scalar(widened->operands[0]) == Scalar::I32;
  const Value whole = from_i32 ? widened->operands[0] : op.operands[1];
  Sum offset = split_sum(folder, whole);
  if (offset.constant < 0 || offset.constant > kLargestConstant) offset = {whole};
  if (base.constant == 0 && offset.constant == 0) {
    // Many pointers share a wide offset that a loop advances, so it should be scaled once.
    if (scale == 1 || folder.scalar(whole) != Scalar::I64) return {};
    const Value bytes = folder.binary(Opcode::Mul, whole, op.attribute(0));
    return folder.make(op.code, Scalar::Ptr, {base.rest, bytes}, {1});
  }
  const Value rest = folder.make(op.code, Scalar::Ptr, {base.rest, offset.rest}, op.attributes);
  return add_bytes(rest, base.constant + offset.constant * scale);
}

/// `product * factor` as one multiplication, if the product too is by a constant.
Value merge_factors(Folder& folder, Value product, uint64_t factor) {
  const Op* inner = folder.match(product, Opcode::Mul);
  const auto first = inner != nullptr ? folder.constant_of(inner->operands[1]) : std::nullopt;
  if (!first) return {};
  return folder.binary(Opcode::Mul, inner->operands[0], static_cast<int64_t>(*first * factor));
}

/// Moves constants to the outside of sums. A thread's elements then differ by constants alone,
/// share all other arithmetic, and reach memory through immediate offsets.
Value float_constants_out(Folder& folder, const Op& op) {
  if (op.code == Opcode::AddPtr) return float_out_of_address(folder, op);
  if (op.code != Opcode::Add && op.code != Opcode::Sub && op.code != Opcode::Mul) return {};
  const Sum left = split_sum(folder, op.operands[0]);
  const auto a = static_cast<uint64_t>(left.constant);
  const auto plus = [&](Value rest, uint64_t constant) {
    return folder.binary(Opcode::Add, rest, static_cast<int64_t>(constant));
  };
  if (const auto constant = folder.constant_of(op.operands[1])) {
    const auto b = static_cast<uint64_t>(*constant);
    if (op.code == Opcode::Sub) return plus(left.rest, a - b);
    if (a == 0) return op.code == Opcode::Mul ? merge_factors(folder, left.rest, b) : Value{};
    if (op.code == Opcode::Add) return plus(left.rest, a + b);
    return plus(folder.binary(Opcode::Mul, left.rest, op.operands[1]), a * b);
  }
  const Sum right = split_sum(folder, op.operands[1]);
  const auto b = static_cast<uint64_t>(right.constant);
  if (op.code == Opcode::Mul || (a == 0 && b == 0)) return {};
  return plus(folder.binary(op.code, left.rest, right.rest),
              op.code == Opcode::Add ? a + b : a - b);
}

/// The f32 that `value` is the nearest narrower float to, or none.
Value rounded_from_f32(const Folder& folder, Value value) {
  const Op* op = folder.match(value, Opcode::FConvert);
  const bool matches = op != nullptr && folder.scalar(op->operands[0]) == Scalar::F32 &&
                       op->attribute<Rounding>(0) == Rounding::NearestEven;
  return matches ? op->operands[0] : Value{};
}

/// The word of which these are the low and the high half.
Value whole_of(const Folder& folder, const Values& halves, Type type) {
  if (halves.size() != 2 || type.scalar() != Scalar::I32) return {};
  Values sources;
  for (Value half : halves) {
    if (const Op* cast = folder.match(half, Opcode::Bitcast)) half = cast->operands[0];
    const Op* const cut = folder.match(half, Opcode::Trunc);
    if (cut == nullptr) return {};
    sources.push_back(cut->operands[0]);
  }
  const Op* const shift = folder.match(sources[1], Opcode::ShrU);
  const bool fits = shift != nullptr && shift->operands[0] == sources[0] &&
                    folder.constant_of(shift->operands[1]) == 16 && folder.type(sources[0]) == type;
  return fits ? sources[0] : Value{};
}

/// The word that was taken apart into just these parts, whatever types they have had since.
Value unpacked_word(const Folder& folder, Values parts) {
  for (Value& part : parts) {
    if (const Op* cast = folder.match(part, Opcode::Bitcast)) part = cast->operands[0];
  }
  const Op* unpack = folder.match(parts[0], Opcode::Unpack);
  return unpack != nullptr && unpack->results == parts ? unpack->operands[0] : Value{};
}

/// One operation on bits serves all the bytes that come from a word and go to one.
Value on_whole_word(Folder& folder, const Values& bytes, Type type) {
  const Op* first = folder.definition(bytes[0]);
  if (first == nullptr || first->code < Opcode::And || first->code > Opcode::Xor) return {};
  std::array<Values, 2> sides;
  for (const Value byte : bytes) {
    const Op* op = folder.match(byte, first->code);
    if (op == nullptr) return {};
    for (size_t side = 0; side < 2; ++side) sides.at(side).push_back(op->operands[side]);
  }
  if (!unpacked_word(folder, sides[0]) && !unpacked_word(folder, sides[1])) return {};
  const Opcode code = first->code;
  const Value left = folder.make(Opcode::Pack, type, sides[0]);
  return folder.binary(code, left, folder.make(Opcode::Pack, type, sides[1]));
}

/// Likewise for the sizes of 8-bit floats.
Value sizes_in_word(Folder& folder, Values parts) {
  for (Value& part : parts) {
    const Op* size = folder.match(part, Opcode::FAbs);
    if (size == nullptr) return {};
    part = size->operands[0];
  }
  const Value word = unpacked_word(folder, parts);
  return word ? folder.binary(Opcode::And, word, 0x7f7f7f7f) : Value{};
}

Value fold_pack(Folder& folder, const Op& op, Type type) {
  const Values& parts = op.operands;
  const Scalar part = folder.scalar(parts[0]);
  const Op* unpack = folder.match(parts[0], Opcode::Unpack);
  if (unpack != nullptr && unpack->results == parts) return unpack->operands[0];
  if (bit_width(part) == 8) {
    if (const Value word = sizes_in_word(folder, parts)) return word;
    if (const Value word = unpacked_word(folder, parts)) return word;
    if (const Value word = on_whole_word(folder, parts, type)) return word;
  }
  if (const Value whole = whole_of(folder, parts, type)) return whole;

  if (std::ranges::all_of(parts, [&](Value v) { return folder.constant_of(v).has_value(); })) {
    uint64_t bits = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      bits |= folder.definition(parts[i])->attribute<uint64_t>(0) << (i * bit_width(part));
    }
    return folder.constant(type, static_cast<int64_t>(bits));
  }

  if (bit_width(part) > 16) return {};
  Values wide;
  for (const Value value : parts) wide.push_back(rounded_from_f32(folder, value));
  if (std::ranges::count(wide, Value{}) != 0) return {};
  Values pairs;
  for (size_t i = 0; i < wide.size(); i += 2) {
    pairs.push_back(folder.make(Opcode::ConvertPair, integer_of_width(2 * bit_width(part)),
                                {wide[i], wide[i + 1]}, {attribute(part)}));
  }
  return pairs.size() == 1 ? pairs[0] : folder.make(Opcode::Pack, type, pairs);
}

}  // namespace

Value fold(Folder& folder, const Op& op, Type type) {
  switch (op.code) {
    case Opcode::Broadcast:
    case Opcode::Reshape:
    case Opcode::Permute: return fold_view(folder, op, type);
    case Opcode::Hint: return folder.constant_of(op.operands[0]) ? op.operands[0] : Value{};
    case Opcode::Pack: return fold_pack(folder, op, type);
    default: break;
  }
  if (!has(op.code, Elementwise)) return {};
  if (const Value constant = fold_constants(folder, op, type)) return constant;
  if (const Value same = fold_identities(folder, op, type)) return same;
  if (type.is_tile()) return sink_broadcasts(folder, op, type);
  if (folder.function().threads == 0) return {};
  if (op.code == Opcode::Cmp) return fold_bit_comparison(folder, op);
  return float_constants_out(folder, op);
}

}  // namespace despina::ir
