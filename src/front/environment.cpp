// What a kernel asks of its surroundings: the launch, diagnostics, libraries and assembly.

#include <array>

#include "front/operations.h"

namespace despina::front {
namespace {

using ir::Opcode;
using ir::PrintFormat;

Tensor grid_query(Program& program, Opcode code, int64_t axis) {
  if (axis < 0 || axis > 2) {
    throw CompileError(std::string(ir::info(code).mnemonic) + " axis must be 0, 1, or 2 but got " +
                       std::to_string(axis));
  }
  return {program.builder().make(code, ir::Scalar::I32, {}, {axis})};
}

/// Gives the value a type that printf has.
std::pair<Tensor, PrintFormat> printable(Program& program, Tensor value, bool hex) {
  const DType dtype = value.dtype;
  if (dtype.is_bool()) value = cast(program, value, Element::UInt8);
  if (dtype.is_float()) {
    return {dtype.bits() < 32 ? cast(program, value, Element::Fp32) : value,
            hex ? PrintFormat::Hex : PrintFormat::Float};
  }
  if (hex || dtype.is_pointer()) {
    return {bitcast(program, value, unsigned_of_width(value.dtype.bits())), PrintFormat::Hex};
  }
  return {value, dtype.is_signed() ? PrintFormat::Signed : PrintFormat::Unsigned};
}

}  // namespace

Tensor program_id(Program& program, int64_t axis) {
  return grid_query(program, Opcode::ProgramId, axis);
}

Tensor num_programs(Program& program, int64_t axis) {
  return grid_query(program, Opcode::NumPrograms, axis);
}

Tensor clock(Program& program) {
  return {program.builder().make(Opcode::Clock, ir::Scalar::I64, {}), Element::Int64};
}

void assert_that(Program& program, Tensor condition, std::string_view message) {
  const ir::Value holds = cast(program, condition, Element::Int1).value;
  program.builder().add({.code = Opcode::Assert, .operands = {holds}, .text = std::string(message)},
                        {});
}

void assume(Program& program, Tensor condition) {
  program.builder().effect(Opcode::Assume, {cast(program, condition, Element::Int1).value});
}

void print(Program& program, std::string_view text, const std::optional<Tensor>& value, bool hex) {
  ir::Op op{.code = Opcode::Print, .text = std::string(text)};
  if (value) {
    const auto [shown, format] = printable(program, *value, hex);
    op.operands = {shown.value};
    op.attributes = {ir::attribute(format)};
  }
  program.builder().add(std::move(op), {});
}

Tensor library_call(Program& program, std::string_view name, const Tensors& operands,
                    DType result) {
  const ir::Type type = common_shape(program, operands).with(result.scalar());
  ir::Op op{.code = Opcode::LibCall,
            .operands = values_of(broadcast_together(program, operands)),
            .text = std::string(name)};
  return {program.builder().add(std::move(op), std::array{type}).front(), result};
}

Tensors inline_asm(Program& program, std::string_view code, std::string_view constraints,
                   const Tensors& operands, const std::vector<DType>& results, bool pure,
                   int64_t pack) {
  if (pack < 1 || (pack & (pack - 1)) != 0) {
    throw CompileError("pack must be a power of 2, not " + std::to_string(pack));
  }
  std::string text(constraints);
  std::erase_if(text, [](char character) { return character == ' ' || character == '\n'; });
  text.append("\n").append(code);
  const ir::Type like = common_shape(program, operands);
  std::vector<ir::Type> types;
  types.reserve(results.size());
  for (const DType dtype : results) types.push_back(like.with(dtype.scalar()));
  ir::Op op{.code = Opcode::InlineAsm,
            .operands = values_of(broadcast_together(program, operands)),
            .attributes = {pack, pure ? 1 : 0},
            .text = std::move(text)};
  const ir::Values values = program.builder().add(std::move(op), types);
  Tensors tensors;
  for (size_t index = 0; index < values.size(); ++index) {
    tensors.push_back({values[index], results[index]});
  }
  return tensors;
}

}  // namespace despina::front
