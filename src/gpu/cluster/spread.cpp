// Every block runs the whole program, with the same scalars and on its own part of each tile.

#include <algorithm>
#include <map>
#include <string>

#include "despina/error.h"
#include "gpu/cluster/cluster.h"
#include "gpu/cluster/order_blocks.h"
#include "gpu/cluster/parts.h"
#include "ir/authored.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Spreader final : public Rewriter {
 public:
  Spreader(Function& function, const Context& context, Shares shares, bool is_authored)
      : Rewriter(function),
        context_(context),
        is_authored_(is_authored),
        order_(function),
        uses_(use_counts(function)),
        chosen_(std::move(shares)),
        actual_(chosen_.of_value),
        meetings_(meetings_of_blocks(function, order_, is_authored)) {}

 private:
  Type type(Value value) const { return function.type(value); }
  bool is_formula(Value value) const { return chosen_.is_formula[value.id]; }
  /// Shared and tensor memory cannot change their share.
  bool is_fixed(Value value) const {
    return type(value).is_tile() && !type(value).is_in_registers();
  }
  Share chosen(Value value) const { return chosen_.of_value[value.id]; }

  void enter(const Region& /*region*/) override { versions_.emplace_back(); }
  void leave(const Region& /*region*/) override { versions_.pop_back(); }

  void rewrite(const Op& op) override {
    if (const auto meeting = meetings_.find(&op); meeting != meetings_.end()) {
      out.effect(Opcode::ClusterBarrier, {}, {static_cast<int64_t>(meeting->second)});
    }
    if (!op.results.empty() && is_formula(op.result())) return;
    if (has(op.code, Control) || op.code == Opcode::Fork) return write_control(op);
    switch (op.code) {
      case Opcode::Reduce: return write_reduction(op);
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic:
      case Opcode::AtomicCas: return write_access(op);
      case Opcode::Print:
      case Opcode::PrintAs: return write_print(op);
      case Opcode::Clock: return define(op, from_first(write(op, {}), type(op.result()), {}), {});
      case Opcode::ClusterPin: {
        const Share share = named_share(function, op);
        return define(op, {get(op.operands[0], share)}, share);
      }
      case Opcode::MmaWait: return write_wait(op);
      case Opcode::Relabel:
        if (actual_[op.operands[0].id] == Share{}) return define(op, write(op, {}), {});
        throw CompileError("gl.inline_asm takes no tile that the blocks of a cluster share out",
                           function.frames(op.location));
      default: {
        const Share share = share_of(op);
        define(op, write(op, share), result_share(op, share));
      }
    }
  }

  // ---- Values ----

  void define(const Op& op, const Values& parts, const Share& share) {
    bind(op.results, parts);
    for (const Value result : op.results) actual_[result.id] = share;
  }

  Value get(Value old, const Share& share) {
    if (!type(old).is_tile() || (!is_formula(old) && actual_[old.id] == share)) return renamed(old);
    if (is_fixed(old)) {
      throw CompileError("the cga_layout of this shared or tensor memory does not suit the others",
                         function.frames(out.location()));
    }
    for (const auto& made : versions_) {
      if (const auto found = made.find({old, share}); found != made.end()) return found->second;
    }
    const Value fresh = is_formula(old) ? evaluate(old, share) : moved(old, share);
    return versions_.back()[{old, share}] = fresh;
  }

  Value evaluate(Value old, const Share& share) {
    const Op& op = *definitions[old.id];
    const Location user = out.location();
    // Each block of a pair takes one half of a Join, so it needs both.
    const bool parts_halves = op.code == Opcode::Join && (share.flat_bits() & 1) != 0;
    Values parts = write(op, parts_halves ? share.without(1) : share);
    out.set_location(user);
    if (parts_halves) parts = redistributed(out, parts, {type(old), share.without(1), share});
    return parts[std::ranges::find(op.results, old) - op.results.begin()];
  }

  Value moved(Value old, const Share& share) {
    const Redistribution move{type(old), actual_[old.id], share};
    if (move.crosses_blocks(function.cluster)) {
      context_.remark(out.location(), "blocks: they exchange a tile of " + type(old).text());
    }
    const Value part = renamed(old);
    return redistributed(out, {&part, 1}, move)[0];
  }

  /// Where blocks would all do the same to memory, only the first does.
  Value is_first_of(const Share& share) {
    return out.compare(Predicate::Eq, rank_bits(out, share.copy_ranks(function.cluster)), 0);
  }

  Values from_first(const Values& parts, const Type& whole, const Share& share) {
    if (share.copy_ranks(function.cluster) == 0) return parts;
    return redistributed(out, parts, {whole, share, share, true});
  }

  // ---- The share in which an operation works. It is its results', unless it drops an axis. ----

  uint32_t axis_of(const Op& op) const {
    return type(op.operands[0]).axis_mask(op.attribute<int>(0));
  }

  Share share_of(const Op& op) const {
    switch (op.code) {
      case Opcode::TmemWindow:
      case Opcode::Window: return named_share(function, op);
      case Opcode::Histogram: return {};
      case Opcode::Join: return chosen(op.result()).without(1);
      case Opcode::Scan: return chosen(op.result()).without(axis_of(op));
      case Opcode::Extract: return chosen(op.result()).mapped(operand_bits(function, op));
      case Opcode::Dot:
      case Opcode::Gather: return chosen(op.result());
      case Opcode::Multiply: return actual_[op.operands[2].id];
      case Opcode::Pin:
      case Opcode::MmaBegin:
      case Opcode::Reduce:
        if (!is_formula(op.operands[0])) return actual_[op.operands[0].id];
        break;
      default: break;
    }
    for (const Value operand : op.operands) {
      if (is_fixed(operand)) return actual_[operand.id];
    }
    if (op.code == Opcode::Reduce) return chosen(op.result()).mapped(operand_bits(function, op));
    return op.results.empty() ? share_of_operands(op) : chosen(op.result());
  }

  Share share_of_operands(const Op& op) const {
    Share share;
    for (const Value operand : op.operands) {
      if (!type(operand).is_tile()) continue;
      if (!is_formula(operand)) return actual_[operand.id];
      for (int r = 0; 1 << r < function.cluster && r < type(operand).index_bits(); ++r) {
        share.bits[r] = static_cast<int8_t>(type(operand).index_bits() - 1 - r);
      }
    }
    return share;
  }

  Share result_share(const Op& op, const Share& share) const {
    return drops_axis(op.code) ? share.mapped(operand_bits(function, op).inverse()) : share;
  }

  Share operand_share(const Op& op, size_t position, const Share& share) const {
    // The front end has seen to it that the operands of hardware suit each other.
    const bool is_as_given = op.code == Opcode::BoxLoad || op.code == Opcode::BoxStore ||
                             (is_fixed(op.operands[position]) && op.code != Opcode::Multiply);
    if (is_as_given) return actual_[op.operands[position].id];
    if (is_view(op.code)) return share.mapped(operand_bits(function, op));
    if (op.code == Opcode::Gather && position == 0) return share.mapped(source_bits(function, op));
    const bool is_factor = (op.code == Opcode::Dot || op.code == Opcode::Multiply) && position < 2;
    return is_factor ? share.mapped(factor_bits(function, op, position)) : share;
  }

  // ---- Operations ----

  Values operands_of(const Op& op, const Share& share) {
    Values operands;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      operands.push_back(get(op.operands[i], operand_share(op, i, share)));
    }
    return operands;
  }

  Values add_like(const Op& op, Values operands, Attributes attributes, const Share& of_results) {
    Op fresh{op.code, op.location, std::move(operands), {}, std::move(attributes), op.text};
    for (const Region& region : op.regions) {
      const Values arguments =
          out.open_region(Folder::RegionKind::Loop, out.types_of(region.arguments));
      fresh.regions.push_back(out.close_region(inline_region(region, arguments)));
    }
    std::vector<Type> types;
    for (const Value result : op.results) types.push_back(of_results.part_of(type(result)));
    out.set_location(op.location);
    return out.add(std::move(fresh), types);
  }

  Values write(const Op& op, const Share& share) {
    if (op.code == Opcode::Iota && share != Share{}) {
      out.set_location(op.location);
      const Value indices = flat_indices(out, type(op.result()), share);
      const Value start = out.constant(out.type(indices), op.attribute(0));
      return {out.make(Opcode::Add, out.type(indices), {indices, start},
                       {attribute(Arithmetic::Bounded)})};
    }
    Values operands = operands_of(op, share);
    return add_like(op, std::move(operands), attributes_of(op, share), result_share(op, share));
  }

  /// Those that name flat bits, or count along axes, must do so within the part.
  Attributes attributes_of(const Op& op, const Share& share) const {
    Attributes attributes = op.attributes;
    const auto renumber = [&](size_t first, size_t end) {
      for (size_t i = first; i < end; ++i) attributes[i] = share.bit_in_part(attributes[i]);
    };
    constexpr size_t kFirstBitOfAssembly = 3;
    switch (op.code) {
      case Opcode::Pin: renumber(kPinThreads, kPinConverts); break;
      case Opcode::InlineAsm: renumber(kFirstBitOfAssembly, attributes.size()); break;
      case Opcode::TmemLoad:
      case Opcode::TmemStore: renumber(kTmemThreads, attributes.size()); break;
      case Opcode::TmemWindow:
      case Opcode::Window: {
        const int first = op.code == Opcode::Window ? kWindowOffsets : 0;
        const std::vector<int> bits = bits_of(share.flat_bits());
        for (size_t i = bits.size(); i-- > 0;)
          attributes.erase(attributes.begin() + first + bits[i]);
        break;
      }
      case Opcode::Hint:
        for (int axis = 0; axis < type(op.result()).rank(); ++axis) {
          const int64_t cuts = extract(share.flat_bits(), type(op.result()).axis_mask(axis));
          if (cuts != 0) attributes[axis + 1] = std::min(attributes[axis + 1], cuts & -cuts);
        }
        break;
      default: break;
    }
    return attributes;
  }

  void write_wait(const Op& op) {
    std::vector<Type> types;
    for (size_t i = 0; i < op.results.size(); ++i) {
      actual_[op.results[i].id] = actual_[op.operands[i].id];
      types.push_back(actual_[op.operands[i].id].part_of(type(op.results[i])));
    }
    bind(op.results,
         out.add({op.code, op.location, renamed(op.operands), {}, op.attributes}, types));
  }

  /// Each block reduces its part. If the axis is shared out, each then reduces the results of all.
  void write_reduction(const Op& op) {
    const Share share = share_of(op);
    const Share of_results = result_share(op, share);
    Values parts = write(op, share);
    const uint32_t across = share.flat_bits() & axis_of(op);
    if (across == 0) return define(op, parts, of_results);

    context_.remark(op.location, "blocks: they exchange the results of a reduction");
    const int added = std::popcount(across);
    std::vector<int64_t> shape = type(op.result()).shape();
    shape.push_back(int64_t{1} << added);
    Redistribution move{Type(Scalar::I32, shape)};
    for (int r = 0; r < kMostRankBits; ++r) {
      if (of_results.bits[r] != kNoBit) {
        move.from.bits[r] = move.to.bits[r] = static_cast<int8_t>(of_results.bits[r] + added);
      } else if ((across & mask_of(share.bits[r])) != 0) {
        move.from.bits[r] = static_cast<int8_t>(log2_of(extract(mask_of(share.bits[r]), across)));
      }
    }
    parts = redistributed(out, parts, move);
    define(op, add_like(op, parts, {std::ssize(shape) - 1}, of_results), of_results);
  }

  void write_access(const Op& op) {
    const Share share = share_of(op);
    Values operands = operands_of(op, share);
    // Blocks that polled for themselves could part ways.
    const bool is_once = op.code != Opcode::Load || (!is_authored_ && order_.of(op).acquires);
    if (is_once) {
      const Value is_first = out.broadcast(is_first_of(share), out.type(operands[1]));
      operands[1] = out.binary(Opcode::And, operands[1], is_first);
    }
    Attributes attributes = op.attributes;
    if (op.code == Opcode::Atomic || op.code == Opcode::AtomicCas) {
      attributes.back() = std::max(attributes.back(), attribute(Scope::Device));
    }
    Values parts = add_like(op, std::move(operands), std::move(attributes), share);
    if (is_once && !parts.empty() && uses_[op.result().id] != 0) {
      parts = from_first(parts, type(op.result()), share);
    }
    define(op, parts, share);
  }

  void write_print(const Op& op) {
    const Values operands = operands_of(op, {});
    out.when(is_first_of({}), [&] { add_like(op, operands, op.attributes, {}); });
  }

  /// In each list the carried values come last, and have the shares of the operation's results.
  Share carried_share(const Op& op, const Values& list, size_t index) const {
    const size_t from_end = list.size() - index;
    return from_end <= op.results.size() ? chosen(op.results.end()[-from_end]) : Share{};
  }

  Values get_carried(const Op& op, const Values& list) {
    Values parts;
    for (size_t i = 0; i < list.size(); ++i)
      parts.push_back(get(list[i], carried_share(op, list, i)));
    return parts;
  }

  std::vector<Type> define_carried(const Op& op, const Values& list) {
    std::vector<Type> types;
    for (size_t i = 0; i < list.size(); ++i) {
      actual_[list[i].id] = carried_share(op, list, i);
      types.push_back(actual_[list[i].id].part_of(type(list[i])));
    }
    return types;
  }

  void write_control(const Op& op) {
    Op fresh{op.code, op.location, get_carried(op, op.operands), {}, op.attributes, op.text};
    const auto kind = is_branch(op.code) ? Folder::RegionKind::Branch : Folder::RegionKind::Loop;
    for (const Region& region : op.regions) {
      bind(region.arguments, out.open_region(kind, define_carried(op, region.arguments)));
      enter(region);
      for (const Op& inner : std::span(region.ops).first(region.ops.size() - 1)) {
        out.set_location(inner.location);
        rewrite(inner);
      }
      Values yielded = get_carried(op, region.yielded());
      leave(region);
      fresh.regions.push_back(out.close_region(std::move(yielded)));
    }
    out.set_location(op.location);
    bind(op.results, out.add(std::move(fresh), define_carried(op, op.results)));
  }

  const Context& context_;
  const bool is_authored_;
  const analysis::MemoryOrder order_;
  const std::vector<int> uses_;
  const Shares chosen_;
  std::vector<Share> actual_;
  std::unordered_map<const Op*, analysis::Places> meetings_;
  /// For each open region, the formulas and the exchanges that it has made.
  std::vector<std::map<std::pair<Value, Share>, Value>> versions_;
};

