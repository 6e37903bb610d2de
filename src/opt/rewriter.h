#pragma once

#include <span>
#include <vector>

#include "opt/folder.h"

namespace despina::opt {

/// Builds a function's body anew from its old one, through a Folder. A pass overrides `rewrite`
/// for the operations that it changes. Old values keep their numbers and types, so an analysis of
/// the old body stays good throughout.
class Rewriter {
 public:
  explicit Rewriter(ir::Function& function);
  virtual ~Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  void run();

 protected:
  /// Adds what stands for the old operation, and binds its results.
  virtual void rewrite(const ir::Op& op) { copy(op); }
  /// Called before the first operation of each old region, once its arguments are bound.
  virtual void enter(const ir::Region& /*region*/) {}
  /// Called after its last, before the yielded values are renamed.
  virtual void leave(const ir::Region& /*region*/) {}

  void copy(const ir::Op& op);
  /// Adds an operation like `op`, whose operands are already new, and binds the old results.
  void copy_with(const ir::Op& op, ir::Values operands);
  /// Rewrites all but the Yield into the open region, and returns the new yielded values.
  ir::Values inline_region(const ir::Region& region, std::span<const ir::Value> arguments);

  ir::Value renamed(ir::Value old) const { return renamed_[old.id]; }
  ir::Values renamed(std::span<const ir::Value> old) const;
  void bind(ir::Value old, ir::Value fresh) { renamed_[old.id] = fresh; }
  void bind(std::span<const ir::Value> old, std::span<const ir::Value> fresh);

  /// The old operation that defines an old value, if it has this code.
  const ir::Op* defined_by(ir::Value old, ir::Opcode code) const;

  ir::Function& function;
  const std::vector<const ir::Op*> definitions;
  Folder out;

 private:
  ir::Values renamed_;
};

}  // namespace despina::opt
