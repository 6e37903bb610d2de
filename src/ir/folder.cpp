#include "ir/folder.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace despina::ir {

namespace {

uint64_t hash_of(const Op& op, Type first_result) {
  uint64_t hash =
      static_cast<uint64_t>(op.code) << 8 | static_cast<uint64_t>(first_result.scalar());
  const auto mix = [&](uint64_t word) { hash = (hash ^ word) * 0x9E3779B97F4A7C15 + (hash >> 29); };
  mix(static_cast<uint64_t>(first_result.rank()));
  for (const Value operand : op.operands) mix(operand.id);
  for (const int64_t attribute : op.attributes) mix(static_cast<uint64_t>(attribute));
  return hash;
}

bool is_shareable(const Op& op) {
  return has(op.code, Pure) && op.regions.empty();
}

}  // namespace

Folder::Folder(Function& function)
    : function_(function), scopes_(1), origins_(function.types.size()) {}

Values Folder::add(Op op, std::span<const Type> result_types) {
  if (is_shareable(op) && result_types.size() == 1 && op.text.empty()) {
    return {make(op.code, result_types[0], std::move(op.operands), std::move(op.attributes))};
  }
  if (op.code == Opcode::Unpack || op.code == Opcode::Split) {
    const Op* whole = match(op.operands[0], op.code == Opcode::Split ? Opcode::Join : Opcode::Pack);
    if (whole != nullptr && std::ranges::equal(types_of(whole->operands), result_types)) {
      return whole->operands;
    }
  }
  return place(std::move(op), result_types).results;
}

Value Folder::make(Opcode code, Type type, Values operands, Attributes attributes) {
  Op op{.code = code, .operands = std::move(operands), .attributes = std::move(attributes)};
  if (has(code, Commutative) && constant_of(op.operands[0])) {
    std::swap(op.operands[0], op.operands[1]);
  }
  // A mark keeps equal sums apart, so it stays only where the analyses of tiles will read it.
  const bool is_arithmetic = code == Opcode::Add || code == Opcode::Sub || code == Opcode::Mul;
  if (is_arithmetic && (function_.threads != 0 || !is_marked(op, Arithmetic::Bounded))) {
    op.attributes.clear();
  }
  if (has(code, Pure) && !op.operands.empty()) {
    if (const Value simpler = fold(*this, op, type)) return simpler;
  }
  return place(std::move(op), {&type, 1}).result();
}

void Folder::effect(Opcode code, Values operands, Attributes attributes) {
  append({.code = code, .operands = std::move(operands), .attributes = std::move(attributes)}, {},
         depth_);
}

Value Folder::constant(Type type, int64_t bits) {
  const auto pattern = static_cast<int64_t>(truncated(bits, type.scalar()));
  return place({.code = Opcode::Constant, .attributes = {pattern}}, {&type, 1}).result();
}

Value Folder::binary(Opcode code, Value a, Value b) {
  return make(code, type(a), {a, b});
}

Value Folder::binary(Opcode code, Value a, int64_t b) {
  return binary(code, a, constant(type(a), b));
}

Value Folder::compare(Predicate predicate, Value a, Value b) {
  return make(Opcode::Cmp, type(a).with(Scalar::I1), {a, b}, {attribute(predicate)});
}

Value Folder::compare(Predicate predicate, Value a, int64_t b) {
  return compare(predicate, a, constant(type(a), b));
}

Value Folder::select(Value condition, Value a, Value b) {
  return make(Opcode::Select, type(a), {condition, a, b});
}

Value Folder::cast(Opcode code, Value value, Scalar to) {
  return scalar(value) == to ? value : make(code, type(value).with(to), {value});
}

Value Folder::resize(Value value, Scalar to) {
  return cast(bit_width(to) < bit_width(scalar(value)) ? Opcode::Trunc : Opcode::SExt, value, to);
}

Value Folder::broadcast(Value value, Type like) {
  return make(Opcode::Broadcast, like.with(scalar(value)), {value});
}

const Op* Folder::definition(Value value) const {
  return origins_[value.id].op;
}

const Op* Folder::match(Value value, Opcode code) const {
  const Op* op = definition(value);
  return op != nullptr && op->code == code ? op : nullptr;
}

std::optional<int64_t> Folder::constant_of(Value value) const {
  const Op* op = match(value, Opcode::Constant);
  if (op == nullptr) return std::nullopt;
  return sign_extended(op->attribute<uint64_t>(0), scalar(value));
}

