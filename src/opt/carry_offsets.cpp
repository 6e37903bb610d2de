#include <algorithm>
#include <optional>

#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;

namespace {

/// The operations, last first, by which an iteration adds scalars to a carried tile.
struct Advance {
  struct Step {
    Opcode code;
    Value amount;
  };

  std::vector<Step> steps;
  Attributes pointer_scale;  ///< AddPtr's attributes; empty for integers.
  Attributes marks = {attribute(Arithmetic::Bounded)};  ///< Empty unless all steps have it.
};

class OffsetCarrier final : public Rewriter {
 public:
  using Rewriter::Rewriter;

  bool finds_work() const {
    bool found = false;
    walk(function.body, [&](const Op& op) {
      if (op.code != Opcode::For) return;
      for (size_t i = 0; i < op.results.size(); ++i) found |= advance_of(op, i).has_value();
    });
    return found;
  }

 private:
  bool is_uniform(Value value) const {
    const Op* broadcast = defined_by(value, Opcode::Broadcast);
    return defined_by(value, Opcode::Constant) != nullptr ||
           (broadcast != nullptr && !function.type(broadcast->operands[0]).is_tile());
  }

  std::optional<Advance> advance_of(const Op& loop, size_t index) const {
    const Value argument = loop.regions[0].arguments[index + 1];
    if (!function.type(argument).is_tile()) return std::nullopt;
    Advance advance;
    for (Value value = loop.regions[0].yielded()[index]; value != argument;) {
      const Op* op = definitions[value.id];
      if (op == nullptr) return std::nullopt;
      if (op->code == Opcode::Hint) {
        value = op->operands[0];
        continue;
      }
      if (op->code == Opcode::AddPtr) {
        if (!advance.steps.empty() && advance.pointer_scale != op->attributes) return std::nullopt;
        advance.pointer_scale = op->attributes;
      } else if (op->code != Opcode::Add && op->code != Opcode::Sub) {
        return std::nullopt;
      }
      const size_t amount = op->code == Opcode::Add && is_uniform(op->operands[0]) ? 0 : 1;
      if (!is_uniform(op->operands[amount])) return std::nullopt;
      if (!is_marked(*op, Arithmetic::Bounded)) advance.marks.clear();
      advance.steps.push_back({op->code, op->operands[amount]});
      value = op->operands[1 - amount];
    }
    if (advance.steps.empty()) return std::nullopt;
    return advance;
  }

  Value advanced(Value tile, Value total, const Advance& advance) {
    const Opcode code = advance.pointer_scale.empty() ? Opcode::Add : Opcode::AddPtr;
    const Type type = out.type(tile);
    return out.make(code, type, {tile, out.broadcast(total, type)},
                    code == Opcode::Add ? advance.marks : advance.pointer_scale);
  }

  Value next_total(Value total, const Advance& advance) {
    for (const auto [code, old_amount] : advance.steps) {
      const Value tile = renamed(old_amount);
      const auto constant = out.constant_of(tile);
      const Value amount =
          constant ? out.constant(out.scalar(tile), *constant) : out.definition(tile)->operands[0];
      total = out.make(code == Opcode::Sub ? code : Opcode::Add, out.type(total),
                       {total, out.resize(amount, out.scalar(total))}, advance.marks);
    }
    return total;
  }

  void rewrite(const Op& op) override {
    if (op.code != Opcode::For) return copy(op);
    const Values operands = renamed(op.operands);
    const std::span initial = std::span(operands).subspan(kLoopBounds);
    Op loop{.code = Opcode::For, .operands = operands, .attributes = op.attributes};
    std::vector<std::optional<Advance>> advances;
    std::vector<Type> types = {out.type(operands[0])};
    for (size_t i = 0; i < initial.size(); ++i) {
      Value& carried = loop.operands[kLoopBounds + i];
      if (advances.emplace_back(advance_of(op, i))) {
        const Scalar scalar = out.scalar(carried);
        carried = out.constant(scalar == Scalar::Ptr ? Scalar::I64 : scalar, 0);
      }
      types.push_back(out.type(carried));
    }
    const auto as_tiles = [&](std::span<Value> carried) {
      for (size_t i = 0; i < carried.size(); ++i) {
        if (const auto& advance = advances[i])
          carried[i] = advanced(initial[i], carried[i], *advance);
      }
    };

    const Values totals = out.open_region(Folder::RegionKind::Loop, types);
    Values arguments = totals;
    as_tiles(std::span(arguments).subspan(1));
    Values yielded = inline_region(op.regions[0], arguments);
    for (size_t i = 0; i < yielded.size(); ++i) {
      if (const auto& advance = advances[i]) yielded[i] = next_total(totals[i + 1], *advance);
    }
    loop.regions.push_back(out.close_region(yielded));
    out.set_location(op.location);
    Values results = out.add(std::move(loop), std::span(types).subspan(1));
    as_tiles(results);
    bind(op.results, results);
  }
};

}  // namespace

void carry_offsets(Function& function) {
  // Rewriting an inner loop can show that the loop around it only advances the tile too.
  for (;;) {
    OffsetCarrier carrier(function);
    if (!carrier.finds_work()) return;
    carrier.run();
  }
}

}  // namespace despina::opt
