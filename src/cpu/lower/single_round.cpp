#include "cpu/lower/single_round.h"

#include <algorithm>
#include <map>
#include <set>

#include "despina/ir/builder.h"
#include "opt/passes.h"

namespace despina::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Value;
using ir::Values;

constexpr size_t kLargestBody = 120;

/// Copies operations, giving all that they define new names.
class Copier {
 public:
  explicit Copier(ir::Function& function) : function_(function) {}

  void bind(Value old, Value fresh) { names_[old] = fresh; }

  Values renamed(Values values) const {
    for (Value& value : values) {
      if (const auto found = names_.find(value); found != names_.end()) value = found->second;
    }
    return values;
  }

  Op copy(Op op) {
    op.operands = renamed(op.operands);
    for (Region& region : op.regions) {
      for (Value& argument : region.arguments) argument = fresh(argument);
      for (Op& inner : region.ops) inner = copy(inner);
    }
    for (Value& result : op.results) result = fresh(result);
    return op;
  }

 private:
  Value fresh(Value old) { return names_[old] = function_.new_value(function_.type(old)); }

  ir::Function& function_;
  std::map<Value, Value> names_;
};

bool is_simple_loop(const Op& op) {
  if (op.code != Opcode::For || op.attribute<bool>(ir::kLoopCountsDown)) return false;
  const std::vector<Op>& body = op.regions[0].ops;
  return body.size() <= kLargestBody && std::ranges::none_of(body, [](const Op& inner) {
           return inner.code == Opcode::Dot || !inner.regions.empty();
         });
}

/// Whether `op` is a reduction that could stand right after the loop, and reduces its results.
bool reduces_results(const Op& op, const Op& loop, const std::set<Value>& defined_since) {
  if (op.code != Opcode::Reduce) return false;
  bool movable = std::ranges::all_of(
      op.operands, [&](Value value) { return std::ranges::count(loop.results, value) != 0; });
  walk(op.regions[0], [&](const Op& inner) {
    for (const Value operand : inner.operands)
      movable = movable && !defined_since.contains(operand);
  });
  return movable;
}

class Splitter {
 public:
  explicit Splitter(ir::Function& function)
      : function_(function), builder_(function), uses_(use_counts(function)) {}

  bool run() {
    split_loops(function_.body);
    return changed_;
  }

 private:
  void split_loops(Region& region) {
    for (size_t at = 0; at < region.ops.size(); ++at) {
      for (Region& inner : region.ops[at].regions) split_loops(inner);
      if (!is_simple_loop(region.ops[at])) continue;
      const std::vector<Op> reductions = take_reductions(region, at);
      if (reductions.empty()) continue;
      const std::vector<Op> paths = both_paths(region.ops[at], reductions);
      const auto place = region.ops.erase(region.ops.begin() + static_cast<ptrdiff_t>(at));
      region.ops.insert(place, paths.begin(), paths.end() - 1);
      at += paths.size() - 2;
      changed_ = true;
    }
  }

  /// Takes them out of the region, if they are all that uses the tiles that the loop carries.
  std::vector<Op> take_reductions(Region& region, size_t at) const {
    const Op& loop = region.ops[at];
    int unexplained = 0;
    for (const Value result : loop.results) {
      if (function_.type(result).is_tile()) unexplained += uses_[result.id];
    }
    std::vector<Op> reductions;
    std::set<Value> defined_since(loop.results.begin(), loop.results.end());
    for (size_t next = at + 1; next < region.ops.size() && unexplained > 0; ++next) {
      const Op& op = region.ops[next];
      if (reduces_results(op, loop, defined_since)) {
        reductions.push_back(op);
        unexplained -= static_cast<int>(op.operands.size());
      }
      defined_since.insert(op.results.begin(), op.results.end());
    }
    if (unexplained != 0) return {};
    for (const Op& reduction : reductions) {
      std::erase_if(region.ops, [&](const Op& op) { return op.results == reduction.results; });
    }
    return reductions;
  }

  Region path(const Op& loop, const std::vector<Op>& reductions, const Values& results,
              bool single_round) {
    Copier copier(function_);
    builder_.open_region({});
    if (single_round) {
      const Region& body = loop.regions[0];
      copier.bind(body.arguments[0], loop.operands[0]);
      for (size_t i = 0; i < loop.results.size(); ++i) {
        copier.bind(body.arguments[i + 1], loop.operands[ir::kLoopBounds + i]);
      }
      for (size_t i = 0; i + 1 < body.ops.size(); ++i) builder_.append(copier.copy(body.ops[i]));
      const Values last = copier.renamed(body.yielded());
      for (size_t i = 0; i < last.size(); ++i) copier.bind(loop.results[i], last[i]);
    } else {
      builder_.append(copier.copy(loop));
    }
    for (const Op& reduction : reductions) builder_.append(copier.copy(reduction));
    return builder_.close_region(copier.renamed(results));
  }

  /// The test and the branch, and a Yield after them.
  std::vector<Op> both_paths(const Op& loop, const std::vector<Op>& reductions) {
    Values results;
    std::ranges::copy_if(loop.results, std::back_inserter(results),
                         [&](Value result) { return !function_.type(result).is_tile(); });
    for (const Op& op : reductions)
      results.insert(results.end(), op.results.begin(), op.results.end());

    builder_.open_region({});
    builder_.set_location(loop.location);
    const Value start = loop.operands[0];
    const Value stop = loop.operands[1];
    const Value runs = builder_.compare(ir::Predicate::Lt, start, stop);
    const Value once = builder_.compare(
        ir::Predicate::LeU, builder_.binary(Opcode::Sub, stop, start), loop.operands[2]);
    const Value single = builder_.binary(Opcode::And, runs, once);
    std::vector<Region> arms = {path(loop, reductions, results, true),
                                path(loop, reductions, results, false)};
    builder_.append({.code = Opcode::If,
                     .location = loop.location,
                     .operands = {single},
                     .results = results,
                     .regions = std::move(arms)});
    return builder_.close_region({}).ops;
  }

  ir::Function& function_;
  ir::Builder builder_;
  const std::vector<int> uses_;
  bool changed_ = false;
};

}  // namespace

bool add_single_round_paths(ir::Function& function) {
  return Splitter(function).run();
}

}  // namespace despina::cpu
