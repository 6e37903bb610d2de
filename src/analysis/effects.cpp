#include "analysis/effects.h"

#include <algorithm>

#include "analysis/address_flow.h"

namespace despina::analysis {
namespace {

using ir::Opcode;

/// What the kernel does with one value.
struct AddressUse {
  bool is_read = false;
  bool is_written = false;
  int64_t step = INT32_MAX;
};

AddressUse combined(const std::vector<AddressUse>& uses, const ir::Values& values) {
  AddressUse all;
  for (const ir::Value value : values) {
    const AddressUse& use = uses[value.id];
    all = {all.is_read || use.is_read, all.is_written || use.is_written,
           std::min(all.step, use.step)};
  }
  return all;
}

bool waits_for_loads(const ir::Region& body) {
  bool loads = false;
  bool needs_result = false;
  ir::walk(body, [&](const ir::Op& op) {
    loads |= op.code == Opcode::Load;
    needs_result |= op.code == Opcode::Dot || op.code == Opcode::Reduce ||
                    op.code == Opcode::Scan || op.code == Opcode::Store;
  });
  return loads && needs_result;
}

bool maps_wide_tiles(const ir::Function& function) {
  int64_t bytes = 0;
  bool only_maps = function.level() == ir::Level::Tile;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == Opcode::Load) bytes += function.type(op.result()).bytes();
    only_maps &= op.code != Opcode::Dot && (op.regions.empty() || op.code == Opcode::If);
  });
  return only_maps && bytes >= kWideProgramBytes;
}

/// A reduction's order follows its layout, and so the size of its tile. The rest would happen
/// twice.
bool needs_whole_program(const ir::Op& op) {
  switch (op.code) {
    case Opcode::Reduce:
    case Opcode::Scan:
    case Opcode::While:
    case Opcode::InlineAsm: return true;
    case Opcode::Store:
    case Opcode::Assume:
    case Opcode::Exit: return false;
    default: return !has(op.code, ir::Control) && ir::has_effects(op);
  }
}

}  // namespace

bool may_be_split(const ir::Function& function) {
  bool multiplies = false;
  bool is_hindered = function.level() != ir::Level::Tile;
  ir::walk(function.body, [&](const ir::Op& op) {
    is_hindered |= needs_whole_program(op);
    if (op.code != Opcode::For) return;
    ir::walk(op.regions[0], [&](const ir::Op& inner) {
      multiplies |= inner.code == Opcode::Dot;
      // One half's store might land after the other's next.
      is_hindered |= inner.code == Opcode::Store;
    });
  });
  return multiplies && !is_hindered;
}

Effects effects_of(const ir::Function& function) {
  Effects effects;
  effects.minds_grid = maps_wide_tiles(function);
  effects.may_be_split = may_be_split(function);
  std::vector<AddressUse> uses(function.types.size());
  ir::walk(function.body, [&](const ir::Op& op) {
    const bool is_atomic = op.code == Opcode::Atomic || op.code == Opcode::AtomicCas;
    const bool reduces =
        op.code == Opcode::BoxStore && op.attribute<ir::AtomicKind>(1) != ir::AtomicKind::Store;
    const bool copies = op.code == Opcode::CopyAsync || op.code == Opcode::BoxLoad;
    if (is_atomic || reduces || copies || op.code == Opcode::Load)
      uses[op.operands[0].id].is_read = true;
    if (is_atomic || op.code == Opcode::Store || op.code == Opcode::BoxStore) {
      uses[op.operands[0].id].is_written = true;
      ++effects.write_count;
    }
    if (op.code == Opcode::For && !effects.minds_grid && function.level() == ir::Level::Tile) {
      effects.minds_grid = waits_for_loads(op.regions[0]);
    }
    if (op.code == Opcode::AddPtr) uses[op.result().id].step = op.attribute(0);
    if (op.code != Opcode::InlineAsm) return;
    // Assembly may use any operand as an address, even if it claims to be pure.
    for (const ir::Value operand : op.operands) {
      uses[operand.id].is_read = uses[operand.id].is_written = true;
      effects.writes_elsewhere |= function.scalar(operand) == ir::Scalar::I64;
    }
  });
  const AddressFlow flow(function);
  for (size_t index = 0; index < function.parameters.size(); ++index) {
    const AddressUse use = combined(uses, flow.from_parameter(index));
    effects.reads.push_back(use.is_read);
    effects.writes.push_back(use.is_written);
    effects.steps.push_back(std::max<int64_t>(use.step, 1));
  }
  const AddressUse elsewhere = combined(uses, flow.from_elsewhere());
  effects.writes_elsewhere |= elsewhere.is_written;
  effects.reaches_elsewhere = elsewhere.is_read || elsewhere.is_written;
  return effects;
}

}  // namespace despina::analysis
