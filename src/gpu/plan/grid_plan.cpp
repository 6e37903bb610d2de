#include "gpu/plan/grid_plan.h"

#include <algorithm>
#include <array>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/loop_plan.h"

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
      axes_[arguments[i].id] = axes_[loop.operands[kLoopBounds + i - 1].id];
    }
  }

  std::vector<unsigned> axes_;
};

/// If the loop's large tiles each follow one of the first two axes, and some follow each: how many
/// rows or columns of the product a program takes along axis 0. Otherwise zero.
int64_t side_along_axis_0(const Function& function, const Tuning& tuning, const GridAxes& axes,
                          const Op& loop) {
  constexpr unsigned kBoth = 3;
  std::array<int64_t, kBoth + 1> largest{};
  int64_t depth = 0;
  for (const Op& op : loop.regions[0].ops) {
    if (is_mma(op)) {
      if (op.attribute<bool>(kMmaIsChained)) return 0;
      depth = MmaShape(function, op).k;
    }
    if (op.code != Opcode::Load ||
        function.type(op.result()).size() < tuning.fewest_raster_elements)
      continue;
    int64_t& elements = largest.at(axes[op.operands[0]] & kBoth);
    elements = std::max(elements, function.type(op.result()).size());
  }
  return depth != 0 && largest[2] != 0 && largest[kBoth] == 0 ? largest[1] / depth : 0;
}

}  // namespace

void reserve_occupancy(Function& function, const Context& context) {
  const bool may_loop = contains(function.body, [](const Op& op) {
    return op.code == Opcode::For || op.code == Opcode::While || op.code == Opcode::InlineAsm;
  });
  if (context.target.capability == 0 || !may_loop || !analysis::MemoryOrder(function).may_wait()) {
    return;
  }
  const Survey survey(function, context);
  int64_t largest = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::Alloc) largest = std::max(largest, bytes_of(function.type(op.result())));
  });
  int programs = context.target.occupancy(function.block.threads(), 1, largest);
  walk(function.body, [&](const Op& op) {
    if (!wants_pipeline(op) || !loops_of_products(op.regions[0]).empty()) return;
    programs = std::min(programs, implied_occupancy(survey, op));
  });
  function.least_occupancy = std::max(programs, 1);
}

void choose_raster(Function& function, const Context& context) {
  const Tuning& tuning = context.tuning();
  if (!tuning.rasterises || !contains_products(function.body)) return;
  const GridAxes axes(function);
  int64_t side = 0;
  Location last_mma = Location::Unknown;
  walk(function.body, [&](const Op& op) {
    if (is_mma(op)) last_mma = op.location;
    if (op.code == Opcode::For)
      side = std::max(side, side_along_axis_0(function, tuning, axes, op));
  });
  if (side == 0 || minds_its_place(function, analysis::MemoryOrder(function))) return;
  function.raster_width = static_cast<int>(std::max<int64_t>(tuning.fewest_raster_rows / side, 1));
  context.remark(last_mma, "grid: rasterised in groups, to share operands in L2, from " +
                               std::to_string(function.raster_width) + " programs along axis 0");
}

bool minds_its_place(const Function& function, const analysis::MemoryOrder& order) {
  const auto may_name_program = [](const Op& op) {
    return op.code == Opcode::Assert || is_print(op.code) || op.code == Opcode::InlineAsm;
  };
  return contains(function.body, may_name_program) || order.minds_its_schedule();
}

}  // namespace despina::gpu
