// Parts of tiles, and tiles from parts.

#include "front/operations.h"

namespace despina::front {

using ir::Opcode;

Tensor position(Program& program, const Operand& index, int64_t length) {
  const Tensor given = to_tensor(program, index);
  if (!given.dtype.is_integer() || given.dtype.is_bool() || program.type(given).is_tile()) {
    throw CompileError("an index is one integer, not " + describe(program, given) +
                       "; tl.gather takes a tile of indices, and tl.where a mask");
  }
  const bool is_narrow = given.dtype.bits() < 32 || given.dtype == Element::Int32;
  Tensor bounded = given;
  // It must not read as negative.
  if (given.dtype == Element::UInt64)
    bounded = binary(program, "min", given, Literal::of(INT64_MAX));
  const Tensor value = cast(program, bounded, is_narrow ? Element::Int32 : Element::Int64);
  return {program.builder().make(Opcode::Position, ir::Scalar::I32, {value.value}, {length})};
}

Tensor extract(Program& program, Tensor input, int64_t axis, Tensor place) {
  const ir::Type type = program.type(input).without_axis(static_cast<int>(axis));
  return {program.builder().make(Opcode::Extract, type, {input.value, place.value}, {axis}),
          input.dtype};
}

Tensor slice(Program& program, Tensor input, int64_t axis, int64_t start, int64_t step,
             int64_t count) {
  const ir::Type from = program.type(input);
  const ir::Type to = from.with_dim(static_cast<int>(axis), count);
  if (count == 1) step = 1;
  if (to == from && step == 1) return input;
  return {program.builder().make(Opcode::Slice, to, {input.value}, {axis, start, step}),
          input.dtype};
}

Tensor concat(Program& program, const Tensors& parts, int64_t axis) {
  const Tensor first = parts.at(0);
  if (parts.size() == 1) return first;
  const auto along = static_cast<int>(axis);
  const ir::Type like = program.type(first);
  int64_t length = 0;
  for (const Tensor part : parts) {
    if (part.dtype != first.dtype) refuse_operands(first.dtype, part.dtype, "give both one type");
    const ir::Type type = program.type(part);
    if (type.rank() != like.rank() || type.without_axis(along) != like.without_axis(along)) {
      throw CompileError("tl.cat requires tensors of the same shape on every axis but " +
                         std::to_string(axis) + ", not " + describe(program, first) + " and " +
                         describe(program, part));
    }
    length += type.dim(along);
  }
  return {program.builder().make(Opcode::Concat, like.with_dim(along, length), values_of(parts),
                                 {axis}),
          first.dtype};
}

}  // namespace despina::front
