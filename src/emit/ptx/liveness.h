#pragma once

#include <span>
#include <vector>

#include "despina/ir/function.h"

namespace despina::emit::nvptx {

/// An operation's place in the order of `ir::walk`, from 1.
using Position = uint32_t;

struct Span {
  Position first = 0;
  Position last = 0;
};

/// How many operations the region holds, at any depth.
Position count_ops(const ir::Region& region);

/// Where each value is needed, and which later value it turns into.
class Liveness {
 public:
  /// `folded` has, for each value, the operation that defines it if that is written as part of its
  /// only user, which then reads its operands.
  Liveness(const ir::Function& function, std::span<const ir::Op* const> folded);

  /// Whether the value is needed after `position`, on a path that avoids the spans in `skipped`.
  bool needed_after(ir::Value value, Position position, std::span<const Span> skipped) const;

  /// From the value's definition to its last use.
  Span lifetime(ir::Value value) const;

  /// The value that this one is passed on as, by a yield, a loop's entry or an operation that works
  /// in place. Following these links always ends.
  ir::Value successor(ir::Value value) const { return values_[value.id].successor; }

 private:
  struct Facts {
    Position defined = 0;
    uint32_t last_use = 0;  ///< Into `uses_`; zero for none.
    ir::Value successor;
  };

  struct Use {
    Position position = 0;
    uint32_t previous = 0;
  };

  void visit(const ir::Region& region);
  void visit_loop(const ir::Op& op);
  void use(ir::Value value);
  void use_at(ir::Value value, Position position);
  void define(std::span<const ir::Value> values);
  /// Links the last values of `from` to the last of `to`.
  void link(std::span<const ir::Value> from, std::span<const ir::Value> to);

  std::span<const ir::Op* const> folded_;
  std::vector<Facts> values_;
  std::vector<Use> uses_{Use{}};
  std::vector<Span> loops_;
  Position position_ = 0;
};

}  // namespace despina::emit::nvptx
