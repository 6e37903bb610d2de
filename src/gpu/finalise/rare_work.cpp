#include <algorithm>
#include <map>
#include <vector>

#include "gpu/finalise/finalise.h"

namespace despina::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Places = std::vector<size_t>;

class Brancher {
 public:
  Brancher(ir::Function& function, const Tuning& tuning)
      : least_work_(tuning.least_rare_work),
        uses_(ir::use_counts(function)),
        definitions_(ir::definitions(function)) {}

  void visit(ir::Region& region) {
    std::map<Value, Places> selects;
    for (size_t place = 0; place < region.ops.size(); ++place) {
      Op& op = region.ops[place];
      for (ir::Region& inner : op.regions) visit(inner);
      if (op.code == Opcode::Select) selects[op.operands[0]].push_back(place);
    }
    std::vector<bool> is_gone(region.ops.size());
    for (auto& [condition, places] : selects) try_to_branch(region.ops, std::move(places), is_gone);

    if (std::ranges::count(is_gone, true) == 0) return;
    std::vector<Op> kept;
    for (size_t place = 0; place < region.ops.size(); ++place) {
      if (!is_gone[place]) kept.push_back(std::move(region.ops[place]));
    }
    region.ops = std::move(kept);
  }

 private:
  /// The place of the value's definition, or the count of `ops` if it is not among them.
  size_t place_of(const std::vector<Op>& ops, Value value) const {
    const Op* const op = definitions_[value.id];
    const bool is_here = !std::less{}(op, ops.data()) && std::less{}(op, ops.data() + ops.size());
    return is_here ? op - ops.data() : ops.size();
  }

  /// The operations that only the true sides of the selects need, in order.
  Places work_for(const std::vector<Op>& ops, const Places& selects) const {
    std::map<Value, int> seen_uses;
    ir::Values pending;
    for (const size_t place : selects) pending.push_back(ops[place].operands[1]);
    Places work;
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      const size_t place = place_of(ops, value);
      if (place == ops.size() || ++seen_uses[value] != uses_[value.id]) continue;
      const Op& op = ops[place];
      if (!ir::has(op.code, ir::Elementwise) || op.code == Opcode::Constant) continue;
      work.push_back(place);
      pending.insert(pending.end(), op.operands.begin(), op.operands.end());
    }
    std::ranges::sort(work);
    return work;
  }

  /// The If takes the place of the first select, and of those others that could stand there.
  void try_to_branch(std::vector<Op>& ops, Places selects, std::vector<bool>& is_gone) {
    std::erase_if(selects, [&](size_t place) { return is_gone[place]; });
    if (selects.empty()) return;
    const size_t first = selects.front();
    const auto comes_later = [&](Value value) {
      return place_of(ops, value) >= first && place_of(ops, value) != ops.size();
    };
    std::erase_if(selects, [&](size_t place) {
      return std::ranges::any_of(ops[place].operands, comes_later);
    });
    const Places work = work_for(ops, selects);
    if (work.size() < least_work_ * ((selects.size() + 1) / 2)) return;

    Op branch{Opcode::If, ops[first].location, {ops[first].operands[0]}};
    branch.regions.resize(2);
    for (const size_t place : work) {
      branch.regions[0].ops.push_back(std::move(ops[place]));
      is_gone[place] = true;
    }
    for (ir::Region& side : branch.regions) side.ops.push_back({Opcode::Yield, branch.location});
    for (const size_t place : selects) {
      branch.results.push_back(ops[place].result());
      branch.regions[0].yielded().push_back(ops[place].operands[1]);
      branch.regions[1].yielded().push_back(ops[place].operands[2]);
      definitions_[ops[place].result().id] = &ops[first];
      is_gone[place] = place != first;
    }
    ops[first] = std::move(branch);
  }

  const size_t least_work_;
  std::vector<int> uses_;
  std::vector<const Op*> definitions_;
};

}  // namespace

void branch_around_rare_work(ir::Function& threads, const Context& context) {
  size_t selects = 0;
  bool has_wgmma = false;
  ir::walk(threads.body, [&](const Op& op) {
    selects += op.code == Opcode::Select ? 1 : 0;
    has_wgmma = has_wgmma || op.code == Opcode::Wgmma;
  });
  // A branch on which lanes may differ could make the assembler serialise wgmma in flight.
  if (selects != 0 && !has_wgmma) Brancher(threads, context.tuning()).visit(threads.body);
}

}  // namespace despina::gpu
