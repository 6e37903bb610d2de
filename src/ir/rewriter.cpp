#include "ir/rewriter.h"

#include <utility>

namespace despina::ir {

Rewriter::Rewriter(Function& function)
    : function(function),
      definitions(ir::definitions(function)),
      out(function),
      renamed_(function.types.size()) {}

void Rewriter::run() {
  inline_region(function.body, function.body.arguments);
  out.finish();
}

void Rewriter::copy(const Op& op) {
  copy_with(op, renamed(op.operands));
}

void Rewriter::copy_with(const Op& op, Values operands) {
  Op fresh{.code = op.code,
           .operands = std::move(operands),
           .attributes = op.attributes,
           .text = op.text};
  const auto kind = is_branch(op.code) ? Folder::RegionKind::Branch : Folder::RegionKind::Loop;
  for (const Region& region : op.regions) {
    const Values arguments = out.open_region(kind, out.types_of(region.arguments));
    fresh.regions.push_back(out.close_region(inline_region(region, arguments)));
  }
  out.set_location(op.location);
  bind(op.results, out.add(std::move(fresh), out.types_of(op.results)));
}

Values Rewriter::inline_region(const Region& region, std::span<const Value> arguments) {
  bind(region.arguments, arguments);
  enter(region);
  for (const Op& op : region.ops) {
    out.set_location(op.location);
    if (op.code != Opcode::Yield) rewrite(op);
  }
  leave(region);
  return renamed(region.yielded());
}

Values Rewriter::renamed(std::span<const Value> old) const {
  Values fresh;
  fresh.reserve(old.size());
  for (const Value value : old) fresh.push_back(renamed(value));
  return fresh;
}

void Rewriter::bind(std::span<const Value> old, std::span<const Value> fresh) {
  for (size_t i = 0; i < old.size(); ++i) bind(old[i], fresh[i]);
}

const Op* Rewriter::defined_by(Value old, Opcode code) const {
  const Op* op = definitions[old.id];
  return op != nullptr && op->code == code ? op : nullptr;
}

}  // namespace despina::ir
