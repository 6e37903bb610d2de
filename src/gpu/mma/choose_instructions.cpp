#include <algorithm>
#include <array>
#include <unordered_set>

#include "analysis/memory_order.h"
#include "gpu/mma/microscaled.h"
#include "gpu/mma/mma.h"
#include "gpu/queries.h"
#include "gpu/tensor_memory.h"
#include "ir/continued.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

// A Dot's attributes.
constexpr size_t kDotPrecision = 0;
constexpr size_t kDotCoarseLimit = 1;

constexpr uint32_t kWarpRows = 16;
constexpr uint32_t kGroupRows = 64;
constexpr uint32_t kFewestColumns = 8;
constexpr uint32_t kFewestTmemColumns = 16;
/// With block scales, tcgen05 takes no fewer rows and columns.
constexpr uint32_t kScaledRows = 128;
constexpr uint32_t kScaledColumns = 32;

/// Where an operand comes from.
struct Supply {
  bool is_loaded = false;     ///< Straight from memory, so it can be copied to shared memory.
  bool runs_along_k = false;  ///< Only known of a loaded one.
  bool is_staged = false;     ///< Best read from shared memory, like one made outside the loop.
  bool is_half = false;
  bool may_run_across_k = false;  ///< wgmma reads 16-bit elements that way, and tcgen05 bytes too.

  bool is_computed() const { return !is_loaded && !is_staged; }
  bool suits_wgmma() const { return is_loaded && (may_run_across_k || runs_along_k); }
};

struct Choice {
  Instruction instruction = Instruction::Fma;
  bool widens = false;      ///< 8-bit floats become f16 first.
  bool transposes = false;  ///< It is computed as (b' a')'.
  bool keeps_a = false;
  std::optional<std::array<MicroscaledOperand, 2>> scaled;  ///< If the instruction applies scales.
};

bool are_packed(const std::array<MicroscaledOperand, 2>& operands) {
  return std::ranges::all_of(operands, [](const MicroscaledOperand& operand) {
    return operand.format == Microformat::E2M1 && operand.bytes;
  });
}

/// Tensor memory must be given back on every way out, and a loop's test carries no count of
/// commits.
bool forbids_tensor_memory(const Op& op) {
  if (op.code == Opcode::While) return contains_products(op.regions[0]);
  return op.code == Opcode::InlineAsm && analysis::names_any(op, {"exit", "ret", "tcgen05"});
}

class InstructionChooser final : public Rewriter {
 public:
  InstructionChooser(Function& function, const Target& target)
      : Rewriter(function),
        target_(target),
        block_(function.block),
        has_tcgen05_(target.tensor_memory && suits_tensor_memory(block_) &&
                     !contains(function.body, forbids_tensor_memory)),
        facts_(function),
        loop_depths_(loop_depths(function)) {
    walk(function.body, [&](const Op& op) {
      if (op.code == Opcode::Dot) find_chains(op);
    });
    chain_pieces(function.body);
  }

 private:
  void find_chains(const Op& dot) {
    derives_from(definitions, dot.operands[0], [&](const Op& source) {
      if (source.code != Opcode::Dot) return false;
      chained_.insert({&dot, &source});
      fed_.insert(&dot);
      return false;
    });
  }

  /// Pieces pass their sums on, so all need one layout.
  void chain_pieces(const Region& region) {
    const auto is_chained = [&](const Op* dot) { return chained_.contains(dot); };
    for (const ProductPieces& pieces : products_of(region, [](const Op&) { return true; })) {
      if (std::ranges::any_of(pieces, is_chained)) chained_.insert(pieces.begin(), pieces.end());
    }
    for (const Op& op : region.ops) {
      for (const Region& inner : op.regions) chain_pieces(inner);
    }
  }

  /// Outside loops no pipe brings an operand, and staging is the cheapest way to lay it out anew.
  bool arrives_in_other_layout(const Op& dot, Value operand) const {
    const auto may_multiply = [](const Op& op) {
      return op.code == Opcode::Dot || op.code == Opcode::For;
    };
    return loop_depths_[dot.result().id] == 0 &&
           function.type(operand).bytes() <= target_.tuning().most_staged_bytes &&
           !derives_from(definitions, operand, may_multiply);
  }

  Supply supply_of(const Op& dot, size_t side) const {
    const Value operand = dot.operands[side];
    const MatrixSource source = matrix_source(function, definitions, operand);
    Supply supply{.is_staged = loop_depths_[source.value.id] < loop_depths_[dot.result().id],
                  .is_half = byte_width(function.scalar(operand)) == 2};
    supply.may_run_across_k =
        supply.is_half || (has_tcgen05_ && byte_width(function.scalar(operand)) == 1);
    supply.is_staged |= supply.is_half && target_.warp_mma && arrives_in_other_layout(dot, operand);
    if (const Op* load = defined_by(source.value, Opcode::Load)) {
      const Type type = function.type(operand);
      const uint32_t k =
          source.bits.apply(type.axis_mask(type.rank() - 1 - static_cast<int>(side)));
      const int inner = access_shape(function, facts_, *load).axis;
      supply.is_loaded = true;
      supply.runs_along_k = function.type(source.value).axis_mask(inner) == k;
    }
    return supply;
  }

