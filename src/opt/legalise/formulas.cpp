#include "opt/legalise/formulas.h"

#include <map>
#include <utility>

#include "opt/legalise/pieces.h"

namespace despina::opt::legalise {

using namespace ir;

namespace {

class Resampler {
 public:
  Resampler(Folder& out, const Sampling& sampling) : out_(out), sampling_(sampling) {}

  Value of(Value tile, int axis) {
    const std::pair key(tile, axis);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const Op* op = out_.definition(tile);
    if (op == nullptr || --budget_ < 0) return {};
    const Value fresh = of(*op, axis, out_.type(tile).with_dim(axis, sampling_.count));
    known_[key] = fresh;
    return fresh;
  }

 private:
  Value of(const Op& op, int axis, const Type& type) {
    switch (op.code) {
      case Opcode::Iota: return places(op.attribute(0));
      case Opcode::Hint: return of(op.operands[0], axis);
      case Opcode::Broadcast: {
        const Type source = out_.type(op.operands[0]);
        if (!source.is_tile() || source.dim(axis) == 1) return out_.broadcast(op.operands[0], type);
        return view(op, axis, type);
      }
      case Opcode::Permute: return view(op, op.attribute<int>(axis), type);
      case Opcode::Reshape: return through_reshape(op, axis, type);
      default: return elementwise(op, axis, type);
    }
  }

  Value places(int64_t start) {
    const int64_t first = start + sampling_.first;
    Value values = counting(out_, sampling_.step == 1 ? first : 0, sampling_.count);
    if (sampling_.step != 1)
      values = out_.binary(Opcode::Add, out_.binary(Opcode::Mul, values, sampling_.step), first);
    if (!sampling_.offset) return values;
    return out_.binary(Opcode::Add, values, out_.broadcast(sampling_.offset, out_.type(values)));
  }

  Value view(const Op& op, int inner_axis, const Type& type) {
    const Value inner = of(op.operands[0], inner_axis);
    return inner ? out_.make(op.code, type, {inner}, op.attributes) : Value{};
  }

  Value through_reshape(const Op& op, int axis, const Type& type) {
    const Type source = out_.type(op.operands[0]);
    const Type result = out_.type(op.result());
    for (int inner = 0; inner < source.rank(); ++inner) {
      if (source.dim(inner) == result.dim(axis) && source.stride(inner) == result.stride(axis))
        return view(op, inner, type);
    }
    return {};
  }

  Value elementwise(const Op& op, int axis, const Type& type) {
    if (!has(op.code, Elementwise) || has(op.code, Costly)) return {};
    Values operands;
    for (const Value operand : op.operands) {
      if (!operands.emplace_back(of(operand, axis))) return {};
    }
    return out_.make(op.code, type, std::move(operands), op.attributes);
  }

  Folder& out_;
  const Sampling& sampling_;
  std::map<std::pair<Value, int>, Value> known_;
  int budget_ = 64;  ///< Enough for any address, and it keeps long chains from taking long.
};

}  // namespace

Value resample(Folder& out, Value tile, int axis, const Sampling& sampling) {
  return Resampler(out, sampling).of(tile, axis);
}

}  // namespace despina::opt::legalise
