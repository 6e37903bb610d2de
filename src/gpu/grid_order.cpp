#include "gpu/grid_order.h"

#include <algorithm>

#include "gpu/dot_plan.h"
#include "opt/passes.h"
#include "opt/rewriter.h"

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
      axes_[arguments[i].id] = axes_[loop.operands[opt::kLoopBounds + i - 1].id];
    }
  }

  std::vector<unsigned> axes_;
};

/// Whether the loop's large tiles each follow one of the first two axes, and some follow each.
bool crosses_axes(const Function& function, const GridAxes& axes, const Op& loop) {
  constexpr int64_t kFewestElements = 1024;
  constexpr unsigned kBoth = 3;
  unsigned followed = 0;
  for (const Op& op : loop.regions[0].ops) {
    if (op.code == Opcode::Dot && op.attribute<bool>(kDotChained)) return false;
    if (op.code != Opcode::Load || function.type(op.result()).size() < kFewestElements) continue;
    const unsigned own = axes[op.operands[0]] & kBoth;
    if (own == kBoth) return false;
    followed |= own;
  }
  return followed == kBoth;
}

class BandRunner final : public opt::Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void enter(const Region& region) override {
    if (&region != &function.body) return;
    const auto ask = [&](Opcode code, int axis) { return out.make(code, Scalar::I32, {}, {axis}); };
    const Value x = ask(Opcode::ProgramId, 0);
    const Value y = ask(Opcode::ProgramId, 1);
    const Value width = ask(Opcode::NumPrograms, 0);
    const Value height = ask(Opcode::NumPrograms, 1);
    const Value number = out.binary(Opcode::Add, out.binary(Opcode::Mul, y, width), x);
    const auto [banded_x, banded_y] = place_in_bands(out, number, width, height);
    // A larger plane's numbers might not fit.
    constexpr int kLongestSide = 1 << 15;
    const Value fits =
        out.compare(Predicate::Le, out.binary(Opcode::MaxS, width, height), kLongestSide);
    ids_ = {out.select(fits, banded_x, x), out.select(fits, banded_y, y)};
  }

  void rewrite(const Op& op) override {
    if (op.code != Opcode::ProgramId || op.attribute(0) == 2) return copy(op);
    bind(op.result(), ids_.at(op.attribute(0)));
  }

  std::array<Value, 2> ids_;
};

}  // namespace

bool minds_its_schedule(const Function& tiles) {
  const std::vector<int> uses = use_counts(tiles);
  bool found = false;
  walk(tiles.body, [&](const Op& op) {
    switch (op.code) {
      case Opcode::While:
      case Opcode::AtomicCas: found = true; break;
      case Opcode::Atomic: found |= uses[op.result().id] != 0; break;
      case Opcode::Load: found |= has_effects(op); break;
      default: break;
    }
  });
  return found;
}

bool suits_bands(const Function& tiles) {
  const GridAxes axes(tiles);
  bool gains = false;
  bool names_its_program = false;
  walk(tiles.body, [&](const Op& op) {
    gains |= op.code == Opcode::For && crosses_axes(tiles, axes, op) &&
             contains(op.regions[0], Opcode::Dot);
    names_its_program |=
        op.code == Opcode::Assert || op.code == Opcode::Print || op.code == Opcode::InlineAsm;
  });
  return gains && !names_its_program && !minds_its_schedule(tiles);
}

std::array<Value, 2> place_in_bands(opt::Folder& out, Value number, Value width, Value height) {
  constexpr int kBandWidth = 8;
  const Value columns_before = out.binary(Opcode::DivU, number, height);
  const Value first = out.binary(Opcode::And, columns_before, -kBandWidth);
  const Value within = out.binary(Opcode::Sub, number, out.binary(Opcode::Mul, first, height));
  const Value band = out.binary(Opcode::MinS, out.binary(Opcode::Sub, width, first), kBandWidth);
  const Value y = out.binary(Opcode::DivU, within, band);
  const Value x = out.binary(Opcode::Add, first, out.binary(Opcode::RemU, within, band));
  // The analyses could not tell that neither is negative.
  return {out.binary(Opcode::MaxS, x, 0), out.binary(Opcode::MaxS, y, 0)};
}

void run_in_bands(Function& threads) {
  BandRunner(threads).run();
}

}  // namespace despina::gpu