  Choice choose(const Op& dot) const {
    const MmaShape shape(function, dot);
    const Scalar element = function.scalar(dot.operands[0]);
    const bool is_fp8 = is_float(element) && bit_width(element) == 8;
    if (target_.amd.has_matrix_core()) return choose_matrix_core(dot, is_fp8);
    if (!target_.warp_mma) return {};
    if (!target_.wide_mma && bit_width(element) > 8 && element != Scalar::F16) return {};
    if (const Choice scaled = choose_scaled(dot); scaled.scaled) return scaled;
    if (element == Scalar::F64 && shape.k >= kDoubleMmaDepth)
      return choose_mma_sync(dot, supply_of(dot, 0));
    const bool has_tensor_core =
        element == Scalar::F32
            ? dot.attribute<DotPrecision>(kDotPrecision) == DotPrecision::Tf32
            : bit_width(element) == 8 || element == Scalar::F16 || element == Scalar::BF16;
    const auto fills = [&](uint32_t bytes) { return shape.k * bytes >= kMmaDepthBytes; };
    if (!has_tensor_core) return {};

    const int64_t limit = dot.attribute(kDotCoarseLimit);
    const bool must_be_exact = is_fp8 && limit != 0 && limit < kMmaDepthBytes;
    Supply a = supply_of(dot, 0);
    Supply b = supply_of(dot, 1);
    if (fills(byte_width(element)) && !must_be_exact) {
      if (const Choice group = choose_wgmma(dot, a, b); group.instruction != Instruction::Fma)
        return group;
      // Hopper converts such operands in registers, which pays only if they are read in words.
      const bool suits_warp = target_.fp8_mma && (!target_.wgmma || b.runs_along_k);
      if (!is_fp8 && !target_.wgmma && suits_turning(dot, a, b, 2)) {
        return {.instruction = Instruction::MmaSync, .transposes = true, .keeps_a = true};
      }
      if (!is_fp8 || suits_warp) return choose_mma_sync(dot, a);
    }
    if (!is_fp8 || !fills(2)) return {.widens = is_fp8};
    a.is_loaded = b.is_loaded = false;
    Choice wide = choose_wgmma(dot, a, b);
    if (wide.instruction == Instruction::Fma) wide = choose_mma_sync(dot, a);
    wide.widens = true;
    return wide;
  }

  /// Unless both operands are pairs of e2m1 along K, any e2m1 becomes e4m3.
  Choice choose_scaled(const Op& dot) const {
    if (!target_.block_scales) return {};
    Choice choice{.scaled = find_microscaled(function, definitions, dot)};
    if (!choice.scaled) return {};
    const MmaShape shape(function, dot);
    const bool is_packed = are_packed(*choice.scaled);
    if (shape.k < kMmaDepthBytes * (is_packed ? 2U : 1U)) return {};
    if (!is_packed && choice.scaled->front().group != kMmaDepthBytes) return {};
    if (!target_.tensor_memory) {
      choice.instruction = Instruction::MmaSync;
      return shape.m >= kWarpRows && shape.n >= kFewestColumns ? choice : Choice{};
    }
    choice.instruction = Instruction::Tcgen05;
    choice.transposes = shape.m < kScaledRows;
    const auto [fewer, more] = std::minmax(shape.m, shape.n);
    return suits_tcgen05(dot) && more >= kScaledRows && fewer >= kScaledColumns ? choice : Choice{};
  }

  bool suits_tcgen05(const Op& dot) const {
    constexpr int64_t kMostSums = 128 * int64_t{kTmemColumns};
    return has_tcgen05_ && function.type(dot.result()).size() <= kMostSums &&
           (target_.tensor_memory_i8 || function.scalar(dot.operands[0]) != Scalar::I8);
  }

  /// Warps that share rows each compute all of a left operand that stays in registers. For more
  /// than two, staging it costs less.
  Choice choose_mma_sync(const Op& dot, const Supply& a) const {
    const MmaShape shape(function, dot);
    const bool few_share = 2 * shape.batches * shape.m >= kWarpRows << block_.warp_bits();
    return {.instruction = Instruction::MmaSync,
            .keeps_a = a.is_computed() && (few_share || chained_.contains(&dot))};
  }

