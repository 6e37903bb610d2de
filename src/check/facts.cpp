#include "check/facts.h"

#include <algorithm>
#include <span>

#include "check/interpret.h"
#include "check/interpreter/faults.h"
#include "despina/ir/builder.h"
#include "despina/ir/text.h"
#include "opt/access.h"

namespace despina::check {
namespace {

using Elements = std::span<const uint64_t>;

std::string false_along(int axis, const opt::Facts& facts, const ir::Type& type,
                        Elements elements) {
  const opt::AxisFacts& claimed = facts.axes[axis];
  for (size_t index = 0; index < elements.size(); ++index) {
    const auto place =
        static_cast<int64_t>(type.is_tile() ? interpreter::coordinate(type, axis, index) : 0);
    const size_t before = place == 0 ? index : index - (size_t{1} << type.axis_shift(axis));
    const uint64_t rise = ir::truncated(elements[index] - elements[before], type.scalar());
    if (place % claimed.contiguity == 0) {
      if (elements[index] % claimed.divisibility != 0) {
        return "divisibility " + std::to_string(claimed.divisibility);
      }
    } else if (rise != ir::truncated(facts.step, type.scalar())) {
      return "contiguity " + std::to_string(claimed.contiguity);
    }
    if (place % claimed.constancy != 0 && rise != 0) {
      return "constancy " + std::to_string(claimed.constancy);
    }
  }
  return {};
}

std::string false_claim(const opt::Facts& facts, const ir::Type& type, Elements elements) {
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

}  // namespace

std::string false_fact(const ir::Function& function, const HostLaunch& launch) {
  const opt::AccessAnalysis analysis(function);
  std::string found;
  InterpretOptions options;
  options.observe = [&](ir::Value value, Elements elements) {
    if (!found.empty()) return;
    found = false_claim(analysis[value], function.type(value), elements);
    if (found.empty()) return;
    const ir::Op* const definition = ir::definitions(function)[value.id];
    found += " is false of ";
    found += definition != nullptr ? ir::print(function, *definition)
                                   : "an argument of type " + function.type(value).text();
  };
  interpret(function, launch, options);
  return found;
}

}  // namespace despina::check
