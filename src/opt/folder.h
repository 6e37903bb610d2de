#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "despina/ir/builder.h"
#include "opt/op_table.h"

namespace despina::opt {

/// A builder that simplifies as it goes. A pure operation is folded if it can be, shared with an
/// equal one that is in sight, and placed outside every loop that it does not depend on.
class Folder {
 public:
  enum class RegionKind : uint8_t { Branch, Loop };

  /// Starts the function's body afresh; `finish` installs it.
  explicit Folder(ir::Function& function);

  ir::Function& function() const { return function_; }
  ir::Type type(ir::Value value) const { return function_.type(value); }
  ir::Scalar scalar(ir::Value value) const { return function_.scalar(value); }

  ir::Location location() const { return location_; }
  void set_location(ir::Location location) { location_ = location; }

  ir::Values add(ir::Op op, std::span<const ir::Type> result_types);
  ir::Value make(ir::Opcode code, ir::Type type, ir::Values operands,
                 ir::Attributes attributes = {});
  void effect(ir::Opcode code, ir::Values operands, ir::Attributes attributes = {});

  ir::Value constant(ir::Type type, int64_t bits);
  ir::Value i32(int64_t value) { return constant(ir::Scalar::I32, value); }
  ir::Value boolean(bool value) { return constant(ir::Scalar::I1, value ? 1 : 0); }
  ir::Value binary(ir::Opcode code, ir::Value a, ir::Value b);
  ir::Value binary(ir::Opcode code, ir::Value a, int64_t b);
  ir::Value compare(ir::Predicate predicate, ir::Value a, ir::Value b);
  ir::Value compare(ir::Predicate predicate, ir::Value a, int64_t b);
  ir::Value select(ir::Value condition, ir::Value a, ir::Value b);
  /// A conversion with no attribute, such as Bitcast or ZExt; nothing if the type is already `to`.
  ir::Value cast(ir::Opcode code, ir::Value value, ir::Scalar to);
  /// Sign-extends or truncates an integer.
  ir::Value resize(ir::Value value, ir::Scalar to);
  ir::Value broadcast(ir::Value value, ir::Type like);

  /// The operation that defines `value` if it has this code, or null.
  const ir::Op* match(ir::Value value, ir::Opcode code) const;
  /// Null for a region's argument.
  const ir::Op* definition(ir::Value value) const;
  /// A constant's bits, sign-extended; true reads as -1.
  std::optional<int64_t> constant_of(ir::Value value) const;

  ir::Values open_region(RegionKind kind, std::span<const ir::Type> argument_types = {});
  ir::Region close_region(ir::Values yielded);
  void finish();
  /// Adds an If with no results, whose one branch `emit` fills.
  void when(ir::Value condition, const std::function<void()>& emit);

  std::vector<ir::Type> types_of(std::span<const ir::Value> values) const;

  /// How many regions enclose new operations.
  int depth() const { return depth_; }
  /// The depth, outside as many loops as may be, at which code that needs only `values` can go.
  int invariant_depth(std::span<const ir::Value> values) const;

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
    ir::Values arguments;
    std::deque<ir::Op> ops;  // A deque, so that definitions stay where they are.
    OpTable pure_ops;
  };

  struct Origin {
    const ir::Op* op = nullptr;
    int depth = 0;
  };

  const ir::Op& place(ir::Op op, std::span<const ir::Type> result_types);
  const ir::Op& append(ir::Op op, std::span<const ir::Type> result_types, int depth);
  const ir::Op* find_equal(const ir::Op& op, std::span<const ir::Type> result_types,
                           uint64_t hash) const;
  ir::Value new_value(ir::Type type, Origin origin);

  ir::Function& function_;
  std::deque<Scope> scopes_;
  std::vector<Origin> origins_;
  int depth_ = 0;
  ir::Location location_ = ir::Location::Unknown;
};

/// A simpler value equal to the result of this pure operation, or none.
ir::Value fold(Folder& folder, const ir::Op& op, ir::Type type);

}  // namespace despina::opt
