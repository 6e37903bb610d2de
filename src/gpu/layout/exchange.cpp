#include "gpu/layout/exchange.h"

#include <algorithm>
#include <utility>

#include "gpu/plan/model.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kBankRowBytes = 128;
constexpr int kBankBytes = 4;

/// Chooses how a tile lies in shared memory on its way from one layout to another, so that both
/// sides move wide words and neither has bank conflicts.
class ScratchPlanner {
 public:
  /// Matrices hold fewer of the registers together than plain vectors do.
  ScratchPlanner(const Target& target, const Layout& from, const Layout& to, int element_bytes,
                 bool prefers_matrices)
      : from_(from),
        to_(to),
        element_bytes_(element_bytes),
        lane_bits_(target.lane_bits),
        vector_room_(log2_of(kVectorBytes / element_bytes)) {
    vector_ = lowest_bits(from.registers & to.registers, vector_room_);
    if (static_cast<int>(vector_.bits.size()) == vector_room_ && !prefers_matrices) return;
    if (target.store_matrix && use_matrices(from, to, writers_)) return;
    if (target.load_matrix && use_matrices(to, from, readers_)) return;
    // With next to nothing to write, only the reading matters.
    if (from.register_count() <= 2) {
      vector_ = lowest_bits(to.registers, vector_room_);
    } else if (!fill_from_lanes(from, to, writers_)) {
      fill_from_lanes(to, from, readers_);
    }
  }

  /// The flat bits that should stay in one piece of the tile, if it goes in several.
  uint32_t held_together() const { return vector_.mask() | writers_ | readers_; }

  /// For the piece that `flat_bits` span.
  SharedLayout layout(uint32_t flat_bits) const {
    SharedLayout shared;
    uint32_t next = element_bytes_;
    const auto place_until = [&](uint32_t end, uint32_t wanted) {
      for (const int bit : bits_of(wanted & flat_bits)) {
        if (next >= end) return;
        shared.offset[bit] = std::exchange(next, next * 2);
        flat_bits &= ~mask_of(bit);
      }
    };
    for (const int bit : vector_.bits) place_until(kVectorBytes, mask_of(bit));
    const int at_once = std::min(log2_of(kBankRowBytes / next), lane_bits_);
    const uint32_t writers = writers_ != 0 ? writers_ : from_.selected_by(0, at_once);
    const uint32_t readers = readers_ != 0 ? readers_ : to_.selected_by(0, at_once);
    for (const uint32_t wanted : {writers & readers, writers, readers, ~0U}) {
      place_until(kBankRowBytes, wanted);
    }
    // Readers that are served together but differ in no bank bit borrow one that they do not use.
    std::vector<uint32_t> unused_banks;
    for (int bit = 0; bit < kMaxFlatBits; ++bit) {
      const bool is_spare = ((readers | vector_.mask()) & mask_of(bit)) == 0;
      if (is_spare && shared.offset[bit] >= kBankBytes) unused_banks.push_back(shared.offset[bit]);
    }
    const std::vector<int> displaced = bits_of(readers & flat_bits);
    place_until(UINT32_MAX, ~0U);
    for (size_t i = 0; i < std::min(displaced.size(), unused_banks.size()); ++i) {
      shared.offset[displaced[i]] ^= unused_banks[i];
    }
    return shared;
  }

 private:
  /// Lets one side move whole matrices, if the other then has each row in one thread.
  bool use_matrices(const Layout& side, const Layout& other, uint32_t& rows) {
    const auto accepts = [&](Group row, std::initializer_list<int> lanes) {
      for (const int lane : lanes) row.bits.push_back(side.thread[lane]);
      const bool fits = static_cast<int>(row.bits.size()) == vector_room_ &&
                        std::ranges::all_of(row.bits, [&](int bit) {
                          return (other.registers & mask_of(bit)) != 0;
                        });
      if (fits) vector_ = row;
      return fits;
    };
    if (accepts(lowest_bits(side.registers & other.registers, vector_room_ - 2), {0, 1})) {
      rows = side.selected_by(2, 5);
      return true;
    }
    if (element_bytes_ == 2 && side.registers != 0 && accepts({}, {2, 3, 4})) {
      rows = side.selected_by(0, 2) | mask_of(paired_register(side));
      return true;
    }
    return false;
  }

  /// Lets the other side move whole vectors, if neighbouring lanes of one side hold their parts.
  bool fill_from_lanes(const Layout& side, const Layout& other, uint32_t& rows) {
    const int lanes = vector_room_ - static_cast<int>(vector_.bits.size());
    const uint32_t parts = side.selected_by(0, lanes);
    if (lanes == 0 || std::popcount(parts & other.registers) != lanes) return false;
    for (int lane = 0; lane < lanes; ++lane) vector_.bits.push_back(side.thread[lane]);
    const int vectors_at_once = log2_of(kBankRowBytes / kVectorBytes);
    rows = side.selected_by(lanes, std::min(lanes + vectors_at_once, lane_bits_));
    return true;
  }