/// Why a kernel keeps to one block; empty if it need not.
std::string_view refusal_of(const Function& function, const Shares& shares) {
  const auto is_opaque = [](const Op& op) {
    return op.code == Opcode::InlineAsm && has_effects(op);
  };
  if (contains(function.body, is_opaque))
    return "each block would repeat the effects of its assembly";
  const auto is_shared_out = [&](const Op& op) {
    const auto is_cut = [&](Value value) { return shares.of_value[value.id] != Share{}; };
    const bool fills = op.code == Opcode::Store && shares.is_formula[op.operands[2].id];
    return fills || std::ranges::any_of(op.results, is_cut);
  };
  return contains(function.body, is_shared_out) ? "" : "it has no tile to share out";
}

void describe_shares(const Function& function, const Context& context, const Shares& shares) {
  const Op* largest = nullptr;
  const auto weight = [&](const Op& op) {
    return std::pair(op.code == Opcode::Dot, function.type(op.result()).size());
  };
  walk(function.body, [&](const Op& op) {
    if (op.results.empty() || shares.of_value[op.result().id] == Share{}) return;
    if (largest == nullptr || weight(op) > weight(*largest)) largest = &op;
  });
  if (largest == nullptr) return;
  const Type& whole = function.type(largest->result());
  context.remark(largest->location,
                 "blocks: " + std::to_string(function.cluster) + " in each program, with " +
                     shares.of_value[largest->result().id].part_of(whole).text() + " of " +
                     whole.text() + " in each");
}

}  // namespace

