#include "check/facts.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "analysis/access.h"
#include "analysis/address_form.h"
#include "check/interpret.h"
#include "check/interpreter/faults.h"
#include "despina/ir/builder.h"
#include "despina/ir/text.h"

namespace despina::check {
namespace {

using Elements = std::span<const uint64_t>;

/// Between aligned runs, an integer may have wrapped before it was widened.
bool is_step(uint64_t rise, int64_t step, ir::Scalar scalar, bool is_in_aligned_run) {
  const uint64_t error = ir::truncated(rise - step, scalar);
  return (is_in_aligned_run ? error : ir::truncated(error, ir::Scalar::I32)) == 0;
}

std::string false_along(int axis, const analysis::Facts& facts, const ir::Type& type,
                        Elements elements) {
  const analysis::AxisFacts& claimed = facts.axes[axis];
  const int64_t aligned_run =
      std::max<int64_t>(claimed.divisibility / std::max<int64_t>(facts.step, 1), 1);
  for (size_t index = 0; index < elements.size(); ++index) {
    const auto place =
        static_cast<int64_t>(type.is_tile() ? interpreter::coordinate(type, axis, index) : 0);
    const size_t before = place == 0 ? index : index - (size_t{1} << type.axis_shift(axis));
    const uint64_t rise = ir::truncated(elements[index] - elements[before], type.scalar());
    if (place % claimed.contiguity == 0) {
      if (elements[index] % claimed.divisibility != 0) {
        return "divisibility " + std::to_string(claimed.divisibility);
      }
    } else if (!is_step(rise, facts.step, type.scalar(), place % aligned_run != 0)) {
      return "contiguity " + std::to_string(claimed.contiguity);
    }
    if (place % claimed.constancy != 0 && rise != 0) {
      return "constancy " + std::to_string(claimed.constancy);
    }
  }
  return {};
}

std::string false_claim(const analysis::Facts& facts, const ir::Type& type, Elements elements) {
  if (ir::is_float(type.scalar())) return {};
  for (int axis = 0; axis < std::ssize(facts.axes); ++axis) {
    const std::string claim = false_along(axis, facts, type, elements);
    if (!claim.empty()) return claim + " along axis " + std::to_string(axis);
  }
  const auto is_negative = [&](uint64_t bits) {
    return ir::sign_extended(bits, type.scalar()) < 0;
  };
  const bool has_sign = type.scalar() != ir::Scalar::I1;
  if (facts.non_negative && has_sign && std::ranges::any_of(elements, is_negative)) {
    return "non-negativity";
  }
  return {};
}

/// Follows the results of divisions by zero, which are unspecified, so no fact is owed of them.
/// The optimiser may have moved such a division out of code that never runs.
class UnspecifiedValues {
 public:
  explicit UnspecifiedValues(const ir::Function& function)
      : definitions_(ir::definitions(function)),
        has_held_zero_(function.types.size()),
        is_unspecified_(function.types.size()) {}

  /// Takes each value as it is computed, and returns whether it is one.
  bool observe(ir::Value value, Elements elements) {
    if (std::ranges::count(elements, 0) != 0) has_held_zero_[value.id] = true;
    const ir::Op* const op = definitions_[value.id];
    if (op == nullptr) return false;
    const bool divides = op->code >= ir::Opcode::DivS && op->code <= ir::Opcode::RemU;
    const bool inherits = std::ranges::any_of(
        op->operands, [&](ir::Value operand) -> bool { return is_unspecified_[operand.id]; });
    is_unspecified_[value.id] = inherits || (divides && has_held_zero_[op->operands[1].id]);
    return is_unspecified_[value.id];
  }

 private:
  std::vector<const ir::Op*> definitions_;
  std::vector<bool> has_held_zero_;
  std::vector<bool> is_unspecified_;
};

std::string false_range(analysis::Range range, ir::Scalar scalar, Elements elements) {
  const auto lies_in_range = [&](uint64_t bits) {
    const int64_t value = ir::sign_extended(bits, scalar);
    return value >= range.low && value <= range.high;
  };
  if (std::ranges::all_of(elements, lies_in_range)) return {};
  return "the range from " + std::to_string(range.low) + " to " + std::to_string(range.high);
}

/// Holds tiles against their strides, where those follow from the arguments alone.
class StrideChecker {
 public:
  StrideChecker(const ir::Function& function, const HostLaunch& launch)
      : function_(function), launch_(launch), definitions_(ir::definitions(function)) {}

  std::string false_stride(ir::Value value, Elements elements) const {
    const ir::Type& type = function_.type(value);
    for (int axis = 0; axis < type.rank() && !ir::is_float(type.scalar()); ++axis) {
      const std::optional<uint32_t> stride = stride_of(value, type.axis_mask(axis));
      const size_t gap = size_t{1} << type.axis_shift(axis);
      for (size_t index = 0; stride && index < elements.size(); ++index) {
        if (interpreter::coordinate(type, axis, index) == 0) continue;
        if (static_cast<uint32_t>(elements[index] - elements[index - gap]) == *stride) continue;
        return "the stride " + std::to_string(*stride) + " along axis " + std::to_string(axis);
      }
    }
    return {};
  }

 private:
  /// Modulo 2^32.
  std::optional<uint32_t> stride_of(ir::Value value, uint32_t bits) const {
    const auto stride = analysis::AddressReader(function_, definitions_).stride_of(value, bits);
    if (!stride) return std::nullopt;
    const ir::Values& parameters = function_.body.arguments;
    auto product = static_cast<uint32_t>(stride->constant);
    for (const ir::Value factor : stride->factors) {
      const auto parameter = std::ranges::find(parameters, factor);
      if (parameter == parameters.end()) return std::nullopt;
      product *= static_cast<uint32_t>(launch_.arguments[parameter - parameters.begin()]);
    }
    return product;
  }

  const ir::Function& function_;
  const HostLaunch& launch_;
  const std::vector<const ir::Op*> definitions_;
};

}  // namespace

std::string false_fact(const ir::Function& function, const HostLaunch& launch) {
  const analysis::AccessAnalysis analysis(function);
  const StrideChecker strides(function, launch);
  std::string claim;
  ir::Value subject;
  UnspecifiedValues unspecified(function);
  InterpretOptions options;
  options.observe = [&](ir::Value value, Elements elements) {
    if (!claim.empty() || unspecified.observe(value, elements)) return;
    claim = false_range(analysis.ranges()[value], function.scalar(value), elements);
    if (claim.empty()) claim = false_claim(analysis[value], function.type(value), elements);
    if (claim.empty()) claim = strides.false_stride(value, elements);
    subject = value;
  };
  interpret(function, launch, options);
  if (claim.empty()) return {};

  const ir::Op* const definition = ir::definitions(function)[subject.id];
  if (definition == nullptr) {
    return claim + " is false of an argument of type " + function.type(subject).text();
  }
  return claim + " is false of " + ir::print(function, *definition);
}

}  // namespace despina::check
