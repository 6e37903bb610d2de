// Running statistics, such as Inductor's variance, start differently in a loop's first iteration.
// The assembler does not unroll a loop that branches on that, so few of its loads are in flight.

#include "analysis/access_rules.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// For a loop that is worth peeling, its comparison of the index with the first one; or null.
const Op* test_for_first(const Function& function, const Definitions& definitions, const Op& loop) {
  if (loop.code != Opcode::For || loop.attribute(kLoopStages) > 1) return nullptr;
  const Region& body = loop.regions[0];
  const auto constant = [&](Value value) {
    return analysis::constant_of(function, definitions, value);
  };
  const auto start = constant(loop.operands[0]);
  // From zero, no step overflows.
  if (start != 0 || !constant(loop.operands[2]) || loop.attribute<bool>(kLoopCountsDown))
    return nullptr;
  if (contains(body, Opcode::For) || contains(body, Opcode::While) || contains(body, Opcode::Dot))
    return nullptr;
  for (const Op& op : body.ops) {
    const Op* test = op.code == Opcode::If ? definitions[op.operands[0].id] : nullptr;
    if (test != nullptr && test->code == Opcode::Cmp &&
        test->attribute<Predicate>(0) == Predicate::Eq && test->operands[0] == body.arguments[0] &&
        constant(test->operands[1]) == start) {
      return test;
    }
  }
  return nullptr;
}

class Peeler final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op& op) override {
    if (&op == test_in_later_iterations_) return bind(op.result(), out.boolean(false));
    const Op* const test = test_for_first(function, definitions, op);
    if (test == nullptr) return copy(op);

    const Values operands = renamed(op.operands);
    Values rest = {operands[2], operands[1], operands[2]};
    for (const Value carried : first_iteration(op, operands)) rest.push_back(carried);
    test_in_later_iterations_ = test;
    copy_with(op, std::move(rest));
  }

  Values first_iteration(const Op& loop, const Values& operands) {
    const Values initial(operands.begin() + kLoopBounds, operands.end());
    Values arguments = initial;
    arguments.insert(arguments.begin(), operands[0]);
    Op branch{.code = Opcode::If,
              .operands = {out.compare(Predicate::Lt, operands[0], operands[1])}};
    out.open_region(Folder::RegionKind::Branch);
    branch.regions.push_back(out.close_region(inline_region(loop.regions[0], arguments)));
    out.open_region(Folder::RegionKind::Branch);
    branch.regions.push_back(out.close_region(initial));
    out.set_location(loop.location);
    return out.add(std::move(branch), out.types_of(initial));
  }

  const Op* test_in_later_iterations_ = nullptr;
};

}  // namespace

void peel_first_iterations(Function& function, const Context& /*context*/) {
  const Definitions defined = definitions(function);
  bool is_wanted = false;
  walk(function.body,
       [&](const Op& op) { is_wanted |= test_for_first(function, defined, op) != nullptr; });
  if (!is_wanted) return;
  Peeler(function).run();
  opt::simplify(function);
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
