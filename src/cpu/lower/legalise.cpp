#include "cpu/lower/legalise.h"

#include <map>

#include "cpu/lower/formulas.h"
#include "despina/ir/builder.h"

namespace despina::cpu {
namespace {

using ir::Builder;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

class Legaliser {
 public:
  explicit Legaliser(ir::Function& function) : function_(function), builder_(function) {}

  bool run() {
    rewrite(function_.body);
    return changed_;
  }

 private:
  void rewrite(ir::Region& region) {
    builder_.open_region({});
    for (Op& op : region.ops) {
      for (ir::Region& inner : op.regions) rewrite(inner);
      for (Value& operand : op.operands) {
        if (replaced_.contains(operand)) operand = replaced_[operand];
      }
      builder_.set_location(op.location);
      if (op.code == Opcode::Permute) permutes_.emplace(op.result(), op);
      Value replacement;
      if (op.code == Opcode::Dot) replacement = widened_dot(op);
      if (op.code == Opcode::LibCall) replacement = spell_out(builder_, op);
      if (op.code == Opcode::Extract) replacement = gathered(op);
      if (replacement) {
        replaced_[op.result()] = replacement;
        changed_ = true;
      } else {
        builder_.append(std::move(op));
      }
    }
    region.ops = builder_.close_region({}).ops;
    region.ops.pop_back();  // The region brought its own Yield.
  }

  Value converted(Value value, Scalar to) {
    const ir::Type type = builder_.type(value);
    if (type.scalar() == to) return value;
    // Converting before a transposition lets the conversion share the loop of the load.
    if (const auto permute = permutes_.find(value); permute != permutes_.end()) {
      const Op& op = permute->second;
      return builder_.make(op.code, type.with(to), {converted(op.operands[0], to)}, op.attributes);
    }
    if (is_integer(to)) return builder_.make(Opcode::SExt, type.with(to), {value});
    return builder_.make(Opcode::FConvert, type.with(to), {value},
                         {ir::attribute(ir::Rounding::NearestEven)});
  }

  Value widened_dot(const Op& op) {
    const ir::Type type = builder_.type(op.result());
    const Scalar wide = bit_width(type.scalar()) < 32 ? Scalar::F32 : type.scalar();
    ir::Values operands;
    for (const Value operand : op.operands) operands.push_back(converted(operand, wide));
    if (operands == op.operands) return {};
    const Value product = builder_.make(Opcode::Dot, type.with(wide), operands, op.attributes);
    return converted(product, type.scalar());
  }

  Value gathered(const Op& extract) {
    const ir::Type kept = builder_.type(extract.operands[0]).with_dim(extract.attribute<int>(0), 1);
    const Value places = builder_.broadcast(extract.operands[1], kept);
    const Value elements =
        builder_.make(Opcode::Gather, kept, {extract.operands[0], places}, extract.attributes);
    return builder_.make(Opcode::Reshape, builder_.type(extract.result()), {elements});
  }

  ir::Function& function_;
  Builder builder_;
  std::map<Value, Value> replaced_;
  std::map<Value, Op> permutes_;
  bool changed_ = false;
};

}  // namespace

bool legalise(ir::Function& function) {
  return Legaliser(function).run();
}

}  // namespace despina::cpu
