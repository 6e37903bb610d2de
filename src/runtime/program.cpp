#include "runtime/program.h"

#include <algorithm>

#include "cpu/kernel.h"
#include "emit/ptx.h"
#include "gpu/lower.h"
#include "opt/optimise.h"
#include "opt/passes.h"
#include "runtime/cache.h"
#include "runtime/record.h"

namespace despina::runtime {
namespace {

void hash_values(Hasher& hasher, const ir::Function& function, const ir::Values& values) {
  hasher.add(std::ssize(values));
  for (const ir::Value value : values) {
    const ir::Type& type = function.type(value);
    hasher.add(value.id).add(static_cast<int64_t>(type.scalar())).add(type.rank());
    for (int axis = 0; axis < type.rank(); ++axis) hasher.add(type.axis_bits(axis));
  }
}

void hash_region(Hasher& hasher, const ir::Function& function, const ir::Region& region) {
  hash_values(hasher, function, region.arguments);
  hasher.add(std::ssize(region.ops));
  for (const ir::Op& op : region.ops) {
    hasher.add(static_cast<int64_t>(op.code)).add(static_cast<int64_t>(op.location)).add(op.text);
    hasher.add(std::ssize(op.operands)).add(std::ssize(op.attributes));
    for (const ir::Value operand : op.operands) hasher.add(operand.id);
    for (const int64_t attribute : op.attributes) hasher.add(attribute);
    hash_values(hasher, function, op.results);
    for (const ir::Region& inner : op.regions) hash_region(hasher, function, inner);
  }
}

Digest digest_of(const ir::Function& function, const Options& options) {
  Hasher hasher = cache::key_for_this_build("program");
  // Naming every field makes a new one a compile error here, rather than a stale kernel.
  const auto [warps, stages, registers, fusion, line_info, tensor_maps, persistent, wide] = options;
  hasher.add(wide ? 1 : 0);
  hasher.add(tensor_maps ? 1 : 0).add(persistent == true ? 1 : 0).add(persistent == false ? 1 : 0);
  hasher.add(warps).add(stages).add(registers).add(fusion ? 1 : 0).add(line_info ? 1 : 0);
  hasher.add(function.name).add(std::ssize(function.parameters));
  for (const auto& [name, divisibility, non_negative, is_apart] : function.parameters) {
    hasher.add(name).add(divisibility).add(non_negative ? 1 : 0).add(is_apart ? 1 : 0);
  }
  hasher.add(std::ssize(function.names)).add(std::ssize(function.positions));
  for (const std::string& name : function.names) hasher.add(name);
  for (const auto& [file, within, line, column, caller] : function.positions) {
    hasher.add(file).add(within).add(line).add(column).add(static_cast<int64_t>(caller));
  }
  hash_region(hasher, function, function.body);
  return hasher.finish();
}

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
}

ir::TensorMap take_tensor_map(std::string_view& record) {
  ir::TensorMap map{take_number<int>(record), take_number<int>(record), take_launch_value(record)};
  map.axes.resize(take_number<size_t>(record));
  for (ir::TensorMap::Axis& axis : map.axes) {
    axis = {take_launch_value(record), take_launch_value(record), take_number<int>(record)};
  }
  return map;
}

}  // namespace

std::string GpuCode::serialise() const {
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

GpuCode GpuCode::deserialise(std::string_view bytes) {
  GpuCode code;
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

GpuCode gpu_code_of(const ir::Function& threads, const Target& target, const Options& options) {
  emit::Ptx ptx = emit::ptx(threads, target, options);
  const bool is_specific = ptx.architecture.ends_with('a');
  GpuCode code{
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

void require_shared_memory(int bytes, int limit, const std::string& uses) {
  if (bytes <= limit) return;
  throw OutOfResources("shared memory", bytes, limit,
                       "Its largest uses are:\n" + uses + "Use smaller tiles or fewer num_stages.");
}

std::string describe_shared_memory(const ir::Function& threads) {
  constexpr size_t kMostShown = 6;
  std::vector<ir::SharedBuffer> buffers = threads.buffers;
  std::ranges::stable_sort(buffers, std::greater(), &ir::SharedBuffer::bytes);
  buffers.resize(std::min(buffers.size(), kMostShown));
  std::string text;
  for (const ir::SharedBuffer& buffer : buffers) {
    text += "  " + std::to_string(buffer.bytes) + " bytes for " + buffer.purpose;
    const std::vector<SourceFrame> frames = threads.frames(buffer.location);
    if (!frames.empty()) text += ", at " + frames[0].file + ":" + std::to_string(frames[0].line);
    text += "\n";
  }
  return text;
}

Program::Program(ir::Function tiles, const Options& options)
    : tiles_(std::move(tiles)), options_(options) {
  if (options.wide_offsets) {
    opt::widen_offsets(tiles_);
  } else {
    // Only Despina's own launch, which passes tensor maps too, is sure to check them.
    offset_bounds_ = analysis::OffsetBounds(tiles_, options.tensor_maps);
  }
  digest_ = digest_of(tiles_, options);
}

Effects Program::effects() const {
  Effects effects = effects_of(tiles_);
  effects.offsets = offset_bounds_;
  return effects;
}

ir::Function Program::optimised() const {
  ir::Function function = tiles_;
  offset_bounds_.mark(function);
  opt::optimise(function);
  return function;
}

ir::Function Program::threads(const Target& target) const {
  return gpu::lower(optimised(), target, options_);
}

GpuCode Program::gpu_code(int capability, int ptx_limit) const {
  const auto generate = [&] {
    const Target target = nvidia_target(capability, ptx_limit);
    return gpu_code_of(threads(target), target, options_).serialise();
  };
  const Digest key = Hasher().add("ptx").add(hex(digest_)).add(capability).add(ptx_limit).finish();
  return GpuCode::deserialise(cache::load_or_make(key, generate));
}

std::string Program::llvm() const {
  return cpu::emit_llvm(optimised(), options_);
}

std::string Program::cpu_object() const {
  const Digest key = Hasher().add("cpu").add(hex(digest_)).add(cpu::host_key()).finish();
  return cache::load_or_make(key, [this] { return cpu::assemble(llvm()); });
}

}  // namespace despina::runtime
