#include "analysis/address_form.h"

#include <cstdlib>

#include "analysis/access_rules.h"
#include "ir/views.h"

namespace despina::analysis {

using namespace ir;

namespace {

std::optional<Stride> times(std::optional<Stride> a, const std::optional<Stride>& b) {
  if (!a || !b || __builtin_mul_overflow(a->constant, b->constant, &a->constant)) return {};
  a->factors.insert(a->factors.end(), b->factors.begin(), b->factors.end());
  return a;
}

std::optional<Stride> plus(std::optional<Stride> a, const std::optional<Stride>& b) {
  if (!a || !b) return {};
  if (a->is(0) || b->is(0)) return a->is(0) ? b : a;
  if (a->factors != b->factors || __builtin_add_overflow(a->constant, b->constant, &a->constant)) {
    return {};
  }
  return a;
}

}  // namespace

std::vector<Term> terms_of(const Op& op, const ValueTest& is_factor) {
  const Values& in = op.operands;
  switch (op.code) {
    case Opcode::SExt: return {{in[0]}};
    case Opcode::Add: return {{in[0]}, {in[1]}};
    case Opcode::Sub: return {{in[0]}, {in[1], -1}};
    case Opcode::AddPtr: return {{in[0]}, {in[1], op.attribute(0)}};
    case Opcode::Mul:
      for (const size_t side : {1, 0}) {
        if (is_factor && is_factor(in[side])) return {{in[1 - side], 1, {in[side]}}};
      }
      return {};
    default: return {};
  }
}

std::optional<uint32_t> through_view(const Function& function, const Op& view, uint32_t bits) {
  if (view.code == Opcode::Join || view.code == Opcode::Split) return std::nullopt;
  const BitMap map = operand_bits(function, view);
  if (map.apply(bits) == 0) return 0;
  const int first = std::countr_zero(bits);
  for (const int bit : bits_of(bits)) {
    if (map[bit] == kNoBit || map[bit] - map[first] != bit - first) return std::nullopt;
  }
  return map.apply(bits);
}

std::optional<Stride> AddressReader::uniform(Value value) const {
  if (const auto constant = constant_of(function_, definitions_, value)) return Stride{*constant};
  const Op* op = definitions_[value.id];
  if (op == nullptr || op->code != Opcode::Broadcast) return std::nullopt;
  if (function_.type(op->operands[0]).is_tile()) return std::nullopt;
  return Stride{1, {op->operands[0]}};
}

std::optional<Stride> AddressReader::stride_of(Value value, uint32_t bits) {
  if (bits == 0 || constant_of(function_, definitions_, value)) return Stride{};
  const Op* op = definitions_[value.id];
  if (op == nullptr || bit_width(function_.scalar(value)) < 32 || --budget_ < 0) return {};
  if (is_view(op->code)) {
    const auto inner = through_view(function_, *op, bits);
    return inner ? stride_of(op->operands[0], *inner) : std::nullopt;
  }
  if (op->code == Opcode::Iota) {
    const uint32_t lowest = bits & -bits;
    return std::has_single_bit(bits + lowest) ? std::optional(Stride{lowest}) : std::nullopt;
  }
  if (op->code != Opcode::Trunc) return stride_of_sum(*op, bits);
  // A long stride may lose bits.
  const auto stride = stride_of(op->operands[0], bits);
  const bool is_short =
      stride && stride->factors.empty() && std::abs(stride->constant) <= INT16_MAX;
  return is_short ? stride : std::nullopt;
}

std::optional<Stride> AddressReader::stride_of_sum(const Op& op, uint32_t bits) {
  const std::vector<Term> terms =
      terms_of(op, [&](Value side) { return uniform(side).has_value(); });
  if (terms.empty()) return std::nullopt;
  std::optional<Stride> sum = Stride{};
  for (const Term& term : terms) {
    std::optional<Stride> own = times(stride_of(term.value, bits), Stride{term.scale});
    for (const Value factor : term.factors) own = times(std::move(own), uniform(factor));
    sum = plus(std::move(sum), own);
  }
  const bool wraps = sum && op.code == Opcode::Mul &&
                     function_.scalar(op.result()) == Scalar::I32 &&
                     sum->constant != static_cast<int32_t>(sum->constant);
  return wraps ? std::nullopt : sum;
}

std::optional<Bound> AddressReader::bound_of(const Op& op) const {
  if (op.code != Opcode::Cmp || !is_integer(function_.scalar(op.operands[0]))) return std::nullopt;
  const Value a = op.operands[0];
  const Value b = op.operands[1];
  switch (op.attribute<Predicate>(0)) {
    case Predicate::Lt: return Bound{a, b};
    case Predicate::LtU: return Bound{a, b, false, true};
    case Predicate::Le: return Bound{a, b, true};
    case Predicate::Gt: return Bound{b, a};
    case Predicate::Ge: return Bound{b, a, true};
    default: return std::nullopt;
  }
}

std::vector<Condition> AddressReader::conditions_of(
    Value mask, AxisBits bits, const std::function<bool(const Condition&)>& is_settled) {
  std::vector<Condition> found;
  for (std::vector<Condition> open = {{mask, bits}}; !open.empty();) {
    Condition part = open.back();
    open.pop_back();
    const Op* op = definitions_[part.mask.id];
    if (op == nullptr || is_settled(part) || --budget_ < 0) {
      found.push_back(part);
      continue;
    }
    if (op->code == Opcode::And) {
      open.insert(open.end(), {{op->operands[1], part.bits}, {op->operands[0], part.bits}});
      continue;
    }
    const auto inner = [&](size_t axis) { return through_view(function_, *op, part.bits[axis]); };
    const auto first = is_view(op->code) ? inner(0) : std::nullopt;
    const auto second = first ? inner(1) : std::nullopt;
    if (first && second) {
      open.push_back({op->operands[0], {*first, *second}});
      continue;
    }
    part.bound = bound_of(*op);
    found.push_back(part);
  }
  return found;
}

}  // namespace despina::analysis
