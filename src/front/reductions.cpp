// Reductions and scans. Their regions end up as straight, pure scalar code, because a target runs
// them in any order, for many elements at once, and sometimes on elements that it then discards.

#include <algorithm>
#include <iterator>

#include "front/control.h"
#include "front/operations.h"
#include "front/scalarise.h"
#include "front/vectorise.h"

namespace despina::front {
namespace {

using namespace ir;

void check_types(const Program& program, const Tensors& inputs, const Tensors& combined) {
  if (combined.size() != inputs.size()) {
    throw CompileError("the combining function must return " + std::to_string(inputs.size()) +
                       " values, one for each input, not " + std::to_string(combined.size()));
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!program.type(inputs[index]).same_shape(program.type(inputs.front()))) {
      throw CompileError("tiles that are combined together must have one shape, unlike " +
                         describe(program, inputs.front()) + " and " +
                         describe(program, inputs[index]));
    }
    if (combined[index].dtype != inputs[index].dtype || program.type(combined[index]).size() != 1) {
      throw CompileError("the combining function must return the type that it takes, " +
                         inputs[index].dtype.text() + ", not " +
                         describe(program, combined[index]));
    }
  }
}

/// Turns branches into selects, and small tiles into scalars.
Region straightened(Program& program, Region region) {
  Builder& builder = program.builder();
  const auto is_plain = [&](const Op& op) {
    return op.code != Opcode::If && (op.results.empty() || !builder.type(op.result()).is_tile());
  };
  if (std::ranges::all_of(region.ops, is_plain)) return region;
  region = with_small_tiles_as_scalars(program, region);
  std::vector<Type> types;
  types.reserve(region.arguments.size());
  for (const Value argument : region.arguments) types.push_back(builder.type(argument));
  const Values arguments = builder.open_region(types);
  return builder.close_region(vectorise(program, region, arguments));
}

/// Takes the assertions out of the region and returns them. In their place `op` combines one more
/// i32: the number, counted from 1, of an assertion that failed on the way to each result.
std::vector<Op> defer_assertions(Builder& builder, Op& op) {
  Region& region = op.regions.front();
  std::vector<Op> assertions;
  std::ranges::copy_if(region.ops, std::back_inserter(assertions),
                       [](const Op& inner) { return inner.code == Opcode::Assert; });
  if (assertions.empty()) return assertions;
  op.operands.push_back(builder.constant(builder.type(op.operands.front()).with(Scalar::I32), 0));

  const Values earlier = builder.open_region(std::vector<Type>(2, Scalar::I32));
  Values yielded = region.yielded();
  for (Op& inner : region.ops) {
    if (inner.code != Opcode::Assert && inner.code != Opcode::Yield)
      builder.append(std::move(inner));
  }
  Value failed = builder.binary(Opcode::MaxS, earlier[0], earlier[1]);
  for (size_t index = 0; index < assertions.size(); ++index) {
    const Value number = builder.constant(Scalar::I32, static_cast<int64_t>(index) + 1);
    failed = builder.select(assertions[index].operands.front(), failed, number);
  }
  yielded.push_back(failed);
  region.ops = builder.close_region(std::move(yielded)).ops;
  region.arguments.insert(region.arguments.begin() + std::ssize(region.arguments) / 2, earlier[0]);
  region.arguments.push_back(earlier[1]);
  return assertions;
}

Tensors combine_along(Program& program, Op op, const Tensors& inputs, RegionId combine,
                      const Tensors& combined) {
  check_types(program, inputs, combined);
  Builder& builder = program.builder();
  op.attributes.front() = checked_axis(op.attributes.front(), program.type(inputs.at(0)).rank());
  op.operands = values_of(inputs);
  op.regions.push_back(straightened(program, program.take(combine, combined)));
  std::vector<Op> assertions = defer_assertions(builder, op);

  std::vector<Type> types;
  for (const Value operand : op.operands) {
    const Type type = builder.type(operand);
    types.push_back(op.code == Opcode::Reduce ? type.without_axis(op.attribute<int>(0)) : type);
  }
  const Values results = builder.add(std::move(op), types);
  int64_t number = 0;
  for (Op& assertion : assertions) {
    const Value failure = builder.constant(types.back(), ++number);
    assertion.operands = {builder.compare(Predicate::Ne, results.back(), failure)};
    builder.append(std::move(assertion));
  }
  return typed_like(results, inputs);
}

}  // namespace

Tensors make_reduce(Program& program, const Tensors& inputs, int64_t axis, RegionId combine,
                    const Tensors& combined) {
  return combine_along(program, {.code = Opcode::Reduce, .attributes = {axis}}, inputs, combine,
                       combined);
}

Tensors make_scan(Program& program, const Tensors& inputs, int64_t axis, bool reverse,
                  RegionId combine, const Tensors& combined) {
  return combine_along(program, {.code = Opcode::Scan, .attributes = {axis, reverse ? 1 : 0}},
                       inputs, combine, combined);
}

}  // namespace despina::front
