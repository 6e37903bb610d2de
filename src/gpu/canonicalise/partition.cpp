#include "gpu/canonicalise/partition.h"

#include <algorithm>
#include <utility>

#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr uint32_t kWhole = Partition::kWhole;
constexpr uint32_t kImpossible = UINT32_MAX;

int64_t parts_of(uint32_t cut) {
  return int64_t{1} << std::popcount(cut);
}

bool cuts_an_axis(Type tile, uint32_t cut) {
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (parts_of(cut) <= tile.dim(axis) && cut == cut_of_axis(tile, axis, parts_of(cut)))
      return true;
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

  std::optional<Partition> trace(uint32_t stored_cut) {
    partition_ = {.stored_cut = stored_cut};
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
    return is_possible_ ? std::optional(partition_) : std::nullopt;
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
    if (cut != kWhole && !cuts_an_axis(function_.type(value), cut)) is_possible_ = false;
    if (is_possible_ && partition_.cuts[value].insert(cut).second) open_.emplace_back(value, cut);
  }

  void follow(Value value, uint32_t cut) {
    if (const auto flow = sources_.find(value); flow != sources_.end()) {
      for (const Value source : flow->second) need(source, cut);
      return;
    }
    const Op* op = definitions_[value.id];
    if (op == nullptr) return;
    // How many uses a product has decides which sum it is fused with.
    if (op->code == Opcode::FMul) is_possible_ &= partition_.cuts[value].size() == 1;
    if (op->code == Opcode::Dot) {
      // Each product must be cut, and in only one way, or the parts would do more work than one.
      is_possible_ &= cut != kWhole && partition_.cuts[value].size() == 1;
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
  Partition partition_;
  std::vector<std::pair<Value, uint32_t>> open_;
  bool is_possible_ = true;
};

}  // namespace

uint32_t cut_of_axis(Type tile, int axis, int64_t parts) {
  return static_cast<uint32_t>(tile.dim(axis) - tile.dim(axis) / parts) << tile.axis_shift(axis);
}

uint32_t cut_of_operand(const Function& function, const Op& op, size_t operand, uint32_t cut) {
  if (cut == kWhole) return kWhole;
  if (is_view(op.code)) {
    const uint32_t below = operand_bits(function, op).apply(cut);
    // A Join cannot be cut between its two operands, nor a view partly where it broadcasts.
    const bool parts_operands = op.code == Opcode::Join && (cut & 1) != 0;
    const bool is_partial = below != kWhole && parts_of(below) != parts_of(cut);
    return parts_operands || is_partial ? kImpossible : below;
  }
  if (op.code != Opcode::Dot || operand == 2) return cut;
  const Type sums = function.type(op.result());
  const int summed = sums.rank() - 1 - static_cast<int>(operand);
  int axis = 0;
  while ((sums.axis_mask(axis) & cut) == 0) ++axis;
  return axis == summed ? kWhole
                        : cut_of_axis(function.type(op.operands[operand]), axis, parts_of(cut));
}

std::optional<Partition> partition_of(const Function& function, uint32_t stored_cut) {
  return Tracer(function).trace(stored_cut);
}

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

std::vector<const Op*> stores_of_one_shape(const Function& function) {
  std::vector<const Op*> stores;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::Store) stores.push_back(&op);
  });
  const auto is_alike = [&](const Op* store) {
    return function.type(store->operands[0]) == function.type(stores[0]->operands[0]);
  };
  return std::ranges::all_of(stores, is_alike) ? stores : std::vector<const Op*>{};
}

}  // namespace despina::gpu
