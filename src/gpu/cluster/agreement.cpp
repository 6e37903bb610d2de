#include "gpu/cluster/agreement.h"

#include <algorithm>

#include "analysis/access_rules.h"

namespace despina::gpu {

using namespace ir;

Agreement::Agreement(const Function& function, const Definitions& definitions)
    : function_(function),
      definitions_(definitions),
      order_(function),
      inputs_(function.types.size()),
      is_formula_(function.types.size()) {
  for (const Value parameter : function.body.arguments) is_formula_[parameter.id] = true;
  walk(function.body, [&](const Op& op) { note_inputs(op); });
}

void Agreement::note_inputs(const Op& op) {
  const size_t count = op.results.size();
  if (op.code != Opcode::For) {
    Values all = op.operands;
    for (const Region& region : op.regions) {
      all.insert(all.end(), region.yielded().begin(), region.yielded().end());
    }
    for (const Value result : op.results) inputs_[result.id] = all;
    for (const Region& region : op.regions) {
      for (const Value argument : region.arguments) inputs_[argument.id] = all;
    }
  } else {
    const Region& body = op.regions[0];
    inputs_[body.arguments[0].id].assign(op.operands.begin(), op.operands.begin() + kLoopBounds);
    for (size_t i = 0; i < count; ++i) {
      inputs_[op.results[i].id] = inputs_[body.arguments[i + 1].id] = {
          body.arguments[0], op.operands[kLoopBounds + i], body.yielded()[i]};
    }
  }
  const bool is_simple =
      has(op.code, Elementwise) || op.code == Opcode::ProgramId || op.code == Opcode::NumPrograms;
  if (!is_simple || function_.type(op.result()).is_tile()) return;
  is_formula_[op.result().id] =
      std::ranges::all_of(op.operands, [&](Value operand) { return is_formula_[operand.id]; });
}

std::set<Value> Agreement::sources_of(const Values& values,
                                      const std::function<bool(Value)>& stops) const {
  std::set<Value> found;
  for (Values open = values; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (!found.insert(value).second || stops(value)) continue;
    open.insert(open.end(), inputs_[value.id].begin(), inputs_[value.id].end());
  }
  return found;
}

uint32_t Agreement::proved(const Values& values) const {
  const auto is_rank = [&](Value value) {
    return definitions_[value.id] != nullptr && definitions_[value.id]->code == Opcode::ClusterRank;
  };
  const auto ranks_in = [&](Value value) -> uint32_t {
    if (is_rank(value)) return ~0U;
    const Op* op = definitions_[value.id];
    if (op == nullptr || op->code != Opcode::And || !is_rank(op->operands[0])) return 0;
    return static_cast<uint32_t>(
        analysis::constant_of(function_, definitions_, op->operands[1]).value_or(-1));
  };
  uint32_t differing = 0;
  for (const Value source : sources_of(values, [&](Value value) { return ranks_in(value) != 0; })) {
    differing |= ranks_in(source);
  }
  return static_cast<uint32_t>(function_.cluster - 1) & ~differing;
}

Value Agreement::evaluate(Folder& out, Value value, const Values& ids,
                          std::map<Value, Value>& known) const {
  // Operands are older than their users, so this order needs no recursion.
  const auto is_known = [&](Value each) { return known.contains(each); };
  for (const Value each : sources_of({value}, is_known)) {
    const Op* op = definitions_[each.id];
    if (is_known(each)) continue;
    if (op == nullptr || op->code == Opcode::ProgramId) {
      known[each] = op == nullptr ? each : ids[op->attribute(0)];
      continue;
    }
    Values operands;
    for (const Value operand : op->operands) operands.push_back(known.at(operand));
    const Type type = function_.type(each);
    Op copy{op->code, op->location, std::move(operands), {}, op->attributes, op->text};
    known[each] = out.add(std::move(copy), {&type, 1})[0];
  }
  return known.at(value);
}

Value Agreement::checked(Folder& out, const Values& values, std::span<const Values> ids) {
  Values compared;
  for (const Value source : sources_of(values, [&](Value each) { return is_formula_[each.id]; })) {
    const Op* op = definitions_[source.id];
    if (is_formula_[source.id]) {
      compared.push_back(source);
    } else if (op != nullptr && !analysis::may_pass(order_.of(*op), order_.of_program())) {
      return out.i32(0);
    }
  }
  std::vector<std::map<Value, Value>> known(ids.size());
  const auto bits_in = [&](Value value, size_t rank) {
    const Value own = evaluate(out, value, ids[rank], known[rank]);
    return out.cast(Opcode::Bitcast, own, integer_of_width(bit_width(out.scalar(own))));
  };
  Value agreed = out.i32(0);
  for (size_t bit = 1; bit < ids.size(); bit *= 2) {
    Value agree = out.boolean(true);
    for (size_t rank = 0; rank < ids.size(); ++rank) {
      if ((rank & bit) != 0) continue;
      for (const Value value : compared) {
        const Value own = bits_in(value, rank);
        const Value other = bits_in(value, rank | bit);
        if (own == other) continue;
        agree = out.binary(Opcode::And, agree, out.compare(Predicate::Eq, own, other));
      }
    }
    const Value flag = out.cast(Opcode::ZExt, agree, Scalar::I32);
    agreed =
        out.binary(Opcode::Or, agreed, out.binary(Opcode::Mul, flag, static_cast<int64_t>(bit)));
  }
  return agreed;
}

}  // namespace despina::gpu