void spread_over_cluster(Function& function, const Context& context) {
  const int asked = context.options.num_ctas;
  if (asked == 1) return;
  if (!std::has_single_bit(static_cast<unsigned>(asked)) || asked > kMostCluster) {
    throw CompileError("num_ctas must be 1, 2, 4, 8 or 16, not " + std::to_string(asked));
  }
  // Gluon's front end has already formed the cluster.
  const bool is_authored = function.cluster != 1;
  if (!is_authored) function.cluster = std::min(asked, context.target.most_cluster);
  Shares shares = choose_shares(function, context);
  if (!is_authored) {
    const std::string_view refusal =
        function.cluster == 1 ? "this target has no clusters" : refusal_of(function, shares);
    if (!refusal.empty()) {
      function.cluster = 1;
      return context.remark(Location::Unknown,
                            "blocks: one in each program, as " + std::string(refusal));
    }
  }
  describe_shares(function, context, shares);
  Spreader(function, context, std::move(shares), is_authored).run();
  opt::remove_dead_code(function);
}

bool suits_pairs(const Function& tiles, const Context& context) {
  const Options& options = context.options;
  if (!context.target.block_pairs || !context.target.tma || options.num_ctas != 1 ||
      options.multicast != 0) {
    return false;
  }
  const auto is_tall = [&](const Op& op) {
    if (op.code != Opcode::Dot) return false;
    const Type& sums = tiles.type(op.result());
    return sums.rank() == 2 && sums.dim(0) >= context.tuning().fewest_paired_rows;
  };
  // Programs that wait for each other would need twice the room.
  return contains(tiles.body, is_tall) && !analysis::MemoryOrder(tiles).minds_its_schedule();
}

}  // namespace despina::gpu
