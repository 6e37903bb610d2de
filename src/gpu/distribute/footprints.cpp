#include "gpu/distribute/footprints.h"

#include <algorithm>
#include <utility>

#include "analysis/address_form.h"

namespace despina::gpu {

using namespace ir;

FootprintMarker::FootprintMarker(ThreadBuilder& out, const ValueTable& values,
                                 const analysis::AccessAnalysis& facts)
    : out_(out),
      values_(values),
      scheduled_(values.scheduled),
      facts_(facts),
      order_(scheduled_),
      opaque_(opaque_accesses(scheduled_, order_)),
      loop_depths_(loop_depths(scheduled_)) {}

void FootprintMarker::mark(const Op& access, bool is_used) {
  const Value pointer = access.operands[0];
  const Layout layout = scheduled_.layout(pointer);
  Footprint footprint{.accesses = order_.of(access), .is_by_one_thread = layout.selected_by() == 0};
  if (is_one_run(pointer)) {
    footprint.owners =
        owners_.emplace(values_.registers(pointer), owners_.size() + 1).first->second;
    footprint.keeps_owners = moves_by_whole_tiles(pointer);
  }
  if (access.code == Opcode::Atomic && !is_used) {
    const auto kind = access.attribute<AtomicKind>(0);
    footprint.commuting_class = kind < AtomicKind::Exchange ? static_cast<int>(kind) + 1 : 0;
    // Sums of floats show their order, which only the runs of one atomic give up.
    if (kind == AtomicKind::FAdd) footprint.commuting_class = -1 - count_;
  } else if (footprint.accesses.writes == 0 &&
             !(access.code == Opcode::Load && has_effects(access))) {
    footprint.has_many_readers = copy_bits(out_.block, layout) != 0;
    // Each thread that polls sees the change for itself.
    footprint.accesses.acquires = false;
  }
  const Attributes attributes = footprint.attributes(count_++);
  if (access.code == Opcode::CopyAsync) copies_.push_back(attributes);
  emit(attributes);
}

void FootprintMarker::mark_copies_again() {
  for (const Attributes& attributes : std::exchange(copies_, {})) {
    out_.effect(Opcode::GlobalAccess, {}, attributes);
  }
}

void FootprintMarker::around(const Op& op, const std::function<void()>& lower) {
  const bool is_fenced_in = opaque_.fenced_in.contains(&op);
  const int divergent = opaque_.divergent.contains(&op) ? 1 : 0;
  if (is_fenced_in) mark_opaque(op);
  divergent_depth_ += divergent;
  lower();
  divergent_depth_ -= divergent;
  if (is_fenced_in && !op.regions.empty()) mark_opaque(op);
}

void FootprintMarker::emit(const Attributes& attributes) {
  if (divergent_depth_ == 0) out_.effect(Opcode::GlobalAccess, {}, attributes);
}

/// Assembly acts in every thread. What claims to be pure needs no barrier from itself.
void FootprintMarker::mark_opaque(const Op& op) {
  Footprint footprint{.accesses = order_.of(op), .has_many_readers = true};
  if (!has_effects(op)) footprint.accesses.writes = 0;
  emit(footprint.attributes(count_++));
}

bool FootprintMarker::is_one_run(Value pointer) const {
  const Type type = scheduled_.type(pointer);
  const analysis::Facts& facts = facts_[pointer];
  return facts.axes[last_long_axis(type)].contiguity == type.size() && facts.step != 0;
}

bool FootprintMarker::moves_by_whole_tiles(Value pointer) const {
  return moves_by_multiples(pointer, facts_[pointer].step, scheduled_.type(pointer).size(), 0);
}

bool FootprintMarker::moves_by_multiples(Value value, int64_t step, int64_t length,
                                         int depth) const {
  constexpr int kDeepest = 6;
  if (loop_depths_[value.id] == 0) return true;
  if (scheduled_.scalar(value) != Scalar::Ptr && facts_[value].divisibility() >= length)
    return true;
  const Op* op = values_.definitions[value.id];
  if (op == nullptr || depth == kDeepest) return false;
  if (op->code == Opcode::Broadcast || op->code == Opcode::Hint) {
    return moves_by_multiples(op->operands[0], step, length, depth + 1);
  }
  const std::vector<analysis::Term> terms = analysis::terms_of(*op);
  const bool counts_elements = op->code != Opcode::AddPtr || op->attribute(0) == step;
  return !terms.empty() && counts_elements &&
         std::ranges::all_of(terms, [&](const analysis::Term& term) {
           return moves_by_multiples(term.value, step, length, depth + 1);
         });
}

}  // namespace despina::gpu
