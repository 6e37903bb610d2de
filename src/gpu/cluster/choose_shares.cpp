// Each bit of the rank is settled by itself. A choice for one tile floods to all that meet it, and
// a tile that nothing has reached takes the axis whose flood needs the fewest exchanges.

#include <algorithm>
#include <tuple>

#include "gpu/cluster/share.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int8_t kOpen = -2;
/// In elements: what an exchange costs by its barriers alone.
constexpr int64_t kLeastExchange = 64;

/// The follower is wanted in the master's share, mapped.
struct Link {
  Value master;
  Value follower;
  BitMap map;
  /// How many elements blocks exchange if they differ in a bit of the master that the map drops.
  int64_t loss = 0;
};

class Chooser {
 public:
  Chooser(const Function& function, const Context& context)
      : function_(function),
        context_(context),
        depths_(function.types.size()),
        links_of_(function.types.size()),
        result_{std::vector<bool>(function.types.size()),
                std::vector<Share>(function.types.size())} {}

  Shares run() {
    walk(function_.body, [&](const Op& op) { classify(op); });
    walk(function_.body, [&](const Op& op) { relate(op); });
    std::ranges::stable_sort(seeds_, std::greater(), [&](const Op* op) {
      return std::pair(op->code == Opcode::Dot, type(op->result()).size());
    });
    for (rank_bit_ = 0; 1 << rank_bit_ < function_.cluster; ++rank_bit_) settle_bit();
    return std::move(result_);
  }

 private:
  const Type& type(Value value) const { return function_.type(value); }
  bool is_held(Value value) const { return type(value).is_tile() && !result_.is_formula[value.id]; }

  void classify(const Op& op) {
    // Formulas are evaluated recursively, so a long chain must be cut.
    constexpr int kDeepestFormula = 200;
    if (op.results.empty() || !type(op.result()).is_tile()) return;
    int depth = 0;
    for (const Value operand : op.operands) depth = std::max(depth, depths_[operand.id] + 1);
    const bool is_cheap = has(op.code, Elementwise) || is_view(op.code) || op.code == Opcode::Iota;
    const auto holds = [&](Value operand) { return is_held(operand); };
    if (is_cheap && depth <= kDeepestFormula && std::ranges::none_of(op.operands, holds)) {
      for (const Value result : op.results) {
        result_.is_formula[result.id] = true;
        depths_[result.id] = depth;
      }
    } else if (op.code == Opcode::ClusterPin || is_window(op.code)) {
      named_.push_back(&op);
    } else if (type(op.result()).is_in_registers()) {
      seeds_.push_back(&op);
    }
  }

  // ---- Links ----

  void link(Value master, Value follower, const BitMap& map, int64_t loss = 0) {
    if (master == follower || !is_held(master) || !type(follower).is_tile()) return;
    if (!is_held(follower) && loss == 0) return;
    links_of_[master.id].push_back(links_.size());
    links_of_[follower.id].push_back(links_.size());
    links_.push_back({master, follower, map, loss});
  }

  BitMap all_but(Value value, uint32_t dropped = 0) const {
    BitMap map;
    for (int bit = 0; bit < type(value).index_bits(); ++bit) {
      if ((dropped & mask_of(bit)) == 0) map.map_run(bit, bit, 1);
    }
    return map;
  }

  void tie(Value master, std::span<const Value> values) {
    for (const Value value : values) {
      if (type(value).same_shape(type(master))) link(master, value, all_but(master));
    }
  }

