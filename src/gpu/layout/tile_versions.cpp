#include "gpu/layout/tile_versions.h"

#include <algorithm>
#include <utility>

#include "despina/ir/builder.h"

namespace despina::gpu {

using namespace ir;

TileVersions::TileVersions(Function& function, const Definitions& definitions,
                           const analysis::RangeAnalysis& ranges, const Assignment& assignment)
    : function_(function),
      definitions_(definitions),
      ranges_(ranges),
      assignment_(assignment),
      versions_(function.types.size()) {}

void TileVersions::open_region(bool is_loop) {
  scopes_.push_back({is_loop});
}

std::vector<Op> TileVersions::close_region() {
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Value old : scope.versioned) {
    std::erase_if(versions_[old.id],
                  [&](const Version& each) { return each.depth >= scopes_.size(); });
  }
  return std::move(scope.ops);
}

/// All loads of one view share their versions.
Value TileVersions::owner_of(Value old) const {
  const Op* op = definitions_[old.id];
  const bool is_repeated = op != nullptr && assignment_.on_demand[old.id];
  return is_repeated && op->code == Opcode::SharedLoad ? op->operands[0] : old;
}

Value TileVersions::new_tile(Value old, const Layout& layout) {
  std::vector<Layout>& layouts = function_.layouts;
  const auto found = std::ranges::find_if(layouts, [&](const Layout& other) {
    return other == layout && other.fragment == layout.fragment;
  });
  const auto number = static_cast<uint32_t>(found - layouts.begin()) + 1;
  if (found == layouts.end()) layouts.push_back(layout);
  return function_.new_value(function_.type(old).with_layout(number));
}

Value TileVersions::remember(Value old, const Layout& layout, size_t depth) {
  const Value owner = owner_of(old);
  scopes_[depth].versioned.push_back(owner);
  return versions_[owner.id].emplace_back(Version{layout, depth, new_tile(old, layout)}).value;
}

Value TileVersions::define(Value old, const Layout& layout) {
  return function_.type(old).is_in_registers() ? remember(old, layout, scopes_.size() - 1) : old;
}

void TileVersions::define_as(Value old, const Layout& layout, Value fresh) {
  scopes_.back().versioned.push_back(old);
  versions_[old.id].push_back({layout, scopes_.size() - 1, fresh});
}

Value TileVersions::get(Value old, const Layout& layout) {
  if (!function_.type(old).is_in_registers()) return old;
  const std::vector<Version>& versions = versions_[owner_of(old).id];
  const auto found = std::ranges::find(versions, layout, &Version::layout);
  if (found != versions.end()) return found->value;
  if (assignment_.on_demand[old.id]) {
    const Op& op = *definitions_[old.id];
    const Location user = std::exchange(location, op.location);
    evaluate(op, layout);
    location = user;
    return get(old, layout);
  }
  ensure(!versions.empty(), "a value is used before it is defined");
  // Outside as many loops as may be. Leaving a branch gains nothing unless a loop is left too.
  size_t depth = versions.front().depth;
  while (depth + 1 < scopes_.size() && !scopes_[depth + 1].is_loop) ++depth;
  return convert(old, versions.front().value, layout, depth);
}

Value TileVersions::convert(Value old, Value from, const Layout& layout, size_t depth) {
  const Value converted = remember(old, layout, depth);
  scopes_[depth].ops.push_back({Opcode::Convert, location, {from}, {converted}});
  return converted;
}

Layout TileVersions::home_of(Value old) const {
  if (!assignment_.on_demand[old.id]) return versions_[old.id].front().layout;
  const Type type = function_.type(old);
  return blocked_layout(function_.block, type, last_long_axis(type), 1);
}

void TileVersions::evaluate(const Op& op, const Layout& layout) {
  if (op.code == Opcode::Join && joins_before_moving(op, layout)) return;
  Op fresh{.code = op.code, .location = op.location, .attributes = op.attributes, .text = op.text};
  const analysis::Range range = ranges_[op.result()];
  if (has(op.code, Elementwise) && range.is_single() && function_.type(op.result()).is_tile()) {
    // Its operands need not be moved for its sake.
    const uint64_t bits = truncated(range.low, function_.scalar(op.result()));
    fresh = {.code = Opcode::Constant,
             .location = op.location,
             .attributes = {static_cast<int64_t>(bits)}};
  } else {
    const Layout inner = is_view(op.code) ? operand_layout(function_, op, layout) : layout;
    for (const Value operand : op.operands) fresh.operands.push_back(get(operand, inner));
  }
  for (const Value result : op.results) fresh.results.push_back(define(result, layout));
  add(std::move(fresh));
}

/// Halves that must move go joined, lest each thread fetch both to keep one.
bool TileVersions::joins_before_moving(const Op& join, const Layout& layout) {
  if (layout.selector_of(0) == kNoBit || join.operands[0] == join.operands[1]) return false;
  const Layout inner = operand_layout(function_, join, layout);
  for (const Value half : join.operands) {
    const Layout& home = assignment_.of_value[half.id];
    if (home == Layout{} || home == inner) continue;
    Layout joined = home.mapped(operand_bits(function_, join).inverse());
    joined.registers |= 1;
    const Values halves = {get(join.operands[0], home), get(join.operands[1], home)};
    const Value whole = new_tile(join.result(), joined);
    add({Opcode::Join, join.location, halves, {whole}});
    convert(join.result(), whole, layout, scopes_.size() - 1);
    return true;
  }
  return false;
}

}  // namespace despina::gpu
