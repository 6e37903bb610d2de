#include "backend/nvidia/code.h"

#include "backend/nvidia/lift.h"
#include "backend/nvidia/self_tests.h"
#include "backend/resources.h"
#include "emit/ptx.h"
#include "gpu/tensor_memory.h"
#include "ir/cluster.h"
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
  for (const auto& [extent, stride, box, step, lower, upper] : map.axes) {
    put_launch_value(record, extent);
    put_launch_value(record, stride);
    for (const int number : {box, step, lower, upper}) put_number(record, number);
  }
  put_number(record, static_cast<int64_t>(map.format));
  put_number(record, map.pads_with_nan ? 1 : 0);
  put_number(record, map.is_im2col ? 1 : 0);
}

ir::TensorMap take_tensor_map(std::string_view& record) {
  ir::TensorMap map{take_number<int>(record), take_number<int>(record), take_launch_value(record)};
  map.axes.resize(take_number<size_t>(record));
  for (ir::TensorMap::Axis& axis : map.axes) {
    axis = {take_launch_value(record), take_launch_value(record)};
    for (int* number : {&axis.box, &axis.step, &axis.lower, &axis.upper}) {
      *number = take_number<int>(record);
    }
  }
  map.format = take_number<ir::TensorMap::Format>(record);
  map.pads_with_nan = take_number<bool>(record);
  map.is_im2col = take_number<bool>(record);
  return map;
}

Paths paths_taken(const ir::Function& threads, const Target& target) {
  using ir::Opcode;
  Paths paths = threads.cluster > 1 ? only(Path::Clusters) : 0;
  if (threads.has_pairs) paths |= only(Path::BlockPairs);
  ir::walk(threads.body, [&](const ir::Op& op) {
    if (op.code == Opcode::MmaSync || op.code == Opcode::LoadMatrix) paths |= only(Path::TuringMma);
    if (op.code == Opcode::TensorLoad || op.code == Opcode::TensorStore) paths |= only(Path::Tma);
    if (op.code == Opcode::Tcgen05Alloc) paths |= only(Path::TensorMemory);
    const bool has_scales =
        op.code == Opcode::Tcgen05Mma && op.attribute<ir::TmemKind>(0) >= ir::TmemKind::MxF8;
    if (has_scales || op.code == Opcode::MmaScaled || op.code == Opcode::WidenToBf16)
      paths |= only(Path::BlockScales);
  });
  return paths & paths_of(target);
}

Code cached_code(const Program& program, const Target& target) {
  const auto generate = [&] {
    return code_of_threads(program.threads(target), target, program.options()).serialise();
  };
  support::Hasher key;
  key.add("ptx").add(support::hex(program.digest())).add(target.capability).add(target.ptx_limit);
  key.add(paths_of(target));
  return Code::deserialise(support::cache::load_or_make(key.finish(), generate));
}

/// Its author has chosen the instructions, so there is no older path to take.
Code code_as_authored(const Program& program, const Target& target) {
  Code code = cached_code(program, target);
  const int capability = target.capability;
  const Paths failed = failing_paths(capability, code.paths & untried_paths(capability));
  for (const Path path : kPaths) {
    if ((code.paths & (failed | withheld_paths(capability)) & only(path)) == 0) continue;
    throw ToolError(
        code.entry + " is written in Gluon and needs " + std::string(name_of(path)) +
        ((failed & only(path)) != 0
             ? ", which fails its self-test on this GPU; `despina doctor` tries it again"
             : ", which DESPINA_DISABLE turns off"));
  }
  return code;
}

/// Blocks wait for their tensor memory. If more fitted on a multiprocessor than it can serve, two
/// clusters might each hold the columns that the other's last block waits for.
int shared_bytes_to_take(const ir::Function& threads, const Target& target) {
  const int columns = gpu::reserved_columns(threads);
  if (threads.cluster == 1 || columns == 0) return threads.shared_bytes();
  const int too_many = gpu::kTmemColumns / columns + 1;
  return std::max(threads.shared_bytes(), target.shared_budget(too_many) + 1);
}

}  // namespace

std::string Code::serialise() const {
  std::string record;
  for (const std::string* text : {&ptx, &entry, &architecture, &shared_uses}) {
    put_field(record, *text);
  }
  for (const int number : {threads, shared_bytes, tensor_columns, blocks, joined})
    put_number(record, number);
  put_number(record, paths);
  for (const bool flag : {line_info, has_anchor, is_persistent, is_split})
    put_number(record, flag ? 1 : 0);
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
  code.tensor_columns = take_number<int>(bytes);
  code.blocks = take_number<int>(bytes);
  code.joined = take_number<int>(bytes);
  code.paths = take_number<Paths>(bytes);
  for (bool* flag : {&code.line_info, &code.has_anchor, &code.is_persistent, &code.is_split}) {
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
      .shared_bytes = shared_bytes_to_take(threads, target),
      .shared_uses = describe_shared_memory(threads),
      .line_info = options.line_info,
      .has_anchor = threads.anchor >= 0,
      .is_persistent = threads.is_persistent,
      .is_split = threads.is_split,
      .tensor_maps = threads.tensor_maps,
      .tensor_columns = gpu::reserved_columns(threads),
      .blocks = ir::blocks_in_program(threads),
      .joined = threads.joins_programs ? threads.cluster : 1,
      .paths = paths_taken(threads, target),
  };
  std::erase_if(code.tensor_maps, [](const ir::TensorMap& map) { return map.is_described; });
  for (const ir::Value argument : threads.body.arguments) {
    code.parameter_types.push_back(threads.scalar(argument));
  }
  return code;
}

Target usable_target(int capability, int ptx_limit) {
  return without(nvidia_target(capability, ptx_limit), withheld_paths(capability));
}

Code code_of(const Program& program, int capability, int ptx_limit, bool may_try_paths) {
  if (program.tiles().level() == ir::Level::Scheduled) {
    return code_as_authored(program, nvidia_target(capability, ptx_limit));
  }
  const Paths untried = untried_paths(capability);
  Target target = without(usable_target(capability, ptx_limit), may_try_paths ? 0 : untried);
  for (;;) {
    Code code = cached_code(program, target);
    const Paths failed = failing_paths(capability, code.paths & untried);
    if (failed == 0) return code;
    target = without(target, failed);
  }
}

}  // namespace despina::backend::nvidia
