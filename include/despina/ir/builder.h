#pragma once

#include <span>
#include <vector>

#include "despina/ir/function.h"

namespace despina::ir {

/// Appends operations to the innermost open region. It checks and simplifies nothing.
///
/// Regions are built apart and then handed to their operation:
///
///     Values arguments = builder.open_region({Scalar::I32});
///     ...
///     Region body = builder.close_region({});
///     builder.add({.code = Opcode::For, ..., .regions = {std::move(body)}}, {});
class Builder {
 public:
  /// Starts with one open region that has no arguments; `finish` makes it the function's body.
  explicit Builder(Function& function) : function_(function), open_(1) {}

  Function& function() const { return function_; }
  Type type(Value value) const { return function_.type(value); }

  Location location() const { return location_; }
  void set_location(Location location) { location_ = location; }

  /// Adds `op` at the current location with new results of the given types.
  Values add(Op op, std::span<const Type> result_types);
  /// Adds an operation that already has its results and location.
  void append(Op op);
  /// Whether the value was made here from constants alone.
  bool is_constant(Value value) const;
  /// The operation in an open region that defines the value, or null. It searches them all.
  const Op* definition(Value value) const;
  /// The operation that was added last, in the innermost open region.
  Op& last() { return open_.back().ops.back(); }

  /// Adds an operation with one result.
  Value make(Opcode code, Type type, Values operands, Attributes attributes = {});
  /// Adds an operation with no result.
  void effect(Opcode code, Values operands, Attributes attributes = {});

  /// `bits` is cut to the width of the type.
  Value constant(Type type, int64_t bits);
  Value unary(Opcode code, Value a) { return make(code, type(a), {a}); }
  Value binary(Opcode code, Value a, Value b) { return make(code, type(a), {a, b}); }
  /// Cmp or FCmp, as the operands' type asks.
  Value compare(Predicate predicate, Value a, Value b);
  Value select(Value condition, Value a, Value b);
  /// Gives a scalar, or a tile of equal rank, the shape of `like`.
  Value broadcast(Value value, Type like);

  Values open_region(std::span<const Type> argument_types);
  Region close_region(Values yielded);
  void finish();

 private:
  Function& function_;
  std::vector<Region> open_;
  std::vector<bool> is_constant_;
  Location location_ = Location::Unknown;
};

/// The attribute that stands for an enumerator.
template <typename Enum>
constexpr int64_t attribute(Enum value) {
  return static_cast<int64_t>(value);
}

/// Keeps the low bits that `scalar` has room for.
constexpr uint64_t truncated(uint64_t bits, Scalar scalar) {
  return bits & (~uint64_t{0} >> (64 - bit_width(scalar)));
}

/// Reads the low bits as a signed integer of that type.
constexpr int64_t sign_extended(uint64_t bits, Scalar scalar) {
  const int spare = 64 - bit_width(scalar);
  return static_cast<int64_t>(bits << spare) >> spare;
}

}  // namespace despina::ir