  /// A right operand that is computed, as weights are decoded, stays in registers if the product is
  /// transposed. At most `sharers` warps may then compute each part of it.
  bool suits_turning(const Op& dot, const Supply& a, const Supply& b, uint32_t sharers) const {
    const MmaShape shape(function, dot);
    return b.is_computed() && a.is_loaded && !chained_.contains(&dot) &&
           function.type(dot.result()).rank() == 2 && shape.m >= kFewestColumns &&
           sharers * shape.n >= kWarpRows << block_.warp_bits();
  }

  Choice choose_scaled_matrix_core(const Op& dot) const {
    if (!target_.amd.scales_products || MmaShape(function, dot).k < 2 * kScaledRun) return {};
    const Choice choice{.instruction = Instruction::MatrixCore,
                        .scaled = find_microscaled(function, definitions, dot)};
    const auto has_e8m0 = [](const MicroscaledOperand& operand) {
      return operand.group == kScaledRun && operand.scale_type == Scalar::I8;
    };
    return choice.scaled && std::ranges::all_of(*choice.scaled, has_e8m0) ? choice : Choice{};
  }

  /// 8-bit floats that the matrix core lacks become f16 on their way from shared memory.
  Choice choose_matrix_core(const Op& dot, bool is_fp8) const {
    constexpr int kSmallest = 16;
    if (Choice scaled = choose_scaled_matrix_core(dot); scaled.scaled) return scaled;
    const Scalar element = is_fp8 ? Scalar::F16 : function.scalar(dot.operands[0]);
    const uint32_t own_depth = MmaShape(function, dot).k / target_.wave_groups(kSmallest);
    if (target_.amd.longest_run(element, own_depth) == 0) return {};
    // Registers are plentiful here and shared memory is not, so a loop holds an invariant operand.
    const Supply a = supply_of(dot, 0);
    // With more rows, warps would share the columns.
    const bool turns = MmaShape(function, dot).m <= kSmallest && !target_.amd.repeats_operands &&
                       suits_turning(dot, a, supply_of(dot, 1), 1);
    return {
        .instruction = target_.amd.repeats_operands ? Instruction::Wmma3 : Instruction::MatrixCore,
        .transposes = turns,
        .keeps_a = turns || !a.is_loaded || a.is_staged};
  }

  /// Only the left operand can come from registers, and only the right can be narrow. Transposing
  /// the product gives those freedoms to the operand that needs them. All of this holds for
  /// tcgen05.
  Choice choose_wgmma(const Op& dot, const Supply& a, const Supply& b) const {
    const MmaShape shape(function, dot);
    const auto instruction = suits_tcgen05(dot) ? Instruction::Tcgen05 : Instruction::Wgmma;
    const bool is_wgmma = instruction == Instruction::Wgmma;
    const uint32_t fewest_columns = is_wgmma ? kFewestColumns : kFewestTmemColumns;
    if ((is_wgmma && !target_.wgmma) || block_.warp_bits() < 2 || shape.batches != 1 ||
        function.type(dot.result()).rank() != 2) {
      return {};
    }
    const auto keeps = [](const Supply& left) { return !left.suits_wgmma() && !left.is_staged; };
    const bool fits = shape.m >= kGroupRows && shape.n >= fewest_columns;
    const bool fits_transposed = shape.n >= kGroupRows && shape.m >= fewest_columns;
    const bool has_rows_for_all = shape.n >= kGroupRows << (block_.warp_bits() - 2);
    const bool gains = !fits || (keeps(b) && (b.is_loaded || has_rows_for_all));
    if (fits_transposed && !chained_.contains(&dot) && a.suits_wgmma() && gains) {
      return {.instruction = instruction, .transposes = true, .keeps_a = keeps(b)};
    }
    return fits ? Choice{.instruction = instruction, .keeps_a = keeps(a)} : Choice{};
  }

  Value transposed(Value matrix) {
    const Type type = out.type(matrix);
    return out.make(Opcode::Permute, Type(type.scalar(), {type.dim(1), type.dim(0)}), {matrix},
                    {1, 0});
  }

  Value converted(Value tile, Scalar to) {
    if (out.scalar(tile) == to) return tile;
    return out.make(Opcode::FConvert, out.type(tile).with(to), {tile},
                    {attribute(Rounding::NearestEven)});
  }

  /// Puts bytes in the place of a Dot's operands, appends their scales, and returns the formats.
  Attributes take_microscaled(const std::array<MicroscaledOperand, 2>& found, Values& in) {
    Attributes formats;
    for (int side = 0; side < 2; ++side) {
      const MicroscaledOperand& operand = found.at(side);
      const Type expanded = out.type(in[side]);
      Microformat format = operand.format;
      if (are_packed(found)) {
        in[side] = side == 0 ? renamed(operand.bytes) : transposed(renamed(operand.bytes));
      } else if (format == Microformat::E2M1) {
        in[side] = converted(renamed(operand.numbers), Scalar::F8E4);
        format = Microformat::E4M3;
      } else {
        in[side] = renamed(operand.bytes);
      }
      formats.push_back(attribute(format));
      in.push_back(
          scales_of(operand, {expanded.dim(side), expanded.dim(1 - side) / operand.group}));
    }
    return formats;
  }

