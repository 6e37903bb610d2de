#include "cpu/lower/legalise.h"

#include <bit>
#include <limits>
#include <map>
#include <numbers>
#include <string_view>

#include "despina/ir/builder.h"
#include "despina/ir/math.h"
#include "ir/evaluate.h"

namespace despina::cpu {
namespace {

using ir::Builder;
using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;

Value real_like(Builder& b, Value x, double value) {
  return b.constant(b.type(x), static_cast<int64_t>(ir::float_bits(value, b.type(x).scalar())));
}

Value fma(Builder& b, Value x, Value y, Value z) {
  return b.make(Opcode::Fma, b.type(x), {x, y, z});
}

/// base^x, where log2(base) is given. Unlike the language's own exponentials, it keeps its accuracy
/// for large arguments and reaches the subnormal numbers.
Value power_of(Builder& b, Value x, double log2_of_base) {
  const double high = static_cast<float>(log2_of_base);
  const double limit = 160 / log2_of_base;
  x = b.binary(Opcode::FMinNan, x, real_like(b, x, limit));
  x = b.binary(Opcode::FMaxNan, x, real_like(b, x, -limit));
  // Half of the exponent goes into each factor, so that neither leaves the normal range.
  const Value half = b.unary(Opcode::Floor, b.binary(Opcode::FMul, x, real_like(b, x, high / 2)));
  Value rest = fma(b, x, real_like(b, x, high), b.binary(Opcode::FMul, half, real_like(b, x, -2)));
  rest = fma(b, x, real_like(b, x, log2_of_base - high), rest);
  const Value shifted = b.binary(Opcode::FAdd, half, real_like(b, x, 0x1.8p23 + 127));
  const Value bits = b.make(Opcode::Bitcast, b.type(x).with(Scalar::I32), {shifted});
  const Value scale = b.make(Opcode::Bitcast, b.type(x),
                             {b.binary(Opcode::Shl, bits, b.constant(b.type(bits), 23))});
  return b.binary(Opcode::FMul, b.binary(Opcode::FMul, b.unary(Opcode::Exp2, rest), scale), scale);
}

Value exact_exp(Builder& b, Value x) {
  return power_of(b, x, std::numbers::log2e);
}

Value exact_exp2(Builder& b, Value x) {
  return power_of(b, x, 1);
}

template <Predicate kTest>
Value against_infinity(Builder& b, Value x) {
  const Value infinity = real_like(b, x, std::numeric_limits<double>::infinity());
  return b.compare(kTest, b.unary(Opcode::FAbs, x), infinity);
}

Value is_nan(Builder& b, Value x) {
  return b.compare(Predicate::Ne, x, x);
}

using Formula = Value (*)(Builder&, Value);

const std::map<std::string_view, Formula>& formulas() {
  static const std::map<std::string_view, Formula> table = {
      {"expf", exact_exp},
      {"fast_expf", ir::math::exp},
      {"exp2f", exact_exp2},
      {"logf", ir::math::log},
      {"fast_logf", ir::math::log},
      {"log2f", ir::math::log2},
      {"fast_log2f", ir::math::log2},
      {"sinf", ir::math::sin},
      {"fast_sinf", ir::math::sin},
      {"cosf", ir::math::cos},
      {"fast_cosf", ir::math::cos},
      {"tanhf", ir::math::tanh},
      {"fast_tanhf", ir::math::tanh},
      {"erff", ir::math::erf},
      {"rsqrtf", ir::math::rsqrt},
      {"rsqrt", ir::math::rsqrt},
      {"isnanf", is_nan},
      {"isnand", is_nan},
      {"isinff", against_infinity<Predicate::Eq>},
      {"isinfd", against_infinity<Predicate::Eq>},
      {"finitef", against_infinity<Predicate::Lt>},
      {"isfinited", against_infinity<Predicate::Lt>},
  };
  return table;
}

const std::map<std::string_view, Opcode>& operations() {
  static const std::map<std::string_view, Opcode> table = {
      {"floorf", Opcode::Floor},       {"floor", Opcode::Floor},
      {"ceilf", Opcode::Ceil},         {"ceil", Opcode::Ceil},
      {"truncf", Opcode::FTrunc},      {"trunc", Opcode::FTrunc},
      {"rintf", Opcode::Rint},         {"rint", Opcode::Rint},
      {"nearbyintf", Opcode::Rint},    {"nearbyint", Opcode::Rint},
      {"sqrtf", Opcode::SqrtExact},    {"sqrt", Opcode::SqrtExact},
      {"fsqrt_rn", Opcode::SqrtExact}, {"dsqrt_rn", Opcode::SqrtExact},
      {"fdiv_rn", Opcode::FDivExact},  {"ddiv_rn", Opcode::FDivExact},
      {"fabsf", Opcode::FAbs},         {"fabs", Opcode::FAbs},
      {"fmaf", Opcode::Fma},           {"fma", Opcode::Fma},
      {"fast_fdividef", Opcode::FDiv},
  };
  return table;
}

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
      if (op.code == Opcode::LibCall) replacement = spelt_out(op);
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

  Value spelt_out(const Op& op) {
    const ir::Type type = builder_.type(op.result());
    if (const auto found = operations().find(op.text); found != operations().end()) {
      return builder_.make(found->second, type, op.operands);
    }
    const auto found = formulas().find(op.text);
    if (found == formulas().end()) return {};
    const Value result = found->second(builder_, op.operands[0]);
    return builder_.type(result) == type ? result : builder_.make(Opcode::ZExt, type, {result});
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
