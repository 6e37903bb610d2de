// A loop that works through memory a tile at a time waits for DRAM in every iteration. Asking L2
// for a later iteration's tiles takes no registers, and is right whatever the loop writes
// meanwhile.

#include <algorithm>
#include <map>

#include "gpu/finalise/finalise.h"
#include "gpu/plan/slice.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Whether the operation may learn of others' writes. Nothing is fetched ahead of such a one.
bool may_acquire(const Op& op) {
  switch (op.code) {
    case Opcode::Atomic:
    case Opcode::AtomicCas:
    case Opcode::Fence:
    case Opcode::While: return true;
    case Opcode::LoadGlobal: return has_effects(op) || op.attribute<CacheHint>(1) == CacheHint::Cv;
    case Opcode::InlineAsm: return has_effects(op);
    default: return false;
  }
}

/// The assembler overlaps iterations that only accumulate, and those with products have pipes.
bool waits_for_each_tile(const Op& loop) {
  const auto hinders = [](const Op& op) {
    return op.code == Opcode::For || op.code == Opcode::MmaSync || op.code == Opcode::Wgmma ||
           op.code == Opcode::MmaScaled || op.code == Opcode::Tcgen05Mma || may_acquire(op);
  };
  if (loop.code != Opcode::For) return false;
  const Region& body = loop.regions[0];
  return (contains(body, Opcode::Shuffle) || contains(body, Opcode::StoreGlobal)) &&
         contains(body, Opcode::LoadGlobal) && !contains(body, hinders);
}

/// The values of a loop's body in later iterations, as far as arithmetic alone gives them.
class Forecast {
 public:
  Forecast(Folder& out, const Op& loop, const Definitions& definitions,
           std::function<Value(Value)> present)
      : out_(out),
        loop_(loop),
        body_(loop.regions[0]),
        definitions_(definitions),
        present_(std::move(present)) {}

  /// None if it depends on memory or on floats.
  Value of(Value old, int ahead, int depth = 0) {
    constexpr int kDeepest = 200;
    if (depth == kDeepest) return {};
    const auto found = known_.find({old, ahead});
    if (found != known_.end()) return found->second;
    return known_[{old, ahead}] = work_out(old, ahead, depth + 1);
  }

 private:
  Value work_out(Value old, int ahead, int depth) {
    const auto argument = std::ranges::find(body_.arguments, old);
    if (argument != body_.arguments.end()) {
      if (ahead == 0) return present_(old);
      if (argument != body_.arguments.begin()) {
        return of(body_.yielded()[argument - body_.arguments.begin() - 1], ahead - 1, depth);
      }
      const Value distance = out_.binary(Opcode::Mul, present_(loop_.operands[2]), ahead);
      return out_.binary(Opcode::Add, present_(old), distance);
    }
    const Op* const op = definitions_[old.id];
    if (!is_in(body_, op)) return present_(old);
    if (!has(op->code, Elementwise) || op->code == Opcode::LibCall) return {};
    // A product that gained a use would no longer be fused, and so would round differently.
    if (is_float(out_.scalar(old))) return {};
    Values operands;
    for (const Value operand : op->operands) {
      if (!operands.emplace_back(of(operand, ahead, depth))) return {};
    }
    return out_.make(op->code, out_.type(old), std::move(operands), op->attributes);
  }

  Folder& out_;
  const Op& loop_;
  const Region& body_;
  const Definitions& definitions_;
  const std::function<Value(Value)> present_;
  std::map<std::pair<Value, int>, Value> known_;
};

class StreamPrefetcher final : public Rewriter {
 public:
  StreamPrefetcher(Function& function, const Tuning& tuning)
      : Rewriter(function), tuning_(tuning) {}

 private:
  void rewrite(const Op& op) override {
    if (waits_for_each_tile(op)) loop_ = &op;
    copy(op);
  }

  void enter(const Region& region) override {
    if (loop_ != nullptr && &region == loop_->regions.data()) prefetch(*loop_);
  }

  void prefetch(const Op& loop) {
    Forecast forecast(out, loop, definitions, [&](Value old) { return renamed(old); });
    std::vector<const Op*> loads;
    int64_t bytes = 0;
    for (const Op& op : loop.regions[0].ops) {
      if (op.code != Opcode::LoadGlobal) continue;
      const Value next = forecast.of(op.operands[0], 1);
      if (!next || next == forecast.of(op.operands[0], 0)) continue;
      loads.push_back(&op);
      bytes += std::ssize(op.results) * byte_width(function.scalar(op.result()));
    }
    if (loads.empty()) return;
    const auto ahead = static_cast<int>(std::max<int64_t>(tuning_.prefetched_bytes / bytes, 1));
    const Value index = forecast.of(loop.regions[0].arguments[0], ahead);
    const Predicate precedes =
        loop.attribute<bool>(kLoopCountsDown) ? Predicate::Gt : Predicate::Lt;
    const Value exists = out.compare(precedes, index, renamed(loop.operands[1]));
    for (const Op* load : loads) {
      const Value pointer = forecast.of(load->operands[0], ahead);
      const Value mask = forecast.of(load->operands[1], ahead);
      if (!pointer || !mask) continue;
      const auto [base, offset] = split_sum(out, pointer);
      out.set_location(load->location);
      out.effect(Opcode::PrefetchGlobal, {base, out.binary(Opcode::And, mask, exists)},
                 {offset + load->attribute(0)});
    }
  }

  const Tuning& tuning_;
  const Op* loop_ = nullptr;
};

}  // namespace

void prefetch_streams(Function& threads, const Context& context) {
  if (!context.options.few_programs || context.target.capability == 0) return;
  if (!contains(threads.body, waits_for_each_tile)) return;
  StreamPrefetcher(threads, context.tuning()).run();
}

}  // namespace despina::gpu