  Value scales_of(const MicroscaledOperand& operand, std::initializer_list<int64_t> shape) {
    constexpr int64_t kE8m0One = 127;
    const Type type(operand.scale_type, shape);
    if (!operand.scales) {
      const bool is_e8m0 = operand.scale_type == Scalar::I8;
      return out.constant(type,
                          is_e8m0 ? kE8m0One : static_cast<int64_t>(float_bits(1, type.scalar())));
    }
    const Value bytes = out.cast(Opcode::Bitcast, renamed(operand.scales), type.scalar());
    return out.make(Opcode::Reshape, type, {bytes});
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::Dot) return rewrite_dot(op);
    if (op.code == Opcode::For) return rewrite_loop(op);
    copy(op);
  }

  void rewrite_dot(const Op& op) {
    const Choice chosen = choose(op);
    const Scalar result = function.scalar(op.result());
    Values in = renamed(op.operands);
    Attributes formats;
    if (chosen.scaled) formats = take_microscaled(*chosen.scaled, in);
    if (chosen.widens) in = {converted(in[0], Scalar::F16), converted(in[1], Scalar::F16), in[2]};
    if (is_float(result) && bit_width(result) < 32) in[2] = converted(in[2], Scalar::F32);
    if (chosen.transposes) {
      std::ranges::copy(Values{transposed(in[1]), transposed(in[0]), transposed(in[2])},
                        in.begin());
      std::reverse(in.begin() + kMmaOperands, in.end());
      std::ranges::reverse(formats);
    }

    const int64_t limit = op.attribute(kDotCoarseLimit);
    const bool is_coarse = chosen.instruction == Instruction::Wgmma &&
                           out.scalar(in[0]) != Scalar::I8 && byte_width(out.scalar(in[0])) == 1;
    Attributes attributes(kMmaAttributeCount);
    attributes[kMmaCoarseLimit] = is_coarse && limit <= MmaShape(function, op).k ? limit : 0;
    attributes[kMmaInstruction] = attribute(chosen.instruction);
    attributes[kMmaKeepsA] = chosen.keeps_a ? 1 : 0;
    attributes[kMmaIsChained] = chained_.contains(&op) ? 1 : 0;
    if (chosen.instruction == Instruction::MatrixCore && fed_.contains(&op)) {
      attributes[kMmaIsChained] = kTakesSums;
    }
    attributes.insert(attributes.end(), formats.begin(), formats.end());
    const Value product =
        out.add({.code = Opcode::Mma, .operands = in, .attributes = attributes, .text = op.text},
                std::array{out.type(in[2])})[0];
    bind(op.result(), converted(chosen.transposes ? transposed(product) : product, result));
  }

  /// A loop carries the sum of a transposed product transposed, so nothing touches it in between.
  void rewrite_loop(const Op& op) {
    const Region& body = op.regions[0];
    std::vector<size_t> flipped;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Op* dot = defined_by(body.yielded()[i], Opcode::Dot);
      if (dot != nullptr && choose(*dot).transposes) flipped.push_back(i);
    }
    const auto flip = [&](Values values, size_t first) {
      for (const size_t i : flipped) values[first + i] = transposed(values[first + i]);
      return values;
    };
    const Values results =
        out.loop(flip(renamed(op.operands), kLoopBounds), op.attributes,
                 [&](const Values& taken) { return flip(inline_region(body, flip(taken, 1)), 0); });
    bind(op.results, flip(results, 0));
  }

  const Target& target_;
  const Block block_;
  const bool has_tcgen05_;
  const analysis::AccessAnalysis facts_;
  const std::vector<int> loop_depths_;
  std::unordered_set<const Op*> chained_;
  std::unordered_set<const Op*> fed_;  ///< Those of them whose left operand comes from another.
};

}  // namespace

std::vector<ProductPieces> products_of(const Region& region, bool (*is_wanted)(const Op&)) {
  std::vector<ProductPieces> products(1);
  for (const Op& op : region.ops) {
    if (!is_product(op.code)) continue;
    if (is_wanted(op)) products.back().push_back(&op);
    if (!is_continued(op)) products.emplace_back();
  }
  std::erase(products, ProductPieces{});
  return products;
}

void choose_instructions(Function& function, const Context& context) {
  if (!contains(function.body, Opcode::Dot)) return;
  InstructionChooser(function, context.target).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
