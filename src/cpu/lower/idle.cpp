#include "cpu/lower/idle.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Value;

namespace {

/// Whether doing it a second time, with the same operands, may change anything.
bool accumulates(const Lowering& k, const Op& op) {
  if (op.code != Opcode::Atomic) return ir::is_print(op.code);
  const auto kind = op.attribute<ir::AtomicKind>(0);
  const bool adds =
      kind == ir::AtomicKind::Add || kind == ir::AtomicKind::FAdd || kind == ir::AtomicKind::Xor;
  const Op* amount = k.definitions[op.operands[2].id];
  const bool is_zero =
      amount != nullptr && amount->code == Opcode::Constant && amount->attributes[0] == 0;
  return adds && !is_zero;
}

/// Whether a round may write something new. A store whose operands all come from outside does not.
bool writes_news(const Lowering& k, const Op& loop) {
  std::set<Value> local;
  bool found = false;
  const auto note_arguments = [&](const Op& op) {
    for (const Region& region : op.regions)
      local.insert(region.arguments.begin(), region.arguments.end());
  };
  const auto is_local = [&](Value value) { return local.contains(value); };
  note_arguments(loop);
  for (const Region& region : loop.regions) {
    walk(region, note_arguments);
    walk(region, [&](const Op& op) {
      local.insert(op.results.begin(), op.results.end());
      found |= accumulates(k, op) ||
               (op.code == Opcode::Store && std::ranges::any_of(op.operands, is_local));
    });
  }
  return found;
}

/// Adds all that the values are computed from within one round. With `with_effects`, also all that
/// the round's effects are.
void add_sources(const Region& region, bool with_effects, std::set<Value>& values) {
  const auto is_wanted = [&](Value value) { return values.contains(value); };
  const auto want = [&](const Op& op) { values.insert(op.operands.begin(), op.operands.end()); };
  for (const Op& op : region.ops | std::views::reverse) {
    if (op.code == Opcode::Yield) continue;
    if (!std::ranges::any_of(op.results, is_wanted) && !(with_effects && has_effects(op))) continue;
    want(op);
    for (const Region& inner : op.regions) walk(inner, want);
  }
}

/// For each carried value, whether it bears on when the loop ends or on its effects. A count of
/// rounds does not, unless it is a time limit.
std::vector<bool> steering_values(const Op& loop) {
  const Region& test = loop.regions[0];
  const Region& body = loop.regions[1];
  std::vector<bool> steers(loop.results.size());
  std::set<Value> wanted = {test.yielded()[0]};
  for (bool changed = true; changed;) {
    changed = false;
    for (const Region& region : loop.regions) add_sources(region, true, wanted);
    for (size_t i = 0; i < steers.size(); ++i) {
      if (steers[i] || !(wanted.contains(test.arguments[i]) || wanted.contains(body.arguments[i])))
        continue;
      steers[i] = changed = true;
      wanted.insert(body.yielded()[i]);
    }
  }
  return steers;
}

/// Whether a carried tile is made from carried tiles, and not just read anew, as flags are.
bool builds_on_tiles(const Lowering& k, const Region& body, size_t position) {
  std::set<Value> sources = {body.yielded()[position]};
  add_sources(body, false, sources);
  return std::ranges::any_of(body.arguments, [&](Value carried) {
    return k.type(carried).is_tile() && sources.contains(carried);
  });
}

}  // namespace

bool watches_others(const Op& op) {
  return op.code == Opcode::Atomic || op.code == Opcode::AtomicCas ||
         (op.code == Opcode::Load && op.attribute<bool>(2));
}

Operand is_idle(Lowering& k, const Op& loop, const Operands& before, const Operands& after) {
  Writer& w = k.writer;
  if (writes_news(k, loop)) return Writer::integer(Kind::I1, 0);
  const std::vector<bool> steers = steering_values(loop);
  Operand same = Writer::integer(Kind::I1, 1);
  size_t scalars = 0;
  for (size_t i = 0; i < steers.size(); ++i) {
    if (k.type(loop.results[i]).is_tile()) {
      if (steers[i] && builds_on_tiles(k, loop.regions[1], i)) return Writer::integer(Kind::I1, 0);
      continue;
    }
    const size_t at = scalars++;
    if (!steers[i]) continue;
    const Kind bits = integer_kind(bits_in(before[at].kind));
    const Operand equal =
        w.compare("icmp eq", w.bitcast(before[at], bits), w.bitcast(after[at], bits));
    same = w.binary("and", same, equal);
  }
  return same;
}

}  // namespace despina::cpu
