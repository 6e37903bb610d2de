#include <algorithm>
#include <utility>

#include "despina/ir/builder.h"
#include "gpu/layout/describe.h"
#include "gpu/layout/exchange.h"
#include "gpu/layout/layout.h"
#include "gpu/layout/tile_versions.h"
#include "gpu/mma/mma.h"
#include "gpu/roles.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Writes an Assignment into its function.
class LayoutWriter {
 public:
  LayoutWriter(Function& function, const Context& context)
      : function_(function),
        context_(context),
        definitions_(definitions(function)),
        facts_(function),
        assignment_(choose_layouts(function, definitions_, facts_, context.target)),
        tiles_(function, definitions_, facts_.ranges(), assignment_) {}

  void run() {
    // Even a kernel of scalars is then seen to have its layouts.
    function_.layouts.emplace_back();
    function_.body = write_region(function_.body, false, {});
  }

 private:
  Layout layout_of(Value value) const { return assignment_.of_value[value.id]; }
  Layout layout_of(const Op& op) const {
    const auto found = assignment_.of_op.find(&op);
    if (found != assignment_.of_op.end()) return found->second;
    return op.results.empty() ? Layout{} : layout_of(op.results[0]);
  }

  /// In each list the carried values come last, and have the layouts of the operation's results.
  Layout carried_layout(const Values& list, size_t index, std::span<const Value> results) const {
    const size_t from_end = list.size() - index;
    return from_end <= results.size() ? layout_of(results[results.size() - from_end]) : Layout{};
  }

  Values get_carried(const Values& list, std::span<const Value> results) {
    Values fresh;
    for (size_t i = 0; i < list.size(); ++i) {
      fresh.push_back(tiles_.get(list[i], carried_layout(list, i, results)));
    }
    return fresh;
  }

  Values define_carried(const Values& list, std::span<const Value> results) {
    Values fresh;
    for (size_t i = 0; i < list.size(); ++i) {
      fresh.push_back(tiles_.define(list[i], carried_layout(list, i, results)));
    }
    return fresh;
  }

  Region write_region(const Region& old, bool is_loop, std::span<const Value> results) {
    tiles_.open_region(is_loop);
    Region region{.arguments = define_carried(old.arguments, results)};
    for (const Op& op : old.ops) {
      tiles_.location = op.location;
      if (op.code == Opcode::Yield) {
        tiles_.add({op.code, op.location, get_carried(op.operands, results)});
      } else if (op.results.empty() || !assignment_.on_demand[op.results[0].id]) {
        write(op);
      }
    }
    region.ops = tiles_.close_region();
    return region;
  }

  void write(const Op& op) {
    if (has(op.code, Elementwise) || is_view(op.code)) return tiles_.evaluate(op, layout_of(op));
    if (op.code == Opcode::Pin) {
      const Layout layout = pinned_layout(op, function_.type(op.result()));
      return tiles_.define_as(op.result(), layout, tiles_.get(op.operands[0], layout));
    }
    // No analysis reads a promise about a tile.
    if (op.code == Opcode::Assume && function_.type(op.operands[0]).is_tile()) return;
    Op fresh{
        .code = op.code, .location = op.location, .attributes = op.attributes, .text = op.text};
    if (has(op.code, Control)) {
      write_control(op, fresh);
    } else if (is_mma(op)) {
      write_mma(op, fresh);
    } else if (op.code == Opcode::Multiply) {
      write_multiply(op, fresh);
    } else if (op.code == Opcode::Relabel) {
      fresh.operands = {tiles_.get(op.operands[0], tiles_.home_of(op.operands[0]))};
      fresh.results = {tiles_.define(op.result(), pinned_layout(op, function_.type(op.result())))};
    } else if (const Value rows = rows_of(function_, op)) {
      fresh.operands = op.operands;
      std::ranges::replace(fresh.operands, rows, tiles_.get(rows, tiles_.home_of(rows)));
    } else if (op.code == Opcode::MmaWait) {
      write_wait(op, fresh);
    } else {
      write_plain(op, fresh);
    }
    tiles_.add(std::move(fresh));
  }

  void write_control(const Op& op, Op& fresh) {
    fresh.operands = get_carried(op.operands, op.results);
    for (const Region& region : op.regions) {
      fresh.regions.push_back(write_region(region, !is_branch(op.code), op.results));
    }
    fresh.results = define_carried(op.results, op.results);
  }

