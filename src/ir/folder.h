#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "despina/ir/builder.h"
#include "ir/op_table.h"

namespace despina::ir {

/// A builder that simplifies as it goes. A pure operation is folded if it can be, shared with an
/// equal one that is in sight, and placed outside every loop that it does not depend on.
class Folder {
 public:
  enum class RegionKind : uint8_t { Branch, Loop };

  /// Starts the function's body afresh; `finish` installs it.
  explicit Folder(Function& function);

  Function& function() const { return function_; }
  Type type(Value value) const { return function_.type(value); }
  Scalar scalar(Value value) const { return function_.scalar(value); }

  Location location() const { return location_; }
  void set_location(Location location) { location_ = location; }

  Values add(Op op, std::span<const Type> result_types);
  Value make(Opcode code, Type type, Values operands, Attributes attributes = {});
  void effect(Opcode code, Values operands, Attributes attributes = {});

  Value constant(Type type, int64_t bits);
  Value i32(int64_t value) { return constant(Scalar::I32, value); }
  Value boolean(bool value) { return constant(Scalar::I1, value ? 1 : 0); }
  Value binary(Opcode code, Value a, Value b);
  Value binary(Opcode code, Value a, int64_t b);
  Value compare(Predicate predicate, Value a, Value b);
  Value compare(Predicate predicate, Value a, int64_t b);
  Value select(Value condition, Value a, Value b);
  /// A conversion with no attribute, such as Bitcast or ZExt; nothing if the type is already `to`.
  Value cast(Opcode code, Value value, Scalar to);
  /// Sign-extends or truncates an integer.
  Value resize(Value value, Scalar to);
  Value broadcast(Value value, Type like);

  /// The operation that defines `value` if it has this code, or null.
  const Op* match(Value value, Opcode code) const;
  /// Null for a region's argument.
  const Op* definition(Value value) const;
  /// A constant's bits, sign-extended; true reads as -1.
  std::optional<int64_t> constant_of(Value value) const;

  Values open_region(RegionKind kind, std::span<const Type> argument_types = {});
  Region close_region(Values yielded);
  void finish();
  /// A region that takes and yields nothing, which `emit` fills.
  Region branch(const std::function<void()>& emit);
  /// Adds an If with no results, whose one branch `emit` fills.
  void when(Value condition, const std::function<void()>& emit);
  /// Adds a For. `step` is given the index and the carried values, and returns the next of those.
  Values loop(Values operands, Attributes attributes,
              const std::function<Values(const Values&)>& step);

  std::vector<Type> types_of(std::span<const Value> values) const;

  /// How many regions enclose new operations.
  int depth() const { return depth_; }
  /// The depth, outside as many loops as may be, at which code that needs only `values` can go.
  int invariant_depth(std::span<const Value> values) const;

  /// While it lives, new operations go to an enclosing region, before the one being built.
  class Outside {
   public:
    Outside(Folder& folder, int depth) : folder_(folder), resumed_(folder.depth_) {
      folder.depth_ = depth;
    }
    ~Outside() { folder_.depth_ = resumed_; }
    Outside(const Outside&) = delete;
    Outside& operator=(const Outside&) = delete;

   private:
    Folder& folder_;
    int resumed_;
  };

 private:
  struct Scope {
    RegionKind kind = RegionKind::Branch;
    Values arguments;
    std::deque<Op> ops;  // A deque, so that definitions stay where they are.
    OpTable pure_ops;
  };

  struct Origin {
    const Op* op = nullptr;
    int depth = 0;
  };

  const Op& place(Op op, std::span<const Type> result_types);
  const Op& append(Op op, std::span<const Type> result_types, int depth);
  const Op* find_equal(const Op& op, std::span<const Type> result_types, uint64_t hash) const;
  Value new_value(Type type, Origin origin);

  Function& function_;
  std::deque<Scope> scopes_;
  std::vector<Origin> origins_;
  int depth_ = 0;
  Location location_ = Location::Unknown;
};

/// A value as `rest + constant`; for a pointer the constant counts bytes.
struct Sum {
  Value rest;
  int64_t constant = 0;
};

/// The builder moves the constants of Thread IR to where this finds them.
Sum split_sum(const Folder& folder, Value value);

/// A simpler value equal to the result of this pure operation, or none.
Value fold(Folder& folder, const Op& op, Type type);

}  // namespace despina::ir
