// Each value that must be exact and may not fit gets a twin of 64 bits, which addresses, masks and
// loop bounds then use. The function is edited in place: a Folder would drop the marks of unsigned
// arithmetic and move code, and checked mode runs the result as it stands.

#include <algorithm>
#include <span>
#include <utility>

#include "analysis/exact_offsets.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;
using namespace analysis;

namespace {

/// Offsets are exact as far as 64 bits go, which is further than any memory.
void mark_as_bounded(Op& op) {
  if (op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul)
    op.attributes = {attribute(Arithmetic::Bounded)};
}

class Widener {
 public:
  explicit Widener(Function& function)
      : function_(function),
        ranges_(function),
        exact_(function, ranges_),
        twins_(function.types.size()) {}

  void run() {
    make_twins();
    rewrite(function_.body, {});
  }

 private:
  /// Gives one to all that may overflow, and to all that is exact and computed from it.
  void make_twins() {
    std::vector<Values> users(twins_.size());
    for (uint32_t id = 0; id < twins_.size(); ++id) {
      if (!exact_[{id}] || function_.scalar({id}) == Scalar::I1) continue;
      for (const Value input : exact_.inputs({id})) users[input.id].push_back({id});
    }
    Values open;
    walk(function_.body, [&](const Op& op) {
      const bool cuts_a_limit = op.code == Opcode::Trunc && exact_[op.result()];
      if (exact_.may_overflow(op) || cuts_a_limit) open.push_back(op.result());
    });
    while (!open.empty()) {
      const Value value = open.back();
      open.pop_back();
      if (has_twin(value)) continue;
      twins_[value.id] = new_like(value);
      open.insert(open.end(), users[value.id].begin(), users[value.id].end());
    }
  }

  bool has_twin(Value value) const { return value.id < twins_.size() && twins_[value.id]; }
  Value new_like(Value value) {
    return function_.new_value(function_.type(value).with(Scalar::I64));
  }

  /// The exact value in 64 bits. A condition stays as it is.
  Value wide(Value value, Location location, std::vector<Op>& ops) {
    if (has_twin(value)) return twins_[value.id];
    if (function_.scalar(value) != Scalar::I32) return value;
    ops.push_back({Opcode::SExt, location, {value}, {new_like(value)}});
    return ops.back().result();
  }

  void widen_all(std::span<Value> values, Location location, std::vector<Op>& ops) {
    for (Value& value : values) value = wide(value, location, ops);
  }

  /// The region also yields the exact values of those at the positions in `doubled`.
  void rewrite(Region& region, const std::vector<size_t>& doubled) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      if (op.code == Opcode::Yield) {
        for (const size_t i : doubled)
          op.operands.push_back(wide(op.operands[i], op.location, ops));
        ops.push_back(std::move(op));
      } else if (has(op.code, Control)) {
        rewrite_control(op, ops);
        ops.push_back(std::move(op));
      } else {
        rewrite_plain(op, ops);
      }
    }
    region.ops = std::move(ops);
  }

  void rewrite_plain(Op& op, std::vector<Op>& ops) {
    const auto is_doubled = [&](Value value) { return has_twin(value); };
    const bool reads_twins = std::ranges::any_of(op.operands, is_doubled);
    if (reads_twins && (op.code == Opcode::AddPtr || makes_a_pointer(function_, op))) {
      op.operands.back() = twins_[op.operands.back().id];
    } else if (reads_twins && op.code == Opcode::Cmp && exact_[op.result()]) {
      widen_all(op.operands, op.location, ops);
    } else if (std::ranges::any_of(op.results, is_doubled) ||
               (reads_twins && op.code == Opcode::Hint)) {
      add_twin(op, ops);
    }
    const bool is_exact = op.results.size() == 1 && exact_[op.result()] && !has_twin(op.result());
    if (is_exact && (ranges_.fits(op.result()) || is_signed_64_bit(op))) mark_as_bounded(op);
    for (Region& combiner : op.regions) rewrite(combiner, {});
    ops.push_back(std::move(op));
  }

  bool is_signed_64_bit(const Op& op) const {
    return function_.scalar(op.result()) == Scalar::I64 && !is_marked(op, Arithmetic::Unsigned) &&
           !exact_.looks_hashed(op.result());
  }

  void add_twin(Op op, std::vector<Op>& ops) {
    if (op.code == Opcode::Trunc) op.operands = exact_.inputs(op.result());
    const size_t count = picks(op.code) ? 1 : op.operands.size();
    widen_all(std::span(op.operands).first(count), op.location, ops);
    for (Value& result : op.results)
      result = has_twin(result) ? twins_[result.id] : new_like(result);
    mark_as_bounded(op);
    // What changed the width now has nothing to do.
    if (op.code == Opcode::SExt || op.code == Opcode::Trunc) op.code = Opcode::Bitcast;
    for (Region& combiner : op.regions) {
      for (Value& argument : combiner.arguments) argument = new_like(argument);
      Op& step = combiner.ops[0];
      step.operands = combiner.arguments;
      combiner.yielded() = step.results = {new_like(step.result())};
    }
    ops.push_back(std::move(op));
  }

  void rewrite_control(Op& op, std::vector<Op>& ops) {
    const size_t count = op.results.size();
    const bool is_loop = op.code != Opcode::If;
    const size_t first_initial = is_loop ? op.operands.size() - count : 0;
    const auto twin_of = [&](Value value) {
      return has_twin(value) ? twins_[value.id] : new_like(value);
    };
    std::vector<size_t> doubled;
    for (size_t i = 0; i < count; ++i) {
      const size_t place = i + (op.code == Opcode::For ? 1 : 0);
      if (!has_twin(is_loop ? op.regions[0].arguments[place] : op.results[i])) continue;
      doubled.push_back(i);
      op.results.push_back(twin_of(op.results[i]));
      if (!is_loop) continue;
      op.operands.push_back(wide(op.operands[first_initial + i], op.location, ops));
      for (Region& region : op.regions)
        region.arguments.push_back(twin_of(region.arguments[place]));
    }
    for (Region& region : op.regions) {
      const bool is_test = op.code == Opcode::While && &region == op.regions.data();
      rewrite(region, is_test ? std::vector<size_t>{} : doubled);
    }
    if (op.code == Opcode::For) widen_counter(op, ops);
  }

  void widen_counter(Op& loop, std::vector<Op>& ops) {
    const std::span bounds = std::span(loop.operands).first(kLoopBounds);
    Region& body = loop.regions[0];
    const Value index = body.arguments[0];
    if (!has_twin(index)) return;
    widen_all(bounds, loop.location, ops);
    body.arguments[0] = twins_[index.id];
    const Opcode cast = function_.scalar(index) == Scalar::I64 ? Opcode::Bitcast : Opcode::Trunc;
    body.ops.insert(body.ops.begin(), Op{cast, loop.location, {body.arguments[0]}, {index}});
  }

  Function& function_;
  const RangeAnalysis ranges_;
  const ExactOffsets exact_;
  Values twins_;
};

}  // namespace

void widen_offsets(Function& function) {
  Widener(function).run();
}

}  // namespace despina::opt