  void write_mma(const Op& op, Op& fresh) {
    if (context_.remarks != nullptr) remark(op, describe_mma(function_, op, context_.target));
    const MmaLayouts layouts = mma_layouts(function_, op);
    const Value sums = tiles_.get(op.operands[2], layouts.c);
    const Value a = tiles_.get(op.operands[0], layouts.a);
    fresh.operands = {a, tiles_.get(op.operands[1], layouts.b), sums};
    for (size_t side = 0; side < op.operands.size() - kMmaOperands; ++side) {
      fresh.operands.push_back(
          tiles_.get(op.operands[kMmaOperands + side], layouts.scales.at(side)));
    }
    fresh.results = {tiles_.define(op.result(), layouts.c)};
  }

  /// Each of its tiles comes from a Pin.
  void write_multiply(const Op& op, Op& fresh) {
    for (const Value operand : op.operands) {
      const bool is_tile = function_.type(operand).is_in_registers();
      fresh.operands.push_back(is_tile ? tiles_.get(operand, tiles_.home_of(operand)) : operand);
    }
    fresh.results = {tiles_.define(op.result(), tiles_.home_of(op.operands[2]))};
  }

  void write_wait(const Op& op, Op& fresh) {
    fresh.operands = op.operands;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Layout layout = tiles_.home_of(op.operands[i]);
      fresh.operands[i] = tiles_.get(op.operands[i], layout);
      fresh.results.push_back(tiles_.define(op.results[i], layout));
    }
  }

  void write_plain(const Op& op, Op& fresh) {
    if (op.code == Opcode::TmemMma && context_.remarks != nullptr) {
      remark(op, describe_tmem_mma(function_, op));
    }
    const Layout layout = layout_of(op);
    fresh.operands = op.operands;
    const bool gathers = op.code == Opcode::Gather;
    for (Value& operand : std::span(fresh.operands).subspan(gathers ? 1 : 0)) {
      operand = tiles_.get(operand, layout);
    }
    if (gathers) fresh.operands[0] = tiles_.get(op.operands[0], tiles_.home_of(op.operands[0]));
    for (const Region& combiner : op.regions)
      fresh.regions.push_back(write_region(combiner, false, {}));
    if (is_access(op.code)) note_vectors(op, layout, fresh);
    for (const Value result : op.results) {
      fresh.results.push_back(tiles_.define(result, result_layout(op, layout)));
    }
  }

  Layout result_layout(const Op& op, const Layout& layout) const {
    if (op.code == Opcode::Histogram) return layout_of(op.result());
    if (op.code == Opcode::Extract) return layout.mapped(operand_bits(function_, op).inverse());
    if (op.code != Opcode::Reduce) return layout;
    const uint32_t axis_bits = function_.type(op.operands[0]).axis_mask(op.attribute<int>(0));
    return reduced_layout(function_.block, layout, axis_bits)
        .mapped(operand_bits(function_, op).inverse());
  }

  /// An instruction moves the longest run that both the shape allows and a thread holds.
  void note_vectors(const Op& access, const Layout& layout, Op& fresh) {
    const AccessShape& shape = assignment_.shapes.at(&access);
    const Type tile = function_.type(access.operands[0]);
    const int held = std::countr_one(layout.registers >> tile.axis_shift(shape.axis));
    const int64_t moved = std::min(shape.vector, int64_t{1} << held);
    const bool loses_tail = shape.masking == Masking::Tail && moved == 1;
    if (access.code == Opcode::CopyAsync) fresh.attributes.clear();
    fresh.attributes.insert(
        fresh.attributes.end(),
        {shape.axis, moved, attribute(loses_tail ? Masking::Whole : shape.masking)});
    if (context_.remarks != nullptr && tile.is_tile()) {
      remark(access, describe_access(function_, facts_, access, shape, moved));
    }
  }

  /// A pipeline's prologue repeats its loop's copies.
  void remark(const Op& op, std::string text) const {
    Remark fresh{op.location, std::move(text)};
    if (std::ranges::count(*context_.remarks, fresh) == 0)
      context_.remarks->push_back(std::move(fresh));
  }

  Function& function_;
  const Context& context_;
  const Definitions definitions_;
  const analysis::AccessAnalysis facts_;
  const Assignment assignment_;
  TileVersions tiles_;
};

}  // namespace

void assign_layouts(Function& function, const Context& context) {
  for_each_role(function, [&] { LayoutWriter(function, context).run(); });
}

}  // namespace despina::gpu
