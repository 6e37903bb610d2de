#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class OperandStager final : public Rewriter {
 public:
  OperandStager(Function& function, const Target& target)
      : Rewriter(function), target_(target), facts_(function) {
    walk(function.body, [&](const Op& op) {
      for (const size_t side : staged_sides(op)) request(op, side);
    });
  }

 private:
  /// A tile, and the axis that is to be contiguous in its buffer.
  using Key = std::pair<Value, int>;

  struct Home {
    Location location = Location::Unknown;
    bool is_fenced = false;
    bool is_transposed = false;
    Value view;  ///< Empty until the tile has been staged.
  };

  static std::vector<size_t> staged_sides(const Op& op) {
    if (op.code != Opcode::Mma) return {};
    return op.attribute<bool>(kMmaKeepsA) ? std::vector<size_t>{1} : std::vector<size_t>{0, 1};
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
    Values sources = has(op->code, Elementwise) ? op->operands : Values{};
    if (op->code == Opcode::If) {
      const auto index = std::ranges::find(op->results, tile) - op->results.begin();
      for (const Region& branch : op->regions) sources.push_back(branch.yielded()[index]);
    }
    for (const Value source : sources) {
      if (const std::optional<int> axis = loaded_axis(source, depth - 1)) return axis;
    }
    return std::nullopt;
  }

  /// The one along which threads hold runs, and so can write wide words.
  int natural_axis(Value tile) const {
    constexpr int kDepth = 8;
    const bool follows_mma =
        defined_by(tile, Opcode::Load) == nullptr && derives_from(definitions, tile, is_mma);
    const int last = last_long_axis(function.type(tile));
    return follows_mma ? last : loaded_axis(tile, kDepth).value_or(last);
  }

  Key key_of(const Op& mma, size_t side, const MatrixSource& source) const {
    const Type tile = function.type(source.value);
    const int natural = natural_axis(source.value);
    if (!needs_rows_along_k(mma, tile, natural)) return {source.value, natural};
    return {source.value, axis_with(tile, bits_of_k(mma, side, source))};
  }

  uint32_t bits_of_k(const Op& mma, size_t side, const MatrixSource& source) const {
    const Type operand = function.type(mma.operands[side]);
    return source.bits.apply(operand.axis_mask(operand.rank() - 1 - static_cast<int>(side)));
  }

  bool stages_b_along_k(const Op& mma) const {
    const MatrixSource source = matrix_source(function, definitions, mma.operands[1]);
    const auto [tile, inner_axis] = key_of(mma, 1, source);
    return function.type(tile).axis_mask(inner_axis) == bits_of_k(mma, 1, source);
  }

  bool needs_rows_along_k(const Op& mma, Type tile, int natural) const {
    const int bytes = byte_width(tile.scalar());
    switch (instruction_of(mma)) {
      case Instruction::Wgmma:
        return bytes != 2 || swizzled_row_bytes(tile, natural) < kMmaDepthBytes;
      case Instruction::Tcgen05: {
        const bool holds_pairs =
            has_scales(mma) && mma.attribute<Microformat>(kMmaFormatA) == Microformat::E2M1;
        return bytes == 4 || holds_pairs || swizzled_row_bytes(tile, natural) < kMmaDepthBytes;
      }
      // A narrow element is too little to read alone.
      case Instruction::MatrixCore:
      case Instruction::Wmma3: return bytes < 4 && !target_.amd.transposes_reads;
      default: return false;
    }
  }

  void request(const Op& mma, size_t side) {
    const Key key = key_of(mma, side, matrix_source(function, definitions, mma.operands[side]));
    const auto [entry, is_new] = homes_.try_emplace(key);
    Home& home = entry->second;
    if (is_new) {
      const Op* load = defined_by(key.first, Opcode::Load);
      home.location = load != nullptr ? load->location : mma.location;
    }
    home.is_fenced |= is_async_mma(mma);
    home.is_transposed = uses_matrix_core(mma) && key.second != natural_axis(key.first);
  }

  void stage(std::span<const Value> tiles) {
    for (const Value tile : tiles) {
      auto entry = homes_.lower_bound({tile, 0});
      for (; entry != homes_.end() && entry->first.first == tile; ++entry) {
        Home& home = entry->second;
        const Type type = function.type(tile);
        const Value buffer =
            allocate(out, type.shared(1, entry->first.second, home.is_transposed), home.location);
        home.view = out.make(Opcode::SharedStore, type.as(Kind::View),
                             {renamed(tile), buffer, out.i32(0)}, {0, home.is_fenced ? 1 : 0});
      }
    }
  }

  /// What the Mma takes instead of that operand.
  Value staged(const Op& mma, size_t side) {
    const MatrixSource source = matrix_source(function, definitions, mma.operands[side]);
    const bool reads_shared = is_async_mma(mma) || instruction_of(mma) == Instruction::Fma;
    Value value = homes_.at(key_of(mma, side, source)).view;
    if (!reads_shared) value = out.make(Opcode::SharedLoad, function.type(source.value), {value});
    for (const Op* step : std::views::reverse(source.path)) {
      const Type type = function.type(step->result()).as(out.type(value).kind());
      value = out.make(step->code, type, {value}, step->attributes);
    }
    return value;
  }

  void enter(const Region& region) override { stage(region.arguments); }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::Mma) {
      Values operands = renamed(op.operands);
      for (const size_t side : staged_sides(op)) operands[side] = staged(op, side);
      Op mma = op;
      mma.attributes[kMmaBAlongK] = stages_b_along_k(op) ? 1 : 0;
      copy_with(mma, std::move(operands));
    } else {
      copy(op);
    }
    stage(op.results);
  }

  const Target& target_;
  const analysis::AccessAnalysis facts_;
  std::map<Key, Home> homes_;
};

}  // namespace

void stage_operands(Function& function, const Context& context) {
  if (!contains(function.body, Opcode::Mma)) return;
  OperandStager(function, context.target).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