Values Folder::open_region(RegionKind kind, std::span<const Type> argument_types) {
  ensure(depth_ + 1 == static_cast<int>(scopes_.size()), "a region was opened from outside");
  Scope& scope = scopes_.emplace_back();
  scope.kind = kind;
  ++depth_;
  for (const Type& type : argument_types) {
    scope.arguments.push_back(new_value(type, {.depth = depth_}));
  }
  return scope.arguments;
}

Region Folder::close_region(Values yielded) {
  effect(Opcode::Yield, std::move(yielded));
  Scope& scope = scopes_.back();
  Region region{.arguments = std::move(scope.arguments)};
  region.ops.reserve(scope.ops.size());
  for (Op& op : scope.ops) {
    for (const Value result : op.results) origins_[result.id].op = nullptr;
    region.ops.push_back(std::move(op));
  }
  scopes_.pop_back();
  --depth_;
  return region;
}

void Folder::finish() {
  ensure(scopes_.size() == 1, "a region was left open");
  function_.body.ops = close_region({}).ops;
}

Region Folder::branch(const std::function<void()>& emit) {
  open_region(RegionKind::Branch);
  emit();
  return close_region({});
}

void Folder::when(Value condition, const std::function<void()>& emit) {
  Op choice{.code = Opcode::If, .operands = {condition}};
  choice.regions.push_back(branch(emit));
  choice.regions.push_back(branch([] {}));
  add(std::move(choice), {});
}

Values Folder::loop(Values operands, Attributes attributes,
                    const std::function<Values(const Values&)>& step) {
  const Location resumed = location_;
  const std::vector<Type> types = types_of(std::span(operands).subspan(kLoopBounds - 1));
  Op op{.code = Opcode::For, .operands = std::move(operands), .attributes = std::move(attributes)};
  op.regions.push_back(close_region(step(open_region(RegionKind::Loop, types))));
  location_ = resumed;
  return add(std::move(op), std::span(types).subspan(1));
}

std::vector<Type> Folder::types_of(std::span<const Value> values) const {
  std::vector<Type> types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(type(value));
  return types;
}

int Folder::invariant_depth(std::span<const Value> values) const {
  int depth = 0;
  for (const Value value : values) depth = std::max(depth, origins_[value.id].depth);
  // Leaving a branch gains nothing unless a loop is left too.
  while (depth < depth_ && scopes_[depth + 1].kind != RegionKind::Loop) ++depth;
  return depth;
}

const Op& Folder::place(Op op, std::span<const Type> result_types) {
  // Any later operation may have to name a buffer.
  if (op.code == Opcode::Alloc) return append(std::move(op), result_types, 0);
  if (!is_shareable(op)) return append(std::move(op), result_types, depth_);
  const uint64_t hash = hash_of(op, result_types[0]);
  if (const Op* equal = find_equal(op, result_types, hash)) return *equal;
  const int depth = op.operands.empty() ? 0 : invariant_depth(op.operands);
  const Op& placed = append(std::move(op), result_types, depth);
  scopes_[depth].pure_ops.insert(hash, placed);
  return placed;
}

const Op& Folder::append(Op op, std::span<const Type> result_types, int depth) {
  Op& placed = scopes_[depth].ops.emplace_back(std::move(op));
  placed.location = location_;
  placed.results.clear();
  placed.results.reserve(result_types.size());
  for (const Type& type : result_types) placed.results.push_back(new_value(type, {&placed, depth}));
  return placed;
}

const Op* Folder::find_equal(const Op& op, std::span<const Type> result_types,
                             uint64_t hash) const {
  const auto type_of = [&](Value value) -> const Type& { return function_.type(value); };
  const auto is_equal = [&](const Op& other) {
    return other.code == op.code && other.operands == op.operands &&
           other.attributes == op.attributes && other.text == op.text &&
           std::ranges::equal(other.results, result_types, {}, type_of);
  };
  for (int depth = op.operands.empty() ? 0 : depth_; depth >= 0; --depth) {
    if (const Op* equal = scopes_[depth].pure_ops.find(hash, is_equal)) return equal;
  }
  return nullptr;
}

Value Folder::new_value(Type type, Origin origin) {
  const Value value = function_.new_value(type);
  origins_.resize(function_.types.size());
  origins_[value.id] = origin;
  return value;
}

Sum split_sum(const Folder& folder, Value value) {
  const Op* op = folder.definition(value);
  if (op == nullptr || (op->code != Opcode::Add && op->code != Opcode::AddPtr)) return {value};
  const auto constant = folder.constant_of(op->operands[1]);
  if (!constant) return {value};
  const uint64_t scale = op->code == Opcode::AddPtr ? op->attribute<uint64_t>(0) : 1;
  return {op->operands[0], static_cast<int64_t>(static_cast<uint64_t>(*constant) * scale)};
}

}  // namespace despina::ir