  void relate(const Op& op) {
    if (has(op.code, Control)) return relate_control(op);
    if (is_view(op.code)) return relate_view(op);
    if (drops_axis(op.code)) return relate_reduction(op);
    switch (op.code) {
      case Opcode::TmemMultiply:
      case Opcode::TmemCopy: return;
      case Opcode::ClusterPin: return tie(op.result(), op.operands);
      case Opcode::Histogram: return link(op.result(), op.operands[0], {});
      case Opcode::Gather:
        link(op.result(), op.operands[0], source_bits(function_, op));
        return tie(op.result(), {&op.operands[1], 1});
      case Opcode::Dot:
      case Opcode::Multiply:
        for (const size_t side : {0, 1})
          link(op.result(), op.operands[side], factor_bits(function_, op, side));
        return tie(op.result(), {&op.operands[2], 1});
      case Opcode::MmaWait:
        for (size_t i = 0; i < op.results.size(); ++i) tie(op.results[i], {&op.operands[i], 1});
        return;
      case Opcode::Scan:
        for (const Value operand : op.operands) {
          const uint32_t axis = type(operand).axis_mask(op.attribute<int>(0));
          link(op.result(), operand, all_but(operand, axis), type(operand).size());
        }
        return tie(op.result(), op.results);
      default: break;
    }
    Values all = op.results;
    all.insert(all.end(), op.operands.begin(), op.operands.end());
    const auto first = std::ranges::find_if(all, [&](Value value) { return is_held(value); });
    if (first != all.end()) tie(*first, all);
  }

  void relate_view(const Op& op) {
    for (const Value operand : op.operands) {
      const int64_t loss = op.code == Opcode::Join ? type(op.result()).size() : 0;
      link(op.result(), operand, operand_bits(function_, op), loss);
    }
    tie(op.result(), op.results);
  }

  void relate_reduction(const Op& op) {
    for (const Value operand : op.operands) {
      const int64_t loss = type(op.code == Opcode::Reduce ? op.result() : operand).size();
      if (!type(op.result()).is_tile()) {
        link(operand, op.operands[0], all_but(operand));
        if (is_held(operand)) scalar_losses_.emplace_back(operand, loss);
        continue;
      }
      link(operand, op.result(), operand_bits(function_, op).inverse(), loss);
    }
    tie(op.result(), op.results);
  }

  void relate_control(const Op& op) {
    const size_t count = op.results.size();
    for (size_t i = 0; i < count; ++i) {
      Values carriers;
      if (op.code != Opcode::If) carriers.push_back(std::span(op.operands).last(count)[i]);
      for (const Region& region : op.regions) {
        if (op.code != Opcode::If) carriers.push_back(std::span(region.arguments).last(count)[i]);
        if (op.code == Opcode::If || &region == &op.regions.back())
          carriers.push_back(region.yielded()[i]);
      }
      tie(op.results[i], carriers);
    }
  }

  // ---- Floods ----

  void offer(Value value, int bit) {
    if (!is_held(value) || choices_[value.id] != kOpen) return;
    const bool is_taken = (result_.of_value[value.id].flat_bits() & mask_of(bit)) != 0;
    choices_[value.id] = is_taken ? kNoBit : static_cast<int8_t>(bit);
    trail_.push_back(value);
  }

  void follow(const Link& link, Value from) {
    const int bit = choices_[from.id];
    if (from == link.master) return offer(link.follower, link.map[bit]);
    const int origin = link.map.inverse()[bit];
    // Copies of a smaller tile say nothing of the larger.
    const bool is_whole = link.map.apply(~0U) + 1 == type(link.master).size() &&
                          type(link.follower).size() == type(link.master).size();
    if (origin != kNoBit || (bit == kNoBit && is_whole)) offer(link.master, origin);
  }

  /// From the trail's `first` value on. An author's share holds first for what is made of the tile.
  void flood(size_t first, bool only_forwards = false) {
    for (size_t next = first; next < trail_.size(); ++next) {
      const Value value = trail_[next];
      for (const size_t number : links_of_[value.id]) {
        const Link& each = links_[number];
        const Value other = value == each.master ? each.follower : each.master;
        if (!only_forwards || value < other) follow(each, value);
      }
    }
  }

