#include "front/program.h"

#include <utility>

#include "front/authored.h"
#include "front/prune.h"
#include "front/steps.h"

namespace despina::front {

Program::Program(std::string name, bool checks_overflow) : checks_overflow_(checks_overflow) {
  function_.name = std::move(name);
}

Tensor Program::add_parameter(ir::Parameter parameter, DType dtype) {
  const ir::Value value = function_.add_parameter(std::move(parameter), dtype.scalar());
  arguments_.insert(value);
  return {value, dtype};
}

ir::Values Program::open_region(std::span<const ir::Type> argument_types) {
  ir::Values arguments = builder_.open_region(argument_types);
  arguments_.insert(arguments.begin(), arguments.end());
  return arguments;
}

void Program::enter_function(const std::string& file, const std::string& name) {
  open_calls_.push_back(function_.add_location({file, name}, builder_.location()));
  builder_.set_location(open_calls_.back());
}

void Program::leave_function() {
  ensure(!open_calls_.empty(), "no function was entered");
  builder_.set_location(function_.positions[static_cast<size_t>(open_calls_.back())].caller);
  open_calls_.pop_back();
}

void Program::move_to(int line, int column) {
  ir::SourcePosition position = function_.positions[static_cast<size_t>(builder_.location())];
  if (position.line == line && position.column == column) return;
  position.line = line;
  position.column = column;
  builder_.set_location(static_cast<ir::Location>(function_.positions.size()));
  function_.positions.push_back(position);
}

RegionId Program::set_aside(ir::Region region) {
  closed_regions_.push_back(std::move(region));
  return static_cast<RegionId>(closed_regions_.size() - 1);
}

ir::Region Program::take(RegionId id, const Tensors& yielded) {
  ir::Region region = std::move(closed_regions_.at(static_cast<size_t>(id)));
  region.yielded() = values_of(yielded);
  return region;
}

void Program::replace(ir::Value value, ir::Value replacement) {
  replacements_.resize(value_count());
  replacements_[value.id] = replacement;
}

ir::Value Program::replacement_of(ir::Value value) const {
  while (value.id < replacements_.size() && replacements_[value.id])
    value = replacements_[value.id];
  return value;
}

ir::Function Program::finish() {
  builder_.finish();
  ir::walk(function_.body, [&](ir::Op& op) {
    for (ir::Value& operand : op.operands) operand = replacement_of(operand);
  });
  prune_unused_results(function_);
  allow_negative_steps(function_);
  if (function_.level() == ir::Level::Scheduled) finish_authored(function_);
  return std::move(function_);
}

std::string text_of(const Shape& shape) {
  std::string text;
  for (const int64_t dim : shape) text += (text.empty() ? "" : ", ") + std::to_string(dim);
  return "[" + text + "]";
}

std::string describe(const Program& program, Tensor tensor) {
  const ir::Type type = program.type(tensor);
  return tensor.dtype.text() + (type.is_tile() ? text_of(type.shape()) : "");
}

ir::Values values_of(const Tensors& tensors) {
  ir::Values values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) values.push_back(tensor.value);
  return values;
}

std::vector<ir::Type> types_of(const Program& program, const Tensors& tensors) {
  std::vector<ir::Type> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(program.type(tensor));
  return types;
}

Tensors typed_like(const ir::Values& values, Tensors like) {
  for (size_t index = 0; index < like.size(); ++index) like[index].value = values.at(index);
  return like;
}

}  // namespace despina::front
