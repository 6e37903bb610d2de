// An exchange is a write, a barrier and a read. If only the next iteration needs what is read, as
// with a softmax's running total, the read can wait for the end of this one, and a later exchange's
// barrier serves both.

#include <algorithm>
#include <ranges>
#include <set>

#include "gpu/finalise/finalise.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool writes_shared(const Op& op) {
  return op.code == Opcode::StoreShared || op.code == Opcode::StoreMatrix ||
         op.code == Opcode::AddShared || op.code == Opcode::AtomicShared;
}

/// Whether it is small scratch whose bytes nothing else ever uses.
bool stands_alone(const Function& threads, const Tuning& tuning, size_t number) {
  const SharedBuffer& own = threads.buffers[number];
  const auto overlaps = [&](const SharedBuffer& other) {
    return &other != &own && own.offset < other.offset + other.bytes &&
           other.offset < own.offset + own.bytes;
  };
  return !own.is_piped && own.bytes <= tuning.small_buffer_bytes &&
         std::ranges::none_of(threads.buffers, overlaps);
}

/// The reads that may wait, with all that is computed from them.
std::set<const Op*> late_operations(const Function& threads, const Tuning& tuning,
                                    const Region& body) {
  std::set<Value> needed;  // Before the iteration ends.
  std::set<int64_t> written_later;
  std::set<const Op*> late;
  const auto note = [&](const Op& op) {
    needed.insert(op.operands.begin(), op.operands.end());
    if (writes_shared(op) || op.code == Opcode::CpAsync) written_later.insert(op.attribute(0));
  };
  bool precedes_exchange = false;
  for (const Op& op : body.ops | std::views::reverse | std::views::drop(1)) {
    const bool is_needed =
        std::ranges::any_of(op.results, [&](Value it) { return needed.contains(it); });
    if (!is_needed && (has(op.code, Pure) || op.code == Opcode::Shuffle)) continue;
    if (!is_needed && op.code == Opcode::LoadShared && precedes_exchange &&
        !written_later.contains(op.attribute(0)) &&
        stands_alone(threads, tuning, op.attribute<size_t>(0))) {
      late.insert(&op);
      continue;
    }
    precedes_exchange |= writes_shared(op);
    note(op);
    for (const Region& inner : op.regions) walk(inner, note);
  }
  std::set<Value> delayed;
  for (const Op& op : body.ops) {
    const auto is_delayed = [&](Value operand) { return delayed.contains(operand); };
    if (!late.contains(&op) && std::ranges::none_of(op.operands, is_delayed)) continue;
    late.insert(&op);
    delayed.insert(op.results.begin(), op.results.end());
  }
  return late;
}

}  // namespace

void delay_reads(Function& threads, const Context& context) {
  walk(threads.body, [&](Op& loop) {
    if (loop.code != Opcode::For) return;
    Region& body = loop.regions[0];
    if (std::ranges::none_of(body.ops, writes_shared)) return;
    const std::set<const Op*> late = late_operations(threads, context.tuning(), body);
    if (late.empty()) return;
    std::vector<Op> ops;
    for (const bool is_late : {false, true}) {
      for (Op& op : body.ops) {
        const bool ends = &op == &body.ops.back();
        if ((ends || late.contains(&op)) == is_late) ops.push_back(std::move(op));
      }
    }
    body.ops = std::move(ops);
  });
}

}  // namespace despina::gpu
