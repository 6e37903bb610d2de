#include "front/scalarise.h"

#include <algorithm>
#include <array>
#include <map>

namespace despina::front {
namespace {

using namespace ir;

constexpr int64_t kMostElements = 16;

/// The operations are kept, for whatever still uses their tiles, and their elements computed beside
/// them. Those that nothing uses then go.
class Scalariser {
 public:
  explicit Scalariser(Program& program) : program_(program) {}

  Region run(const Region& region) {
    builder().open_region({});
    for (const Op& op : region.ops) {
      if (op.code == Opcode::Yield) break;
      builder().set_location(op.location);
      if (!scalarise(op)) builder().append(op);
    }
    Region fresh = builder().close_region(region.yielded());
    fresh.arguments = region.arguments;
    drop_unused_tiles(fresh);
    return fresh;
  }

 private:
  Builder& builder() { return program_.builder(); }

  /// Empty for a tile whose elements are not known.
  Values elements_of(Value value) {
    const Value source = program_.replacement_of(value);
    if (!builder().type(source).is_tile()) return {source};
    const auto found = elements_.find(source);
    return found == elements_.end() ? Values{} : found->second;
  }

  /// Returns whether the operation has been replaced.
  bool scalarise(const Op& op) {
    if (op.results.empty() || builder().type(op.results[0]).size() > kMostElements) return false;
    std::vector<Values> operands;
    for (const Value operand : op.operands) operands.push_back(elements_of(operand));
    if (std::ranges::any_of(operands, &Values::empty)) return false;
    const Type type = builder().type(op.results[0]);
    if (!type.is_tile() && op.code != Opcode::Split && op.code != Opcode::Reshape) return false;
    for (size_t result = 0; result < op.results.size(); ++result) {
      Values elements;
      for (int64_t i = 0; i < type.size(); ++i) {
        elements.push_back(element(op, operands, result, i));
        if (!elements.back()) return false;
      }
      if (type.is_tile()) {
        elements_[op.results[result]] = elements;
      } else {
        builder().append({Opcode::Reshape, op.location, elements, {op.results[result]}});
      }
    }
    return !type.is_tile();
  }

  Value element(const Op& op, const std::vector<Values>& operands, size_t result, int64_t i) {
    constexpr std::array kAlone = {Opcode::FAdd, Opcode::FSub, Opcode::FMul, Opcode::Fma};
    const Scalar scalar = builder().type(op.results[result]).scalar();
    switch (op.code) {
      case Opcode::Iota: return builder().constant(scalar, op.attribute(0) + i);
      case Opcode::Pin:
      case Opcode::ClusterPin:
      case Opcode::Reshape: return operands[0][i];
      case Opcode::Broadcast: return operands[0].size() == 1 ? operands[0][0] : Value{};
      case Opcode::Join: return operands[i % 2][i / 2];
      case Opcode::Split: return operands[0][2 * i + result];
      default: break;
    }
    const bool is_paired = op.code == Opcode::Paired;
    if (!is_paired && (!has(op.code, Elementwise) || !has(op.code, Pure))) return {};
    if (op.results.size() != 1) return {};
    Values own;
    for (const Values& operand : operands) own.push_back(operand[i]);
    if (is_paired) return builder().make(kAlone.at(op.attribute(0)), scalar, std::move(own));
    const std::array<Type, 1> types = {scalar};
    Op alone{.code = op.code, .operands = own, .attributes = op.attributes, .text = op.text};
    return builder().add(std::move(alone), types).front();
  }

  void drop_unused_tiles(Region& region) {
    std::map<Value, int> uses;
    walk(region, [&](const Op& op) {
      for (const Value operand : op.operands) ++uses[program_.replacement_of(operand)];
    });
    for (size_t i = region.ops.size(); i-- > 0;) {
      const Op& op = region.ops[i];
      const auto is_unused = [&](Value value) { return elements_.contains(value) && !uses[value]; };
      if (op.results.empty() || !std::ranges::all_of(op.results, is_unused)) continue;
      for (const Value operand : op.operands) --uses[program_.replacement_of(operand)];
      region.ops.erase(region.ops.begin() + static_cast<ptrdiff_t>(i));
    }
  }

  Program& program_;
  std::map<Value, Values> elements_;
};

}  // namespace

Region with_small_tiles_as_scalars(Program& program, const Region& region) {
  const Location location = program.builder().location();
  Region fresh = Scalariser(program).run(region);
  program.builder().set_location(location);
  return fresh;
}

}  // namespace despina::front
