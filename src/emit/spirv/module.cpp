#include "emit/spirv/module.h"

#include <cstring>

#include "despina/error.h"
#include "despina/ir/builder.h"

namespace despina::emit::spv {
namespace {

using ir::Scalar;

void append(Words& section, Code code, std::initializer_list<uint32_t> head,
            const Words& tail = {}) {
  const size_t length = 1 + head.size() + tail.size();
  if (length > UINT16_MAX) throw CompileError("SPIR-V takes no text of more than 65,000 bytes");
  section.push_back(static_cast<uint32_t>(length << 16) | static_cast<uint32_t>(code));
  section.insert(section.end(), head);
  section.insert(section.end(), tail.begin(), tail.end());
}

Words literal(std::string_view text) {
  Words words(text.size() / sizeof(uint32_t) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

Module::Module()
    : library_(new_id()), capabilities_{kAddresses, kKernel, kInt64, kSubgroupDispatch} {}

void Module::decorate(Id target, const Words& decoration) {
  append(decorations_, Code::Decorate, {target}, decoration);
}

Id Module::declare(Code code, Words operands, Id result_type) {
  Words key = operands;
  key.insert(key.end(), {static_cast<uint32_t>(code), result_type});
  Id& id = declared_[std::move(key)];
  if (id != 0) return id;
  id = new_id();
  operands.insert(operands.begin(), id);
  if (result_type != 0) operands.insert(operands.begin(), result_type);
  append(declarations_, code, {}, operands);
  return id;
}

Id Module::type(Scalar scalar) {
  Id& id = scalar_types_[static_cast<size_t>(scalar)];
  if (id != 0) return id;
  const auto bits = static_cast<uint32_t>(ir::bit_width(scalar));
  if (bits == 8) require(kInt8);
  if (bits == 16) require(kInt16);
  if (scalar == Scalar::F64) require(kFloat64);
  if (scalar == Scalar::I1) return id = declare(Code::TypeBool, {});
  if (scalar == Scalar::F32 || scalar == Scalar::F64) return id = declare(Code::TypeFloat, {bits});
  return id = declare(Code::TypeInt, {bits, 0});
}

Id Module::vector_type(Scalar scalar, size_t count) {
  if (count == 1) return type(scalar);
  return declare(Code::TypeVector, {type(scalar), static_cast<uint32_t>(count)});
}

Id Module::pointer_type(StorageClass storage, Id pointee) {
  return declare(Code::TypePointer, {storage, pointee});
}

Id Module::constant(Scalar scalar, uint64_t bits) {
  bits = ir::truncated(bits, scalar);
  if (scalar == Scalar::I1) {
    return declare(bits != 0 ? Code::ConstantTrue : Code::ConstantFalse, {}, type(scalar));
  }
  Words words = {static_cast<uint32_t>(bits)};
  if (ir::bit_width(scalar) == 64) words.push_back(static_cast<uint32_t>(bits >> 32));
  return declare(Code::Constant, std::move(words), type(scalar));
}

Id Module::global_variable(StorageClass storage, Id value_type, Id initial) {
  const Id pointer = pointer_type(storage, value_type);
  const Id id = new_id();
  append(declarations_, Code::Variable, {pointer, id, storage},
         initial != 0 ? Words{initial} : Words{});
  return id;
}

Id Module::built_in(BuiltIn which, Id value_type) {
  Id& variable = built_ins_[which];
  if (variable == 0) {
    variable = global_variable(kInput, value_type);
    decorate(variable, {kBuiltIn, which});
    decorate(variable, {kConstant});
  }
  return compute(Code::Load, value_type, {variable});
}

Id Module::byte_array(uint32_t count) {
  return declare(Code::TypeArray, {type(Scalar::I8), i32(count)});
}

Id Module::shared_bytes(uint32_t count) {
  const Id variable = global_variable(kWorkgroupStorage, byte_array(count));
  decorate(variable, {kAlignment, 16});
  return variable;
}

Id Module::string(std::string_view text) {
  Words bytes;
  for (const char byte : text) bytes.push_back(constant(Scalar::I8, static_cast<uint8_t>(byte)));
  bytes.push_back(constant(Scalar::I8, 0));
  const Id array = byte_array(static_cast<uint32_t>(bytes.size()));
  const Id variable =
      global_variable(kUniformConstant, array, declare(Code::ConstantComposite, bytes, array));
  decorate(variable, {kConstant});
  return variable;
}

Id Module::local_variable(Id value_type) {
  const Id id = new_id();
  append(variables_, Code::Variable,
         {pointer_type(kFunctionStorage, value_type), id, kFunctionStorage});
  return id;
}

Id Module::add_parameter(Id value_type) {
  const Id id = new_id();
  parameter_types_.push_back(value_type);
  append(parameters_, Code::FunctionParameter, {value_type, id});
  return id;
}

void Module::add(Code code, const Words& operands) {
  append(body_, code, {}, operands);
}

Id Module::compute(Code code, Id result_type, const Words& operands) {
  const Id id = new_id();
  append(body_, code, {result_type, id}, operands);
  return id;
}

Id Module::call(uint32_t library_function, Id result_type, const Words& operands) {
  const Id id = new_id();
  append(body_, Code::ExtInst, {result_type, id, library_, library_function}, operands);
  return id;
}

Words Module::finish(std::string_view entry, int threads, int lanes, const Options& options) {
  constexpr uint32_t kMagic = 0x07230203;
  constexpr uint32_t kVersion = 0x00010300;
  constexpr uint32_t kPhysical64 = 2;
  constexpr uint32_t kOpenClModel = 2;
  constexpr uint32_t kKernelModel = 6;

  const Id nothing = declare(Code::TypeVoid, {});
  Words signature = parameter_types_;
  signature.insert(signature.begin(), nothing);
  const Id kernel_type = declare(Code::TypeFunction, signature);
  const Id kernel = new_id();
  const Id first_block = new_id();

  Words words = {kMagic, kVersion, 0, next_id_, 0};
  const auto copy = [&](const Words& section) {
    words.insert(words.end(), section.begin(), section.end());
  };
  for (const Capability capability : capabilities_) append(words, Code::Capability, {capability});
  append(words, Code::ExtInstImport, {library_}, literal("OpenCL.std"));
  append(words, Code::MemoryModel, {kPhysical64, kOpenClModel});
  Words name_and_inputs = literal(entry);
  for (const auto& [which, variable] : built_ins_) name_and_inputs.push_back(variable);
  append(words, Code::EntryPoint, {kKernelModel, kernel}, name_and_inputs);
  append(words, Code::ExecutionMode, {kernel, kLocalSize, static_cast<uint32_t>(threads), 1, 1});
  append(words, Code::ExecutionMode, {kernel, kSubgroupSize, static_cast<uint32_t>(lanes)});
  if (!options.fp_fusion) append(words, Code::ExecutionMode, {kernel, kContractionOff});
  copy(decorations_);
  copy(declarations_);
  append(words, Code::Function, {nothing, kernel, 0, kernel_type});
  copy(parameters_);
  append(words, Code::Label, {first_block});
  copy(variables_);
  copy(body_);
  append(words, Code::Return, {});
  append(words, Code::FunctionEnd, {});
  return words;
}

}  // namespace despina::emit::spv
