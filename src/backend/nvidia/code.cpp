#include "backend/nvidia/code.h"

#include "backend/nvidia/lift.h"
#include "backend/resources.h"
#include "emit/ptx.h"
#include "support/cache.h"
#include "support/record.h"

namespace despina::backend::nvidia {
namespace {

using support::put_field;
using support::put_number;
using support::take_field;
using support::take_number;

void put_launch_value(std::string& record, const ir::LaunchValue& value) {
  put_number(record, std::ssize(value.steps()));
  for (const auto& [kind, operand] : value.steps()) {
    put_number(record, static_cast<int64_t>(kind));
    put_number(record, operand);
  }
}

ir::LaunchValue take_launch_value(std::string_view& record) {
  std::vector<ir::LaunchValue::Step> steps(take_number<size_t>(record));
  for (ir::LaunchValue::Step& step : steps) {
    step = {take_number<ir::LaunchValue::Kind>(record), take_number<int64_t>(record)};
  }
  return ir::LaunchValue(std::move(steps));
}

void put_tensor_map(std::string& record, const ir::TensorMap& map) {
  put_number(record, map.element_bytes);
  put_number(record, map.swizzle_bytes);
  put_launch_value(record, map.base);
  put_number(record, std::ssize(map.axes));
  for (const auto& [extent, stride, box] : map.axes) {
    put_launch_value(record, extent);
    put_launch_value(record, stride);
    put_number(record, box);
  }
  put_number(record, static_cast<int64_t>(map.format));
  put_number(record, map.pads_with_nan ? 1 : 0);
}

ir::TensorMap take_tensor_map(std::string_view& record) {
  ir::TensorMap map{take_number<int>(record), take_number<int>(record), take_launch_value(record)};
  map.axes.resize(take_number<size_t>(record));
  for (ir::TensorMap::Axis& axis : map.axes) {
    axis = {take_launch_value(record), take_launch_value(record), take_number<int>(record)};
  }
  map.format = take_number<ir::TensorMap::Format>(record);
  map.pads_with_nan = take_number<bool>(record);
  return map;
}

}  // namespace

std::string Code::serialise() const {
  std::string record;
  for (const std::string* text : {&ptx, &entry, &architecture, &shared_uses}) {
    put_field(record, *text);
  }
  for (const int number : {threads, shared_bytes}) put_number(record, number);
  for (const bool flag : {line_info, has_anchor, is_persistent}) put_number(record, flag ? 1 : 0);
  put_number(record, std::ssize(parameter_types));
  for (const ir::Scalar type : parameter_types) put_number(record, static_cast<int64_t>(type));
  put_number(record, std::ssize(tensor_maps));
  for (const ir::TensorMap& map : tensor_maps) put_tensor_map(record, map);
  return record;
}

Code Code::deserialise(std::string_view bytes) {
  Code code;
  for (std::string* text : {&code.ptx, &code.entry, &code.architecture, &code.shared_uses}) {
    *text = take_field(bytes);
  }
  code.threads = take_number<int>(bytes);
  code.shared_bytes = take_number<int>(bytes);
  for (bool* flag : {&code.line_info, &code.has_anchor, &code.is_persistent}) {
    *flag = take_number<bool>(bytes);
  }
  code.parameter_types.resize(take_number<size_t>(bytes));
  for (ir::Scalar& type : code.parameter_types) type = take_number<ir::Scalar>(bytes);
  code.tensor_maps.resize(take_number<size_t>(bytes));
  for (ir::TensorMap& map : code.tensor_maps) map = take_tensor_map(bytes);
  return code;
}

Code code_of_threads(const ir::Function& threads, const Target& target, const Options& options) {
  emit::Ptx ptx = emit::ptx(threads, target, options, lift);
  const bool is_specific = ptx.architecture.ends_with('a');
  Code code{
      .ptx = std::move(ptx.text),
      .entry = std::move(ptx.entry),
      .architecture = is_specific ? ptx.architecture : "sm_" + std::to_string(target.capability),
      .threads = threads.threads,
      .shared_bytes = threads.shared_bytes(),
      .shared_uses = describe_shared_memory(threads),
      .line_info = options.line_info,
      .has_anchor = threads.anchor >= 0,
      .is_persistent = threads.is_persistent,
      .tensor_maps = threads.tensor_maps,
  };
  for (const ir::Value argument : threads.body.arguments) {
    code.parameter_types.push_back(threads.scalar(argument));
  }
  return code;
}

Code code_of(const Program& program, int capability, int ptx_limit) {
  const auto generate = [&] {
    const Target target = nvidia_target(capability, ptx_limit);
    return code_of_threads(program.threads(target), target, program.options()).serialise();
  };
  support::Hasher key;
  key.add("ptx").add(support::hex(program.digest())).add(capability).add(ptx_limit);
  return Code::deserialise(support::cache::load_or_make(key.finish(), generate));
}

}  // namespace despina::backend::nvidia
