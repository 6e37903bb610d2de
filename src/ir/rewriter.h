#pragma once

#include <span>
#include <vector>

#include "ir/folder.h"

namespace despina::ir {

/// Builds a function's body anew from its old one, through a Folder. A pass overrides `rewrite`
/// for the operations that it changes. Old values keep their numbers and types, so an analysis of
/// the old body stays good throughout.
class Rewriter {
 public:
  explicit Rewriter(Function& function);
  virtual ~Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  void run();

 protected:
  /// Adds what stands for the old operation, and binds its results.
  virtual void rewrite(const Op& op) { copy(op); }
  /// Called before the first operation of each old region, once its arguments are bound.
  virtual void enter(const Region& /*region*/) {}
  /// Called after its last, before the yielded values are renamed.
  virtual void leave(const Region& /*region*/) {}

  void copy(const Op& op);
  /// Adds an operation like `op`, whose operands are already new, and binds the old results.
  void copy_with(const Op& op, Values operands);
  /// Rewrites all but the Yield into the open region, and returns the new yielded values.
  Values inline_region(const Region& region, std::span<const Value> arguments);

  Value renamed(Value old) const { return renamed_[old.id]; }
  Values renamed(std::span<const Value> old) const;
  void bind(Value old, Value fresh) { renamed_[old.id] = fresh; }
  void bind(std::span<const Value> old, std::span<const Value> fresh);

  /// The old operation that defines an old value, if it has this code.
  const Op* defined_by(Value old, Opcode code) const;

  Function& function;
  const std::vector<const Op*> definitions;
  Folder out;

 private:
  Values renamed_;
};

}  // namespace despina::ir
