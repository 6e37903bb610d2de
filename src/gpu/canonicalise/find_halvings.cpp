#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/memory_order.h"
#include "gpu/canonicalise/halving.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr uint32_t kWhole = Halving::kWhole;

uint32_t top_bit(Type tile, int axis) {
  return std::bit_floor(tile.axis_mask(axis));
}

bool halves_an_axis(Type tile, uint32_t cut) {
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (cut == top_bit(tile, axis)) return true;
  }
  return false;
}

/// Follows what the stores need back to where it comes from.
class Tracer {
 public:
  explicit Tracer(const Function& function)
      : function_(function), definitions_(definitions(function)) {
    walk(function.body, [&](const Op& op) { note_flows(op); });
  }

  std::optional<Halving> trace(uint32_t stored_cut) {
    halving_ = {.stored_cut = stored_cut};
    is_possible_ = true;
    walk(function_.body, [&](const Op& op) {
      if (op.code == Opcode::Store) {
        for (const Value operand : op.operands) need(operand, stored_cut);
      } else if (op.code == Opcode::For || op.code == Opcode::If || op.code == Opcode::Assume) {
        const size_t count = op.code == Opcode::For ? kLoopBounds : 1;
        for (const Value operand : std::span(op.operands).first(count)) need(operand, kWhole);
      }
    });
    while (!open_.empty()) {
      const auto [value, cut] = open_.back();
      open_.pop_back();
      follow(value, cut);
    }
    return is_possible_ ? std::optional(halving_) : std::nullopt;
  }

 private:
  void note_flows(const Op& op) {
    if (!has(op.code, Control)) return;
    for (size_t i = 0; i < op.results.size(); ++i) {
      Values& sources = sources_[op.results[i]];
      for (const Region& region : op.regions) sources.push_back(region.yielded()[i]);
      if (op.code != Opcode::For) continue;
      const Value carried = op.regions[0].arguments[i + 1];
      sources.insert(sources.end(), {carried, op.operands[kLoopBounds + i]});
      sources_[carried] = {op.results[i]};
    }
  }

  void need(Value value, uint32_t cut) {
    if (cut != kWhole && !halves_an_axis(function_.type(value), cut)) is_possible_ = false;
    if (is_possible_ && halving_.cuts[value].insert(cut).second) open_.emplace_back(value, cut);
  }

  void follow(Value value, uint32_t cut) {
    if (const auto flow = sources_.find(value); flow != sources_.end()) {
      for (const Value source : flow->second) need(source, cut);
      return;
    }
    const Op* op = definitions_[value.id];
    if (op == nullptr) return;
    if (op->code == Opcode::Dot) {
      // Each product must be halved, and only once, or the two would do more work than one.
      is_possible_ &= cut != kWhole && halving_.cuts[value].size() == 1;
    } else if (cut != kWhole) {
      is_possible_ &= has(op->code, Elementwise) || is_view(op->code) || op->code == Opcode::Iota ||
                      op->code == Opcode::Load || op->code == Opcode::Hint;
    }
    if (!is_possible_) return;
    for (size_t i = 0; i < op->operands.size(); ++i) {
      need(op->operands[i], cut_of_operand(function_, *op, i, cut));
    }
  }

  const Function& function_;
  const Definitions definitions_;
  std::map<Value, Values> sources_;  ///< Of what loops carry and branches give.
  Halving halving_;
  std::vector<std::pair<Value, uint32_t>> open_;
  bool is_possible_ = true;
};

/// The halves run in any order, so no store may meet another access, even one of its own program.
std::vector<const Op*> independent_stores(const Function& function) {
  const analysis::MemoryOrder order(function);
  std::vector<const Op*> stores;
  analysis::Places taken = order.of_program().reads;
  bool are_independent = !order.of_program().acquires;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Store) return;
    stores.push_back(&op);
    are_independent &= (order.of(op).writes & taken) == 0 &&
                       function.type(op.operands[0]) == function.type(stores[0]->operands[0]);
    taken |= order.of(op).writes;
  });
  return are_independent ? stores : std::vector<const Op*>{};
}

/// Whether a sum takes a product from a tile of another shape or order. If the two round once or
/// twice then depends on the layouts.
bool fuses_across_views(const Function& function) {
  const Definitions defined = definitions(function);
  const auto is_moved_product = [&](Value value) {
    bool is_moved = false;
    const Op* op = defined[value.id];
    for (; op != nullptr && (is_view(op->code) || op->code == Opcode::FNeg);
         op = defined[op->operands[0].id]) {
      is_moved |= is_view(op->code);
    }
    return is_moved && op != nullptr && op->code == Opcode::FMul;
  };
  return contains(function.body, [&](const Op& op) {
    return (op.code == Opcode::FAdd || op.code == Opcode::FSub) &&
           std::ranges::any_of(op.operands, is_moved_product);
  });
}

/// How much a half loads in loops, as a share of what the whole program does; 1 if that is little.
double loaded_share(const Function& function, const Halving& halving, const Tuning& tuning) {
  const std::vector<int> depths = loop_depths(function);
  int64_t whole = 0;
  int64_t half = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Load || depths[op.result().id] == 0) return;
    const auto cuts = halving.cuts.find(op.result());
    if (cuts == halving.cuts.end()) return;
    const int64_t bytes = function.type(op.result()).bytes();
    whole += bytes;
    for (const uint32_t cut : cuts->second) half += cut == kWhole ? bytes : bytes / 2;
  });
  return whole < tuning.fewest_split_bytes ? 1
                                           : static_cast<double>(half) / static_cast<double>(whole);
}

}  // namespace

uint32_t cut_of_operand(const Function& function, const Op& op, size_t operand, uint32_t cut) {
  if (cut == kWhole) return kWhole;
  if (is_view(op.code)) {
    // A Join cannot be cut between its two operands.
    const bool parts_operands = op.code == Opcode::Join && cut == 1;
    return parts_operands ? UINT32_MAX : operand_bits(function, op).apply(cut);
  }
  if (op.code != Opcode::Dot || operand == 2) return cut;
  const Type sums = function.type(op.result());
  const int summed = sums.rank() - 1 - static_cast<int>(operand);
  int axis = 0;
  while (top_bit(sums, axis) != cut) ++axis;
  return axis == summed ? kWhole : top_bit(function.type(op.operands[operand]), axis);
}

std::vector<Halving> halvings_of(const Function& function, const Tuning& tuning) {
  if (!analysis::may_be_split(function) || fuses_across_views(function)) return {};
  const std::vector<const Op*> stores = independent_stores(function);
  if (stores.empty()) return {};
  const Type stored = function.type(stores[0]->operands[0]);
  Tracer tracer(function);
  std::multimap<double, Halving> found;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.dim(axis) == 1) continue;
    if (const std::optional<Halving> halving = tracer.trace(top_bit(stored, axis))) {
      found.emplace(loaded_share(function, *halving, tuning), *halving);
    }
  }
  std::vector<Halving> best;
  for (auto& [share, halving] : found) {
    if (share <= tuning.most_loaded_share) best.push_back(std::move(halving));
  }
  return best;
}

}  // namespace despina::gpu
