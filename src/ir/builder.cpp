#include "despina/ir/builder.h"

#include <algorithm>

namespace despina::ir {

void Builder::append(Op op) {
  const bool is_formula = has(op.code, Elementwise) || op.code == Opcode::Broadcast;
  if (is_formula && std::ranges::all_of(op.operands, [&](Value x) { return is_constant(x); })) {
    is_constant_.resize(function_.types.size());
    for (const Value result : op.results) is_constant_.at(result.id) = true;
  }
  open_.back().ops.push_back(std::move(op));
}

const Op* Builder::definition(Value value) const {
  for (const Region& region : open_) {
    for (const Op& op : region.ops) {
      if (std::ranges::count(op.results, value) != 0) return &op;
    }
  }
  return nullptr;
}

bool Builder::is_constant(Value value) const {
  return value.id < is_constant_.size() && is_constant_[value.id];
}

Values Builder::add(Op op, std::span<const Type> result_types) {
  op.location = location_;
  for (const Type& type : result_types) op.results.push_back(function_.new_value(type));
  Values results = op.results;
  append(std::move(op));
  return results;
}

Value Builder::make(Opcode code, Type type, Values operands, Attributes attributes) {
  const Value result = function_.new_value(type);
  append({code, location_, std::move(operands), {result}, std::move(attributes)});
  return result;
}

void Builder::effect(Opcode code, Values operands, Attributes attributes) {
  append({code, location_, std::move(operands), {}, std::move(attributes)});
}

Value Builder::constant(Type type, int64_t bits) {
  return make(Opcode::Constant, type, {}, {static_cast<int64_t>(truncated(bits, type.scalar()))});
}

Value Builder::compare(Predicate predicate, Value a, Value b) {
  const Opcode code = is_float(type(a).scalar()) ? Opcode::FCmp : Opcode::Cmp;
  return make(code, type(a).with(Scalar::I1), {a, b}, {attribute(predicate)});
}

Value Builder::select(Value condition, Value a, Value b) {
  return make(Opcode::Select, type(a), {condition, a, b});
}

Value Builder::broadcast(Value value, Type like) {
  const Type from = type(value);
  if (from.same_shape(like)) return value;
  return make(Opcode::Broadcast, like.with(from.scalar()), {value});
}

Values Builder::open_region(std::span<const Type> argument_types) {
  Region& region = open_.emplace_back();
  for (const Type& type : argument_types) region.arguments.push_back(function_.new_value(type));
  return region.arguments;
}

Region Builder::close_region(Values yielded) {
  ensure(!open_.empty(), "no region is open");
  effect(Opcode::Yield, std::move(yielded));
  Region region = std::move(open_.back());
  open_.pop_back();
  return region;
}

void Builder::finish() {
  ensure(open_.size() == 1, "a region was left open");
  function_.body.ops = close_region({}).ops;
}

}  // namespace despina::ir
