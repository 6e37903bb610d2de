#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "analysis/access_rules.h"
#include "analysis/memory_order.h"
#include "gpu/mma/mma.h"
#include "gpu/passes.h"
#include "gpu/plan/masked_tails.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

int axis_with_bits(Type type, uint32_t bits) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.axis_mask(axis) == bits) return axis;
  }
  internal_error("a matrix's axis is not one of its source's");
}

class OperandStager final : public ir::Rewriter {
 public:
  OperandStager(Function& function, Staging& staging)
      : Rewriter(function), staging_(staging), facts_(function) {
    walk(function.body, [&](const Op& op) {
      for (const size_t side : staged_sides(op)) request(op, side);
    });
  }

 private:
  /// A tile, and the axis that is to be contiguous in its buffer.
  using Key = std::pair<Value, int>;

  struct Home {
    int buffer;
    Value staged;  ///< Empty until the tile has been staged.
  };

  static std::vector<size_t> staged_sides(const Op& op) {
    if (op.code != Opcode::Dot) return {};
    return op.attribute<bool>(kDotKeepsA) ? std::vector<size_t>{1} : std::vector<size_t>{0, 1};
  }

  /// The axis along which the elements lie in memory, if they come from there one for one.
  std::optional<int> loaded_axis(Value tile, int depth) const {
    const Op* op = definitions[tile.id];
    if (op == nullptr || depth == 0) return std::nullopt;
    if (op->code == Opcode::Load) return access_shape(function, facts_, *op).axis;
    if (op->code == Opcode::Permute) {
      const std::optional<int> inner = loaded_axis(op->operands[0], depth - 1);
      if (!inner) return std::nullopt;
      return static_cast<int>(std::ranges::find(op->attributes, *inner) - op->attributes.begin());
    }
    if (!has(op->code, Elementwise)) return std::nullopt;
    for (const Value operand : op->operands) {
      if (const std::optional<int> axis = loaded_axis(operand, depth - 1)) return axis;
    }
    return std::nullopt;
  }

  /// The one along which threads hold runs, and so can write wide words.
  int natural_axis(Value tile) const {
    constexpr int kDepth = 8;
    const auto is_dot = [](const Op& op) { return op.code == Opcode::Dot; };
    const bool follows_dot =
        defined_by(tile, Opcode::Load) == nullptr && derives_from(definitions, tile, is_dot);
    const int last = last_long_axis(function.type(tile));
    return follows_dot ? last : loaded_axis(tile, kDepth).value_or(last);
  }

  Key key_of(const Op& dot, size_t side, const MatrixSource& source) const {
    const Type tile = function.type(source.value);
    const int natural = natural_axis(source.value);
    if (!needs_rows_along_k(dot, tile, natural)) return {source.value, natural};
    return {source.value, axis_with_bits(tile, bits_of_k(dot, side, source))};
  }

  uint32_t bits_of_k(const Op& dot, size_t side, const MatrixSource& source) const {
    const Type operand = function.type(dot.operands[side]);
    return source.bits.apply(operand.axis_mask(operand.rank() - 1 - static_cast<int>(side)));
  }

  bool stages_b_along_k(const Op& dot) const {
    const MatrixSource source = matrix_source(function, definitions, dot.operands[1]);
    const auto [tile, inner_axis] = key_of(dot, 1, source);
    return function.type(tile).axis_mask(inner_axis) == bits_of_k(dot, 1, source);
  }

  static bool needs_rows_along_k(const Op& dot, Type tile, int natural) {
    const int bytes = byte_width(tile.scalar());
    switch (dot.attribute<Instruction>(kDotEngine)) {
      case Instruction::Wgmma:
        return bytes != 2 || swizzled_row_bytes(tile, natural) < kMmaDepthBytes;
      // No instruction transposes while it reads, and a narrow element is too little to read alone.
      case Instruction::MatrixCore: return bytes < 4;
      default: return false;
    }
  }

  void request(const Op& dot, size_t side) {
    const Key key = key_of(dot, side, matrix_source(function, definitions, dot.operands[side]));
    const auto [home, is_new] = homes_.try_emplace(key, Home{static_cast<int>(staging_.size())});
    if (is_new) {
      const Op* source = definitions[key.first.id];
      const bool is_load = source != nullptr && source->code == Opcode::Load;
      staging_.push_back(
          {function.type(key.first), key.second, (is_load ? *source : dot).location});
    }
    StagedBuffer& buffer = staging_[home->second.buffer];
    buffer.needs_fence |= is_wgmma(dot);
    buffer.is_transposed = dot.attribute<Instruction>(kDotEngine) == Instruction::MatrixCore &&
                           key.second != natural_axis(key.first);
  }

