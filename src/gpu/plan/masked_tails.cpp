#include "gpu/plan/masked_tails.h"

#include <algorithm>

#include "analysis/address_form.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Whether in each vector along the axis no true element follows a false one.
bool keeps_prefixes(const Function& function, const Definitions& definitions,
                    const analysis::AccessAnalysis& facts, Value mask, int axis, int64_t vector) {
  const auto along = [&](Value value, const analysis::Condition& part) {
    const int own = axis_with(function.type(value), part.bits[0]);
    return own < 0 ? analysis::AxisFacts{} : facts[value].axes[own];
  };
  const auto is_even = [&](const analysis::Condition& part) {
    return part.bits[0] == 0 || along(part.mask, part).constancy >= vector;
  };
  const auto keeps_them = [&](const analysis::Condition& part) {
    if (!part.bound) return is_even(part);
    // An aligned run cannot wrap around, whether it is signed or not.
    const analysis::AxisFacts index = along(part.bound->index, part);
    return index.contiguity >= vector && index.divisibility >= vector &&
           along(part.bound->limit, part).constancy >= vector;
  };
  analysis::AddressReader reader(function, definitions);
  const analysis::AxisBits bits = {function.type(mask).axis_mask(axis), 0};
  return std::ranges::all_of(reader.conditions_of(mask, bits, is_even), keeps_them);
}

int64_t share_of(const Function& function, const Op& access) {
  return function.type(access.operands[0]).size() / function.block.threads();
}

TailedAccesses find_stores(const Function& function, const Definitions& definitions,
                           const analysis::AccessAnalysis& facts) {
  TailedAccesses found;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Store || share_of(function, op) <= 1) return;
    if (const auto wide = shape_with_tail(function, definitions, facts, op))
      found.emplace(&op, *wide);
  });
  return found;
}

TailedAccesses find_all_or_none(const Function& function, const Definitions& definitions,
                                const analysis::AccessAnalysis& facts, const Tuning& tuning) {
  TailedAccesses found;
  bool are_all_wide = true;
  walk(function.body, [&](const Op& op) {
    if (!are_all_wide || !is_access(op.code)) return;
    const int64_t share = share_of(function, op);
    if (share <= 1 || access_shape(function, facts, op).vector_bytes() == kVectorBytes) return;
    const std::optional<AccessShape> wide = shape_with_tail(function, definitions, facts, op);
    if (wide) found.emplace(&op, *wide);
    are_all_wide = wide && wide->contiguous >= tuning.shortest_tailed_row &&
                   share <= tuning.largest_tailed_share;
  });
  return are_all_wide ? found : TailedAccesses{};
}

}  // namespace

std::optional<AccessShape> shape_with_tail(const Function& function, const Definitions& definitions,
                                           const analysis::AccessAnalysis& facts,
                                           const Op& access) {
  const bool is_plain =
      access.code == Opcode::Store || (access.code == Opcode::Load && !has_effects(access));
  AccessShape shape = access_shape(function, facts, access);
  const int64_t vector = kVectorBytes / shape.element_bytes;
  if (!is_plain || shape.vector == vector || shape.contiguous < vector) return std::nullopt;
  if (facts[access.operands[0]].axes[shape.axis].divisibility < kVectorBytes) return std::nullopt;
  if (!keeps_prefixes(function, definitions, facts, access.operands[1], shape.axis, vector)) {
    return std::nullopt;
  }
  shape.vector = vector;
  shape.masking = Masking::Tail;
  return shape;
}

TailedAccesses find_masked_tails(const Function& function, const Definitions& definitions,
                                 const analysis::AccessAnalysis& facts, const Tuning& tuning) {
  if (contains_products(function.body) || contains(function.body, Opcode::CopyAsync) ||
      contains(function.body, Opcode::TmemMma)) {
    return find_stores(function, definitions, facts);
  }
  return find_all_or_none(function, definitions, facts, tuning);
}

}  // namespace despina::gpu
