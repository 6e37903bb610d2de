#include "backend/program.h"

#include "despina/ir/text.h"
#include "gpu/lower.h"
#include "opt/optimise.h"
#include "opt/passes.h"
#include "support/cache.h"

namespace despina::backend {
namespace {

void hash_values(support::Hasher& hasher, const ir::Function& function, const ir::Values& values) {
  hasher.add(std::ssize(values));
  for (const ir::Value value : values) {
    const ir::Type& type = function.type(value);
    hasher.add(value.id).add(static_cast<int64_t>(type.scalar())).add(type.rank());
    for (int axis = 0; axis < type.rank(); ++axis) hasher.add(type.dim(axis));
  }
}

void hash_region(support::Hasher& hasher, const ir::Function& function, const ir::Region& region) {
  hash_values(hasher, function, region.arguments);
  hasher.add(std::ssize(region.ops));
  for (const ir::Op& op : region.ops) {
    hasher.add(static_cast<int64_t>(op.code)).add(static_cast<int64_t>(op.location)).add(op.text);
    hasher.add(std::ssize(op.operands)).add(std::ssize(op.attributes));
    for (const ir::Value operand : op.operands) hasher.add(operand.id);
    for (const int64_t attribute : op.attributes) hasher.add(attribute);
    hash_values(hasher, function, op.results);
    for (const ir::Region& inner : op.regions) hash_region(hasher, function, inner);
  }
}

support::Digest digest_of(const ir::Function& function, const Options& options, bool is_checked) {
  support::Hasher hasher = support::cache::key_for_this_build("program");
  // Naming every field makes a new one a compile error here, rather than a stale kernel.
  const auto [warps, stages, registers, fusion, line_info, tensor_maps, persistent, wide,
              adjust_warps, few_programs, split_programs, near_loads, num_ctas, multicast] =
      options;
  hasher.add(near_loads ? 1 : 0).add(split_programs ? 1 : 0).add(is_checked ? 1 : 0);
  hasher.add(num_ctas).add(multicast);
  hasher.add(wide ? 1 : 0).add(adjust_warps ? 1 : 0).add(few_programs ? 1 : 0);
  hasher.add(tensor_maps ? 1 : 0).add(persistent == true ? 1 : 0).add(persistent == false ? 1 : 0);
  hasher.add(warps).add(stages).add(registers).add(fusion ? 1 : 0).add(line_info ? 1 : 0);
  hasher.add(function.name).add(std::ssize(function.parameters));
  for (const auto& [name, divisibility, non_negative, is_apart, is_near] : function.parameters) {
    hasher.add(name).add(divisibility).add(non_negative ? 1 : 0).add(is_apart ? 1 : 0);
    hasher.add(is_near ? 1 : 0);
  }
  hasher.add(std::ssize(function.names)).add(std::ssize(function.positions));
  for (const std::string& name : function.names) hasher.add(name);
  for (const auto& [file, within, line, column, caller] : function.positions) {
    hasher.add(file).add(within).add(line).add(column).add(static_cast<int64_t>(caller));
  }
  // Only the text has all that Scheduled IR adds.
  if (function.level() != ir::Level::Tile) hasher.add(ir::print(function));
  hash_region(hasher, function, function.body);
  return hasher.finish();
}

}  // namespace

Program::Program(ir::Function tiles, const Options& options, bool is_checked)
    : tiles_(std::move(tiles)), options_(options) {
  if (options.wide_offsets) {
    opt::widen_offsets(tiles_);
  } else {
    offset_bounds_ = analysis::OffsetBounds(tiles_, is_checked, options.near_loads);
  }
  digest_ = digest_of(tiles_, options, is_checked);
}

analysis::Effects Program::effects() const {
  analysis::Effects effects = analysis::effects_of(tiles_);
  effects.offsets = offset_bounds_;
  return effects;
}

ir::Function Program::optimised() const {
  ir::Function function = tiles_;
  offset_bounds_.mark(function);
  opt::optimise(function);
  return function;
}

ir::Function Program::threads(const Target& target) const {
  return gpu::lower(optimised(), target, options_);
}

}  // namespace despina::backend
