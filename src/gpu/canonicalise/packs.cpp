#include "gpu/canonicalise/packs.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <string_view>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

// After its own attributes, an InlineAsm on tiles gets these: how many flat bits its pack has,
// those bits, and, if it reads other lanes, the flat bit of each thread bit.
constexpr size_t kPackBitCount = 2;

/// How Triton would spread a tile.
struct Spread {
  std::vector<int> neighbours;  ///< Flat bits, in the order in which they would fill a pack.
  std::optional<Layout> layout;
  int64_t weight = 0;  ///< The elements of the tile that decided it; zero if none has.

  Spread mapped(const BitMap& map) const {
    Spread image{.weight = weight};
    for (const int bit : neighbours) {
      if (map[bit] != kNoBit) image.neighbours.push_back(map[bit]);
    }
    if (layout) image.layout = layout->mapped(map);
    return image;
  }
};

bool reads_lanes(const Op& assembly) {
  constexpr std::array<std::string_view, 7> kWords = {"shfl.",   "vote.", "match.",    "redux.",
                                                      "%laneid", "%tid",  "%lanemask_"};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return assembly.text.find(word) != std::string::npos; });
}

/// Spreads flow forwards from loads and dots. Tiles that they do not reach follow the stores.
class PackChooser {
 public:
  explicit PackChooser(Function& function)
      : function_(function),
        block_(function.block),
        facts_(function),
        spreads_(function.types.size()) {}

  void run() {
    flow_forwards(function_.body);
    flow_backwards(function_.body);
    note_packs(function_.body);
  }

 private:
  Type type(Value value) const { return function_.type(value); }

  static bool keeps_places(const Op& op) {
    return has(op.code, Elementwise) || op.code == Opcode::InlineAsm || op.code == Opcode::Scan;
  }

  /// The largest source decides, so that a broadcast scale does not; of equals, the first.
  void offer(Value value, const Spread& spread) {
    if (spread.weight > spreads_[value.id].weight) spreads_[value.id] = spread;
  }

  Spread of_access(const Op& access) const {
    const Type tile = type(access.operands[0]);
    const AccessShape shape = access_shape(function_, facts_, access);
    if (!tile.is_tile()) return {};
    // A load with no neighbours in memory has none for anyone to rely on.
    if (shape.contiguous == 1) return {.weight = 1};
    const int64_t vector = std::min(shape.vector, share_of(tile));
    return {bits_of(tile.axis_mask(shape.axis)), blocked_layout(block_, tile, shape.axis, vector),
            tile.size()};
  }

  int64_t share_of(Type tile) const {
    return std::max<int64_t>(tile.size() >> block_.thread_bits, 1);
  }

  /// Tensor cores give a thread pairs of columns, in two rows that are eight apart.
  static Spread of_product(Type tile) {
    constexpr uint32_t kRowsApart = 8;
    const uint32_t pair = deposit(1, tile.axis_mask(tile.rank() - 1));
    const uint32_t rows = deposit(kRowsApart, tile.axis_mask(tile.rank() - 2));
    return {.neighbours = bits_of(pair | rows), .weight = tile.size()};
  }

  Spread through_view(const Op& view, Value operand) const {
    Spread spread = spreads_[operand.id].mapped(operand_bits(function_, view).inverse());
    if (view.code == Opcode::Join) spread.neighbours.insert(spread.neighbours.begin(), 0);
    if (view.code == Opcode::Broadcast) spread = {.weight = std::min<int64_t>(spread.weight, 1)};
    return spread;
  }

  void flow_forwards(const Region& region) {
    for (const Op& op : region.ops) {
      if (has(op.code, Control)) {
        flow_through_control(op);
      } else if (op.code == Opcode::Load) {
        offer(op.result(), of_access(op));
      } else if (op.code == Opcode::Dot) {
        offer(op.result(), of_product(type(op.result())));
      } else if (keeps_places(op) || is_view(op.code)) {
        for (const Value operand : op.operands) {
          const Spread spread = is_view(op.code) ? through_view(op, operand) : spreads_[operand.id];
          for (const Value result : op.results) offer(result, spread);
        }
      }
    }
  }

