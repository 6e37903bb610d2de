#include "front/control.h"

#include "front/operations.h"
#include "front/vectorise.h"

namespace despina::front {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Region;
using ir::Type;

/// Finishes a loop whose regions end their arguments with one for each of `initial`. What the body
/// hands back unchanged is read straight from outside, where the analyses know most about it.
Tensors add_loop(Program& program, Op loop, const Tensors& initial, const Tensors& next) {
  ensure(initial.size() == next.size(), "a loop must yield all that it carries");
  std::vector<ir::Values> arguments;
  for (Region& region : loop.regions) {
    const auto first = region.arguments.end() - std::ssize(initial);
    arguments.emplace_back(first, region.arguments.end());
    region.arguments.erase(first, region.arguments.end());
  }
  std::vector<size_t> carried;
  std::vector<Type> types;
  for (size_t index = 0; index < initial.size(); ++index) {
    const ir::Value start = initial[index].value;
    if (next[index].value == arguments.back()[index] || next[index].value == start) {
      for (const ir::Values& list : arguments) program.replace(list[index], start);
      continue;
    }
    carried.push_back(index);
    types.push_back(program.type(initial[index]));
    loop.operands.push_back(start);
    loop.regions.back().yielded().push_back(next[index].value);
    for (size_t region = 0; region < arguments.size(); ++region) {
      loop.regions[region].arguments.push_back(arguments[region][index]);
    }
  }
  const ir::Values values = program.builder().add(std::move(loop), types);
  Tensors results = initial;
  for (size_t index = 0; index < carried.size(); ++index) {
    results[carried[index]].value = values[index];
  }
  return results;
}

}  // namespace

Tensors open_region(Program& program, const Tensors& like) {
  return typed_like(program.open_region(types_of(program, like)), like);
}

RegionId close_region(Program& program) {
  return program.set_aside(program.builder().close_region({}));
}

void inline_region(Program& program, RegionId region) {
  std::vector<Op> ops = program.take(region, {}).ops;
  ops.pop_back();
  for (Op& op : ops) program.builder().append(std::move(op));
}

Tensor as_condition(Program& program, Tensor tensor) {
  if (program.type(tensor).size() != 1) {
    throw CompileError("a condition must be a scalar, but this is " + describe(program, tensor) +
                       "; use tl.where or a mask to choose for each element");
  }
  return cast(program, reshape(program, tensor, {}), Element::Int1);
}

Tensors make_if(Program& program, Tensor condition, RegionId then_region,
                const Tensors& then_values, RegionId else_region, const Tensors& else_values) {
  Op op{.code = Opcode::If, .operands = {condition.value}};
  op.regions.push_back(program.take(then_region, then_values));
  op.regions.push_back(program.take(else_region, else_values));
  return typed_like(program.builder().add(std::move(op), types_of(program, then_values)),
                    then_values);
}

Tensors loop_bounds(Program& program, Tensor start, Tensor stop, Tensor step) {
  Tensors bounds = {start, stop, step};
  DType seen = Element::Int1;
  for (const Tensor& bound : bounds) {
    if (!bound.dtype.is_integer() || program.type(bound).size() != 1) {
      throw CompileError("a loop's start, stop and step must be scalar integers, but one is " +
                         describe(program, bound));
    }
    seen = promote(seen, bound.dtype, false);
  }
  const bool wide = seen.bits() == 64 || seen == Element::UInt32;
  for (Tensor& bound : bounds) {
    bound = cast(program, reshape(program, bound, {}), wide ? Element::Int64 : Element::Int32);
  }
  bounds.push_back(cast(program, bounds.front(), seen));
  return bounds;
}

Tensors make_for(Program& program, const Tensors& bounds, const Shape& attributes, RegionId body,
                 const Tensors& initial, const Tensors& next) {
  Op loop{.code = Opcode::For, .operands = values_of(bounds), .attributes = attributes};
  loop.regions.push_back(program.take(body, {}));
  return add_loop(program, std::move(loop), initial, next);
}

Tensors make_while(Program& program, RegionId test, Tensor condition, RegionId body,
                   const Tensors& initial, const Tensors& next) {
  Op loop{.code = Opcode::While};
  loop.regions.push_back(program.take(test, {condition}));
  ir::Values& arguments = loop.regions.emplace_back(program.take(body, {})).arguments;
  while (arguments.size() < initial.size()) {
    const Type type = program.type(initial[arguments.size()]);
    arguments.push_back(program.builder().function().new_value(type));
  }
  return add_loop(program, std::move(loop), initial, next);
}

Tensors map_region(Program& program, const Tensors& inputs, RegionId region,
                   const Tensors& outputs) {
  return typed_like(vectorise(program, program.take(region, outputs), values_of(inputs)), outputs);
}

}  // namespace despina::front