  const Layout& from_;
  const Layout& to_;
  const uint32_t element_bytes_;
  const int lane_bits_;
  const int vector_room_;
  Group vector_;
  /// On a side whose lanes share each vector, the flat bits that number those moved at once.
  uint32_t writers_ = 0;
  uint32_t readers_ = 0;
};

}  // namespace

Type scratch_for(Scalar element, int64_t count) {
  return Type(integer_of_width(8 * byte_width(element)), {count}).as(Kind::Scratch);
}

Group lowest_bits(uint32_t mask, int most) {
  Group group{bits_of(mask)};
  group.bits.resize(std::min<size_t>(group.bits.size(), std::max(most, 0)));
  return group;
}

ExchangePlanner::ExchangePlanner(const Function& scheduled, const Target& target)
    : target_(target),
      block_(scheduled.block),
      round_bytes_(scheduled.round_bytes),
      limit_(exchange_limit(scheduled, target)),
      indexes_(contains(scheduled.body, Opcode::Extract)) {}

void ExchangePlanner::serve(Block role) {
  block_ = role;
  limit_ = exchange_limit(Function{.block = role, .round_bytes = round_bytes_}, target_);
}

std::optional<WarpExchange> ExchangePlanner::within_warps(const Layout& from,
                                                          const Layout& to) const {
  WarpExchange exchange;
  for (int t = 0; t < block_.thread_bits; ++t) {
    if ((from.registers & mask_of(to.thread[t])) != 0) exchange.selectors.push_back(t);
    if (from.thread[t] == kNoBit || from.thread[t] == to.thread[t]) continue;
    if (t >= block_.lane_bits) return std::nullopt;
    exchange.crosses_lanes = true;
  }
  // Each selector doubles the shuffles.
  const size_t selectors = exchange.selectors.size();
  // A row that every lane wants takes a shuffle for each element, but a load for each vector.
  const bool spreads_a_row = indexes_ && to.selected_by(0, block_.lane_bits) == 0;
  const bool is_cheap = !exchange.crosses_lanes || (selectors <= 1 && !spreads_a_row) ||
                        to.register_count() << selectors <= target_.tuning().most_shuffles;
  return is_cheap ? std::optional(exchange) : std::nullopt;
}

SharedExchange ExchangePlanner::through_shared(const Layout& from, const Layout& to,
                                               Scalar element) const {
  const int width = byte_width(element);
  const uint32_t flat_bits = from.registers | from.selected_by();
  uint32_t round_bits = 0;
  const auto elements = [&] { return int64_t{1} << std::popcount(flat_bits & ~round_bits); };
  const int common_bits = std::popcount(from.registers & to.registers);
  const int spare_bits = std::max(common_bits - log2_of(kVectorBytes / width), 0);
  const bool is_cramped = elements() * width >> spare_bits > limit_;
  const ScratchPlanner planner(target_, from, to, width, is_cramped);
  std::vector<int> separable = bits_of(from.registers & to.registers & ~planner.held_together());
  if (round_bytes_ != 0) {
    // Narrower accesses are the last resort.
    const std::vector<int> held = bits_of(from.registers & to.registers & planner.held_together());
    separable.insert(separable.begin(), held.begin(), held.end());
  }
  for (; elements() * width > limit_ && !separable.empty(); separable.pop_back()) {
    round_bits |= mask_of(separable.back());
  }
  return {scratch_for(element, elements()), planner.layout(flat_bits & ~round_bits), round_bits};
}

Layout ExchangePlanner::gathered(const Layout& layout, uint32_t axis_bits) const {
  const uint32_t moved = layout.selected_by(block_.lane_bits) & axis_bits;
  Layout result = layout.without(moved);
  const bool fits_registers =
      layout.register_count() << std::popcount(moved) <= target_.tuning().most_gathered_registers;
  for (const int bit : bits_of(moved)) {
    const int idle = result.selector_of(kNoBit);
    if (!fits_registers && idle < block_.lane_bits) {
      result.thread[idle] = static_cast<int8_t>(bit);
    } else {
      result.registers |= mask_of(bit);
    }
  }
  return result;
}

Layout reduced_layout(Block block, const Layout& layout, uint32_t axis_bits) {
  Layout result = layout.without(axis_bits);
  const uint32_t across_lanes = layout.selected_by(0, block.lane_bits) & axis_bits;
  const bool crosses_warps = (layout.selected_by(block.lane_bits) & axis_bits) != 0;
  // A result that is broadcast again must be shuffled back, which costs what a short trade saves.
  const bool is_long = std::popcount(across_lanes) >= 3 && result.register_count() >= 4;
  if (!is_long && !crosses_warps) return result;
  for (const int bit : bits_of(across_lanes)) {
    if (result.registers == 0) break;
    const int highest = log2_of(std::bit_floor(result.registers));
    result.registers &= ~mask_of(highest);
    result.thread[layout.selector_of(bit)] = static_cast<int8_t>(highest);
  }
  result.fragment = Layout().fragment;
  return result;
}

}  // namespace despina::gpu