  int64_t cost_of(const Link& link) const {
    const int master = choices_[link.master.id];
    const int follower = choices_[link.follower.id];
    if (master >= 0 && link.map[master] == kNoBit && link.loss != 0)
      return kLeastExchange + link.loss;
    const bool differ = master == kOpen ? follower >= 0 && link.map.inverse()[follower] == kNoBit
                                        : follower != kOpen && follower != link.map[master];
    return differ ? kLeastExchange + type(link.follower).size() : 0;
  }

  /// In exchanged elements, if the seed took that bit.
  int64_t cost_of_trial(Value seed, int bit) {
    trail_.clear();
    offer(seed, bit);
    flood(0);
    int64_t cost = 0;
    for (const Value value : trail_) {
      for (const size_t number : links_of_[value.id]) cost += cost_of(links_[number]);
    }
    for (const auto& [value, loss] : scalar_losses_) {
      const bool is_new = choices_[value.id] >= 0 && std::ranges::count(trail_, value) != 0;
      if (is_new) cost += kLeastExchange + loss;
    }
    for (const Value value : trail_) choices_[value.id] = kOpen;
    return cost;
  }

  /// Long axes are cut first, so that a product's parts are square and read the least.
  int64_t merit_of(const Op& seed, int axis, int64_t extent) const {
    constexpr int64_t kRowsOfInstruction = 64;
    if (seed.code != Opcode::Dot || axis != type(seed.result()).rank() - 2) return extent;
    const bool pairs = rank_bit_ == 0 && context_.target.block_pairs &&
                       extent >= context_.tuning().fewest_paired_rows;
    if (pairs) return INT64_MAX;
    return extent <= kRowsOfInstruction ? extent / 4 : extent;
  }

  /// Work that no axis shares out cheaply is repeated by every block, unless it is the largest.
  void settle_seed(const Op& seed, bool must_share) {
    const Value value = seed.result();
    const Type& tile = type(value);
    std::vector<std::tuple<int64_t, int64_t, int, int>> candidates;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const uint32_t left = tile.axis_mask(axis) & ~result_.of_value[value.id].flat_bits();
      if (left == 0) continue;
      const int bit = static_cast<int>(std::bit_width(left)) - 1;
      const int64_t merit = merit_of(seed, axis, int64_t{1} << std::popcount(left));
      candidates.emplace_back(cost_of_trial(value, bit), -merit, axis, bit);
    }
    if (candidates.empty() || !must_share) {
      const int64_t repeated = result_.of_value[value.id].part_of(tile).size() / 2;
      candidates.emplace_back(cost_of_trial(value, kNoBit) + repeated, 0, 0, kNoBit);
    }
    trail_.clear();
    offer(value, std::get<3>(std::ranges::min(candidates)));
    flood(0);
  }

  void settle_bit() {
    choices_.assign(function_.types.size(), kOpen);
    trail_.clear();
    for (const Op* op : named_) offer(op->result(), named_share(function_, *op).bits[rank_bit_]);
    flood(0, true);
    flood(0);
    for (const Op* seed : seeds_) {
      if (choices_[seed->result().id] != kOpen) continue;
      settle_seed(*seed, named_.empty() && seed == seeds_.front());
    }
    for (size_t id = 0; id < choices_.size(); ++id) {
      result_.of_value[id].bits[rank_bit_] = std::max(choices_[id], kNoBit);
    }
  }

  const Function& function_;
  const Context& context_;
  std::vector<int> depths_;
  std::vector<Link> links_;
  std::vector<std::vector<size_t>> links_of_;
  /// Tiles that are reduced to a scalar, and what it costs to share them out.
  std::vector<std::pair<Value, int64_t>> scalar_losses_;
  std::vector<const Op*> named_;
  std::vector<const Op*> seeds_;
  Shares result_;
  int rank_bit_ = 0;
  std::vector<int8_t> choices_;
  Values trail_;  ///< What the latest flood has settled.
};

}  // namespace

Shares choose_shares(const Function& function, const Context& context) {
  return Chooser(function, context).run();
}

}  // namespace despina::gpu
