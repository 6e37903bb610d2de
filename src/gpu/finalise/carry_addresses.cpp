// A copy holds on to its address's registers until the memory unit has taken it, which is slow
// while tensor cores keep shared memory busy. If the addresses of a loop's copies are computed into
// a few temporaries, each waits for the one before. Carrying them gives each its own register, and
// leaves one addition for each in the loop.

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/address_form.h"
#include "gpu/finalise/finalise.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

using analysis::Term;
using Terms = std::vector<Term>;

/// Short of registers, ptxas parts the halves of carried addresses, and joins each in the same
/// pair.
constexpr int kMostCarried = 32;

/// An address as an exact sum, whose factors the loop does not change.
struct Parts {
  Terms fixed;
  Terms moving;
};

class AddressCarrier {
 public:
  AddressCarrier(Function& function, Op& loop)
      : function_(function),
        loop_(loop),
        body_(loop.regions[0]),
        are_exact_(loop.attributes.size() > kLoopIsExact && loop.attribute<bool>(kLoopIsExact)) {
    for (const Value argument : body_.arguments) local_[argument] = nullptr;
    for (const Op& op : body_.ops) {
      for (const Value result : op.results) local_[result] = &op;
    }
  }

  /// Returns the operations that must come before the loop.
  std::vector<Op> run(size_t fewest_sharers) {
    std::map<Value, Parts> addresses;
    std::map<Terms, size_t> sharers;
    for (const Op& op : body_.ops) {
      if (op.code != Opcode::CpAsync || addresses.contains(op.operands[1])) continue;
      Parts& parts = addresses[op.operands[1]];
      split({op.operands[1]}, parts, 0);
      ++sharers[parts.moving];
    }
    std::vector<Op> old = std::exchange(body_.ops, {});
    yield_ = &old.back();
    for (Op& op : old) {
      if (op.code == Opcode::CpAsync) {
        const Parts& parts = addresses.at(op.operands[1]);
        if (!parts.moving.empty() && sharers[parts.moving] >= fewest_sharers) {
          op.operands[1] = carried(op.operands[1], parts);
        }
      }
      body_.ops.push_back(std::move(op));
    }
    return std::move(before_);
  }

 private:
  void split(Term term, Parts& parts, int depth) const {
    constexpr int kDeepest = 8;
    if (!local_.contains(term.value)) return parts.fixed.push_back(term);
    const Op* op = local_.at(term.value);
    const auto is_wide = [&](Value value) { return bit_width(function_.scalar(value)) >= 32; };
    // A difference may be what is left of an unsigned remainder, whose terms wrap.
    const bool is_exact = are_exact_ && op != nullptr && op->code != Opcode::Sub;
    const bool may_overflow = !is_exact && function_.scalar(term.value) == Scalar::I32;
    if (op == nullptr || depth == kDeepest || may_overflow ||
        !std::ranges::all_of(op->operands, is_wide)) {
      return parts.moving.push_back(term);
    }
    const Terms inner = analysis::terms_of(*op, [&](Value side) { return !local_.contains(side); });
    if (inner.empty()) parts.moving.push_back(term);
    for (Term each : inner) {
      each.scale *= term.scale;
      each.factors.insert(each.factors.begin(), term.factors.begin(), term.factors.end());
      split(std::move(each), parts, depth + 1);
    }
  }

  Value carried(Value address, const Parts& parts) {
    Value& result = replacements_[address];
    if (result) return result;
    Value& step = steps_[parts.moving];
    if (!step) {
      const Value now = sum(body_.ops, parts.moving);
      step = emit(body_.ops, Opcode::Sub, {now, carry(sum(before_, {}), now)});
    }
    const Value initial =
        emit(before_, Opcode::Bitcast, {sum(before_, parts.fixed)}, {}, Scalar::Ptr);
    result = function_.new_value(Scalar::Ptr);
    body_.ops.push_back(
        {Opcode::AddPtr, loop_.location, {carry(initial, result), step}, {result}, {1}});
    return result;
  }

  Value emit(std::vector<Op>& ops, Opcode code, Values operands, Attributes attributes = {},
             Scalar scalar = Scalar::I64) {
    const Value result = function_.new_value(scalar);
    ops.push_back({code, loop_.location, std::move(operands), {result}, std::move(attributes)});
    return result;
  }

  Value sum(std::vector<Op>& ops, const Terms& terms) {
    const auto wide = [&](Value value) {
      const Scalar scalar = function_.scalar(value);
      if (scalar == Scalar::I64) return value;
      return emit(ops, scalar == Scalar::Ptr ? Opcode::Bitcast : Opcode::SExt, {value});
    };
    Value total = emit(ops, Opcode::Constant, {}, {0});
    for (const Term& term : terms) {
      Value product = emit(ops, Opcode::Constant, {}, {term.scale});
      for (const Value factor : term.factors)
        product = emit(ops, Opcode::Mul, {wide(factor), product});
      total = emit(ops, Opcode::Add, {emit(ops, Opcode::Mul, {wide(term.value), product}), total});
    }
    return total;
  }

  /// Returns what `next` was in the iteration before.
  Value carry(Value initial, Value next) {
    const Type type = function_.type(initial);
    loop_.operands.push_back(initial);
    yield_->operands.push_back(next);
    loop_.results.push_back(function_.new_value(type));
    return body_.arguments.emplace_back(function_.new_value(type));
  }

  Function& function_;
  Op& loop_;
  Region& body_;
  const bool are_exact_;
  /// What defines each of the body's values; null for its arguments.
  std::map<Value, const Op*> local_;
  Op* yield_ = nullptr;
  std::map<Value, Value> replacements_;
  /// How far the moving terms have gone since the iteration before.
  std::map<Terms, Value> steps_;
  std::vector<Op> before_;
};

bool visit(Function& function, Region& region, const Tuning& tuning) {
  bool changed = false;
  for (size_t i = 0; i < region.ops.size(); ++i) {
    Op& op = region.ops[i];
    for (Region& inner : op.regions) changed |= visit(function, inner, tuning);
    const auto count = [&](Opcode code) {
      return std::ranges::count(op.regions[0].ops, code, &Op::code);
    };
    if (op.code != Opcode::For || count(Opcode::CpAsync) == 0 || count(Opcode::CpWait) == 0)
      continue;
    const bool multiplies = count(Opcode::MmaSync) + count(Opcode::Wgmma) != 0;
    if (!multiplies && count(Opcode::CpAsync) > kMostCarried) continue;
    const std::vector<Op> before = AddressCarrier(function, op).run(tuning.fewest_address_sharers);
    region.ops.insert(region.ops.begin() + static_cast<ptrdiff_t>(i), before.begin(), before.end());
    i += before.size();
    changed |= !before.empty();
  }
  return changed;
}

}  // namespace

void carry_addresses(Function& threads, const Context& context) {
  if (threads.buffers.empty() || context.target.capability == 0) return;
  if (visit(threads, threads.body, context.tuning())) Rewriter(threads).run();
}

}  // namespace despina::gpu