  void stage(std::span<const Value> tiles) {
    for (const Value tile : tiles) {
      for (auto home = homes_.lower_bound({tile, 0}); home != homes_.end(); ++home) {
        if (home->first.first != tile) break;
        const int buffer = home->second.buffer;
        out.effect(Opcode::Stage, {renamed(tile), out.i32(0)}, {buffer});
        home->second.staged = out.make(Opcode::Staged, function.type(tile), {out.i32(0)}, {buffer});
      }
    }
  }

  void enter(const Region& region) override { stage(region.arguments); }

  void rewrite(const Op& op) override {
    Values operands = renamed(op.operands);
    for (const size_t side : staged_sides(op)) {
      const MatrixSource source = matrix_source(function, definitions, op.operands[side]);
      Value view = homes_.at(key_of(op, side, source)).staged;
      for (const Op* step : std::views::reverse(source.path)) {
        view = out.make(step->code, function.type(step->result()), {view}, step->attributes);
      }
      operands[side] = view;
    }
    if (op.code == Opcode::Dot) {
      Op dot = op;
      dot.attributes[kDotBAlongK] = stages_b_along_k(op) ? 1 : 0;
      copy_with(dot, std::move(operands));
    } else {
      copy_with(op, std::move(operands));
    }
    stage(op.results);
  }

  Staging& staging_;
  const analysis::AccessAnalysis facts_;
  std::map<Key, Home> homes_;
};

/// Turns Load and Stage into StageAsync, and waits for the copy before anything could notice.
class DirectStager {
 public:
  DirectStager(Function& function, const Staging& staging) : staging_(staging), order_(function) {
    const analysis::AccessAnalysis facts(function);
    const std::vector<int> uses = use_counts(function);
    const std::vector<const Op*> defined = definitions(function);
    is_direct_.resize(uses.size());
    is_ragged_.resize(uses.size());
    walk(function.body, [&](const Op& stage) {
      const Op* load = stage.code == Opcode::Stage ? defined[stage.operands[0].id] : nullptr;
      if (load == nullptr || load->code != Opcode::Load || !may_sink(*load, stage)) return;
      const AccessShape shape = access_shape(function, facts, *load);
      const uint32_t tile = load->result().id;
      is_ragged_[tile] = shape_with_tail(function, defined, facts, *load).has_value();
      is_direct_[tile] = uses[tile] == 1 && (is_ragged_[tile] || shape.vector_bytes() >= 4) &&
                         shape.axis == staging[stage.attribute(0)].inner_axis &&
                         analysis::constant_of(function, defined, load->operands[2]) == 0;
    });
  }

  void rewrite(Region& region) {
    std::vector<Op> ops;
    std::map<Value, Values> addresses;
    std::optional<analysis::Accesses> copying;
    bool needs_fence = false;
    for (Op& op : region.ops) {
      if (op.code == Opcode::Load && is_direct_[op.result().id]) {
        addresses[op.result()] = op.operands;
        continue;
      }
      if (op.code == Opcode::Stage && is_direct_[op.operands[0].id]) {
        const Values& load = addresses.at(op.operands[0]);
        ops.push_back({Opcode::StageAsync,
                       op.location,
                       {load[0], load[1], op.operands[1]},
                       {},
                       {op.attribute(0), is_ragged_[op.operands[0].id] ? 1 : 0, 1}});
        ops.push_back({Opcode::CpCommit, op.location});
        needs_fence |= staging_[op.attribute(0)].needs_fence;
        copying =
            copying.value_or(analysis::Accesses{}) | analysis::Accesses{order_.places(load[0])};
        continue;
      }
      if (copying && !may_overlap(*copying, op)) {
        ops.push_back({Opcode::CpWait, op.location, {}, {}, {0}});
        if (std::exchange(needs_fence, false)) ops.push_back({Opcode::FenceShared, op.location});
        copying.reset();
      }
      for (Region& inner : op.regions) rewrite(inner);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  /// The copy starts where the Stage is, which is later in the same region.
  bool may_sink(const Op& load, const Op& stage) const {
    const analysis::Accesses read = order_.of(load);
    return !read.acquires && std::all_of(&load + 1, &stage, [&](const Op& op) {
      return analysis::may_outlast(read, order_.of(op));
    });
  }

  /// Only dots read what is staged.
  bool may_overlap(const analysis::Accesses& copies, const Op& op) const {
    if (op.code == Opcode::Yield || !analysis::may_outlast(copies, order_.of(op))) return false;
    const auto needs_them = [](const Op& any) {
      return any.code == Opcode::Dot || any.code == Opcode::Exit;
    };
    bool found = needs_them(op);
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) { found |= needs_them(inner); });
    }
    return !found;
  }

  const Staging& staging_;
  const analysis::MemoryOrder order_;
  std::vector<bool> is_direct_;
  std::vector<bool> is_ragged_;
};

}  // namespace

void stage_operands(Function& function, Staging& staging) {
  OperandStager(function, staging).run();
  opt::remove_dead_code(function);
}

void stage_directly(Function& function, const Staging& staging) {
  DirectStager(function, staging).rewrite(function.body);
}

}  // namespace despina::gpu