  /// What a loop yields reaches its next iteration too, but only innermost loops are gone through
  /// again, lest deep nests take exponential time.
  void flow_through_control(const Op& op) {
    const size_t count = op.results.size();
    const auto pass = [&](const Values& from, const Values& to) {
      for (size_t i = 0; i < count; ++i) {
        offer(std::span(to).last(count)[i], spreads_[std::span(from).last(count)[i].id]);
      }
    };
    if (op.code == Opcode::If) {
      for (const Region& side : op.regions) {
        flow_forwards(side);
        pass(side.yielded(), op.results);
      }
    } else if (!op.regions.empty()) {
      const Region& body = op.regions.back();
      const bool is_innermost = !contains(body, Opcode::For) && !contains(body, Opcode::While);
      pass(op.operands, op.results);
      for (int round = 0; round < (is_innermost ? 2 : 1); ++round) {
        for (const Region& region : op.regions) {
          pass(op.results, region.arguments);
          flow_forwards(region);
        }
        pass(body.yielded(), op.results);
      }
    }
  }

  void flow_backwards(const Region& region) {
    const auto fill = [&](Value value, const Spread& spread) {
      if (spreads_[value.id].weight <= 1) offer(value, spread);
    };
    for (const Op& op : region.ops | std::views::reverse) {
      for (const Region& inner : op.regions) flow_backwards(inner);
      if (op.code == Opcode::Store) fill(op.operands[2], of_access(op));
      const bool passes_on = keeps_places(op) || (is_view(op.code) && op.code != Opcode::Broadcast);
      if (!passes_on || op.results.empty()) continue;
      for (const Value result : op.results) fill(op.results[0], spreads_[result.id]);
      Spread spread = spreads_[op.results[0].id];
      if (is_view(op.code)) spread = spread.mapped(operand_bits(function_, op));
      for (const Value operand : op.operands) fill(operand, spread);
    }
  }

  void note_packs(Region& region) {
    for (Op& op : region.ops) {
      for (Region& inner : op.regions) note_packs(inner);
      if (op.code != Opcode::InlineAsm) continue;
      op.attributes.resize(kPackBitCount);
      if (!op.operands.empty() && type(op.operands[0]).is_tile()) note_pack(op);
    }
  }

  void note_pack(Op& assembly) const {
    const Value tile = assembly.results.empty() ? assembly.operands[0] : assembly.results[0];
    const Spread& spread = spreads_[tile.id];
    const bool keeps_lanes = spread.layout && reads_lanes(assembly);
    std::vector<int> bits = spread.neighbours;
    if (keeps_lanes) {
      std::erase_if(bits, [&](int bit) { return spread.layout->selector_of(bit) != kNoBit; });
    }
    // Larger packs would make threads hold copies, and so repeat the effects.
    int64_t pack = assembly.attribute(0);
    if (has_effects(assembly)) pack = std::min(pack, share_of(type(tile)));
    bits.resize(std::min<size_t>(bits.size(), log2_of(pack)));

    assembly.attributes.push_back(std::ssize(bits));
    for (const int bit : bits) assembly.attributes.push_back(bit);
    if (!keeps_lanes) return;
    for (const int bit : spread.layout->thread) assembly.attributes.push_back(bit);
  }

  Function& function_;
  const Block block_;
  const analysis::AccessAnalysis facts_;
  std::vector<Spread> spreads_;
};

}  // namespace

void choose_packs(Function& function, const Context& /*context*/) {
  if (contains(function.body, Opcode::InlineAsm)) PackChooser(function).run();
}

Group pack_of(const Op& assembly) {
  Group pack;
  if (assembly.attributes.size() <= kPackBitCount) return pack;
  for (size_t i = 1; i <= assembly.attribute<size_t>(kPackBitCount); ++i) {
    pack.bits.push_back(assembly.attribute<int>(kPackBitCount + i));
  }
  return pack;
}

Layout assembly_layout(const Function& function, const Op& assembly, const Layout& preferred) {
  const Group pack = pack_of(assembly);
  const size_t first_lane = kPackBitCount + 1 + pack.bits.size();
  if (assembly.attributes.size() <= first_lane) return preferred.with_registers(pack.mask());
  Layout layout;
  for (size_t t = 0; t < layout.thread.size(); ++t) {
    layout.thread[t] = assembly.attribute<int8_t>(first_lane + t);
  }
  layout.fill_registers(function.type(assembly.operands[0]).index_bits());
  return layout;
}

}  // namespace despina::gpu
