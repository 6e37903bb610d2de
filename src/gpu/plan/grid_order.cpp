#include "gpu/plan/grid_order.h"

#include <algorithm>

#include "analysis/memory_order.h"
#include "gpu/mma/mma.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// For each value, a bit for each axis whose program id it follows. What a loop adds to the values
/// that it carries is not counted, so this is only good for choosing among correct orders.
class GridAxes {
 public:
  explicit GridAxes(const Function& function) : axes_(function.types.size()) {
    visit(function.body);
  }

  unsigned operator[](Value value) const { return axes_[value.id]; }

 private:
  unsigned of(std::span<const Value> values) const {
    unsigned axes = 0;
    for (const Value value : values) axes |= axes_[value.id];
    return axes;
  }

  void visit(const Region& region) {
    for (const Op& op : region.ops) {
      unsigned axes = op.code == Opcode::ProgramId ? 1U << op.attribute(0) : of(op.operands);
      if (op.code == Opcode::For) enter_loop(op);
      for (const Region& inner : op.regions) {
        visit(inner);
        axes |= of(inner.yielded());
      }
      for (const Value result : op.results) axes_[result.id] = axes;
    }
  }

  void enter_loop(const Op& loop) {
    const Values& arguments = loop.regions[0].arguments;
    axes_[arguments[0].id] = axes_[loop.operands[0].id];
    for (size_t i = 1; i < arguments.size(); ++i) {
      axes_[arguments[i].id] = axes_[loop.operands[ir::kLoopBounds + i - 1].id];
    }
  }

  std::vector<unsigned> axes_;
};

/// If the loop's large tiles each follow one of the first two axes, and some follow each: how many
/// rows or columns of the product a program takes along axis 0. Otherwise zero.
int64_t side_along_axis_0(const Function& function, const GridAxes& axes, const Op& loop) {
  constexpr int64_t kFewestElements = 1024;
  constexpr unsigned kBoth = 3;
  std::array<int64_t, kBoth + 1> largest{};
  int64_t depth = 0;
  for (const Op& op : loop.regions[0].ops) {
    if (op.code == Opcode::Dot) {
      if (op.attribute<bool>(kDotChained)) return 0;
      depth = DotShape(function, op).k;
    }
    if (op.code != Opcode::Load || function.type(op.result()).size() < kFewestElements) continue;
    int64_t& elements = largest.at(axes[op.operands[0]] & kBoth);
    elements = std::max(elements, function.type(op.result()).size());
  }
  return depth != 0 && largest[2] != 0 && largest[kBoth] == 0 ? largest[1] / depth : 0;
}

Values banded_ids(ir::Folder& out, Value number, Value width, Value height) {
  constexpr int kBandWidth = 8;
  const Value first =
      out.binary(Opcode::And, out.binary(Opcode::DivU, number, height), -kBandWidth);
  const Value within = out.binary(Opcode::Sub, number, out.binary(Opcode::Mul, first, height));
  const Value band = out.binary(Opcode::MinS, out.binary(Opcode::Sub, width, first), kBandWidth);
  const Value x = out.binary(Opcode::Add, first, out.binary(Opcode::RemU, within, band));
  return {x, out.binary(Opcode::DivU, within, band)};
}

class BandRunner final : public ir::Rewriter {
 public:
  BandRunner(Function& function, int least_width) : Rewriter(function), least_width_(least_width) {}

 private:
  void enter(const Region& region) override {
    if (&region != &function.body) return;
    const auto ask = [&](Opcode code) {
      return std::array{out.make(code, Scalar::I32, {}, {0}), out.make(code, Scalar::I32, {}, {1})};
    };
    const auto ids = ask(Opcode::ProgramId);
    ids_ = place_in_bands(out, ids, ask(Opcode::NumPrograms), least_width_);
  }

  void rewrite(const Op& op) override {
    if (op.code != Opcode::ProgramId || op.attribute(0) == 2) return copy(op);
    bind(op.result(), ids_.at(op.attribute(0)));
  }

  const int least_width_;
  std::array<Value, 2> ids_;
};

}  // namespace

bool minds_its_place(const Function& tiles) {
  const auto may_name_program = [&](Opcode code) { return contains(tiles.body, code); };
  return std::ranges::any_of(std::array{Opcode::Assert, Opcode::Print, Opcode::InlineAsm},
                             may_name_program) ||
         analysis::MemoryOrder(tiles).minds_its_schedule();
}

std::optional<int> width_for_bands(const Function& tiles) {
  // Below this, a wave of programs covers enough columns too, and the hardware's order was faster.
  constexpr int64_t kFewestRows = 8192;
  const GridAxes axes(tiles);
  int64_t side = 0;
  walk(tiles.body, [&](const Op& op) {
    if (op.code == Opcode::For) side = std::max(side, side_along_axis_0(tiles, axes, op));
  });
  if (side == 0 || minds_its_place(tiles)) return std::nullopt;
  return static_cast<int>(kFewestRows / side);
}

std::array<Value, 2> place_in_bands(ir::Folder& out, std::array<Value, 2> ids,
                                    std::array<Value, 2> sizes, int least_width) {
  // A larger plane's numbers might not fit.
  constexpr int kLongestSide = 1 << 15;
  const auto [width, height] = sizes;
  const Value fits =
      out.compare(Predicate::Le, out.binary(Opcode::MaxS, width, height), kLongestSide);
  const Value gains = out.compare(Predicate::Ge, width, least_width);
  Op choice{.code = Opcode::If, .operands = {out.binary(Opcode::And, fits, gains)}};
  out.open_region(ir::Folder::RegionKind::Branch);
  const Value number = out.binary(Opcode::Add, out.binary(Opcode::Mul, ids[1], width), ids[0]);
  choice.regions.push_back(out.close_region(banded_ids(out, number, width, height)));
  out.open_region(ir::Folder::RegionKind::Branch);
  choice.regions.push_back(out.close_region({ids[0], ids[1]}));
  const Values placed = out.add(std::move(choice), out.types_of(ids));
  // The analyses could not tell that neither is negative.
  return {out.binary(Opcode::MaxS, placed[0], 0), out.binary(Opcode::MaxS, placed[1], 0)};
}

void run_in_bands(Function& threads, int least_width) {
  BandRunner(threads, least_width).run();
}

}  // namespace despina::gpu
