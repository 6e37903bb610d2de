// Operations that arrange elements without changing them.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "front/operations.h"

namespace despina::front {
namespace {

using ir::Opcode;
using ir::Scalar;
using ir::Type;

Shape padded(const Type& type, int rank) {
  Shape shape = type.shape();
  shape.insert(shape.begin(), static_cast<size_t>(rank - type.rank()), 1);
  return shape;
}

Type common_of_two(const Type& a, const Type& b) {
  if (!b.is_tile() || a.same_shape(b)) return a;
  if (!a.is_tile()) return b;
  const int rank = std::max(a.rank(), b.rank());
  Shape shape = padded(a, rank);
  const Shape other = padded(b, rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != other[axis] && shape[axis] != 1 && other[axis] != 1) {
      throw CompileError("shapes " + text_of(a.shape()) + " and " + text_of(b.shape()) +
                         " do not broadcast: incompatible dimensions at index " +
                         std::to_string(axis) + "; index with None to line the axes up");
    }
    shape[axis] = std::max(shape[axis], other[axis]);
  }
  return {a.scalar(), shape};
}

/// Gather wraps an index around a power of two. Along any axis, a negative one then counts from the
/// end, and none leaves the tile.
ir::Value within_axis(ir::Builder& builder, ir::Value indices, int64_t length) {
  if (std::has_single_bit(static_cast<uint64_t>(length))) return indices;
  const auto all = [&](int64_t value) { return builder.constant(builder.type(indices), value); };
  const ir::Value from_end =
      builder.make(Opcode::Add, builder.type(indices), {indices, all(length)},
                   {ir::attribute(ir::Arithmetic::Unsigned)});
  const ir::Value nearest = builder.binary(Opcode::MinU, indices, from_end);
  return builder.binary(Opcode::MinU, nearest, all(length - 1));
}

}  // namespace

Shape shape_of(Program& program, Tensor input) {
  return program.type(input).shape();
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw CompileError("invalid axis " + std::to_string(axis) + " for a tensor of rank " +
                       std::to_string(rank));
  }
  return axis < 0 ? axis + rank : axis;
}

Type common_shape(const Program& program, const Tensors& tensors) {
  Type common;
  for (const Tensor& tensor : tensors) common = common_of_two(common, program.type(tensor));
  return common;
}

Tensor broadcast_like(Program& program, Tensor input, Type like) {
  const Type from = program.type(input);
  if (from.same_shape(like)) return input;
  if (from.is_tile()) {
    bool fits = from.rank() <= like.rank();
    for (int back = 1; fits && back <= from.rank(); ++back) {
      const int64_t dim = from.dim(from.rank() - back);
      fits = dim == 1 || dim == like.dim(like.rank() - back);
    }
    if (!fits) {
      throw CompileError("Cannot broadcast " + describe(program, input) + " to the shape " +
                         text_of(like.shape()));
    }
    input = reshape(program, input, padded(from, like.rank()));
  }
  return {program.builder().broadcast(input.value, like), input.dtype};
}

Tensor broadcast_to(Program& program, Tensor input, const Shape& shape) {
  return broadcast_like(program, input, Type(input.dtype.scalar(), shape));
}

Tensors broadcast_together(Program& program, const Tensors& tensors) {
  const Type like = common_shape(program, tensors);
  Tensors results;
  for (const Tensor& tensor : tensors) results.push_back(broadcast_like(program, tensor, like));
  return results;
}

Tensor arange(Program& program, int64_t start, int64_t end) {
  using Limits = std::numeric_limits<int32_t>;
  if (end <= start) throw CompileError("arange's end must be greater than its start");
  if (start < Limits::min() || end - 1 > Limits::max()) {
    throw CompileError("arange's values must fit in int32; add a 64-bit offset afterwards");
  }
  const int64_t count = end - start;
  return {program.builder().make(Opcode::Iota, Type(Scalar::I32, {count}), {}, {start})};
}

Tensor reshape(Program& program, Tensor input, const Shape& shape) {
  const Type from = program.type(input);
  const Type to(from.scalar(), shape);
  if (from.size() != to.size()) {
    throw CompileError("cannot reshape " + describe(program, input) + " to " + text_of(shape) +
                       ": the number of elements would change");
  }
  if (from == to) return input;
  return {program.builder().make(Opcode::Reshape, to, {input.value}), input.dtype};
}

Tensor permute(Program& program, Tensor input, const Shape& order) {
  const Type from = program.type(input);
  Shape identity(static_cast<size_t>(from.rank()));
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(order, identity)) {
    throw CompileError("the axes of " + describe(program, input) + " must be a permutation of " +
                       text_of(identity) + ", not " + text_of(order));
  }
  if (order == identity) return input;
  Shape shape;
  for (const int64_t axis : order) shape.push_back(from.dim(static_cast<int>(axis)));
  return {program.builder().make(Opcode::Permute, Type(from.scalar(), shape), {input.value}, order),
          input.dtype};
}

Tensor join(Program& program, Tensor left, Tensor right) {
  if (left.dtype != right.dtype) refuse_operands(left.dtype, right.dtype, "give both one type");
  Tensors both = broadcast_together(program, {left, right});
  Shape shape = shape_of(program, both[0]);
  if (shape.empty()) {
    const Tensor first = reshape(program, left, {1});
    return reshape(program, join(program, first, reshape(program, right, {1})), {2});
  }
  shape.push_back(2);
  return {program.builder().make(Opcode::Join, Type(left.dtype.scalar(), shape), values_of(both)),
          left.dtype};
}

Tensors split(Program& program, Tensor input) {
  const Type from = program.type(input);
  if (!from.is_tile() || from.dim(from.rank() - 1) != 2) {
    throw CompileError("split needs a last axis of size 2, which " + describe(program, input) +
                       " lacks; reshape first");
  }
  if (from.rank() == 1) {
    Tensors halves = split(program, reshape(program, input, {1, 2}));
    for (Tensor& half : halves) half = reshape(program, half, {});
    return halves;
  }
  const Type half = from.without_axis(from.rank() - 1);
  const ir::Values halves = program.builder().add(
      {.code = Opcode::Split, .operands = {input.value}}, std::array{half, half});
  return {{halves[0], input.dtype}, {halves[1], input.dtype}};
}

Tensor gather(Program& program, Tensor source, Tensor indices, int64_t axis) {
  const Type from = program.type(source);
  const Type like = program.type(indices);
  axis = checked_axis(axis, from.rank());
  if (!indices.dtype.is_integer()) {
    throw CompileError("gather's indices must be integers, not " + indices.dtype.text());
  }
  const auto skipped = static_cast<int>(axis);
  if (like.rank() != from.rank() ||
      !like.without_axis(skipped).same_shape(from.without_axis(skipped))) {
    throw CompileError("gather's indices " + text_of(like.shape()) + " must match its source " +
                       text_of(from.shape()) + " on every axis but " + std::to_string(axis));
  }
  const ir::Value positions = within_axis(
      program.builder(), cast(program, indices, Element::Int32).value, from.dim(skipped));
  return {program.builder().make(Opcode::Gather, like.with(from.scalar()),
                                 {source.value, positions}, {axis}),
          source.dtype};
}

Tensor histogram(Program& program, Tensor input, int64_t bins, Tensor mask) {
  const Type like = program.type(input);
  if (like.rank() != 1 || !input.dtype.is_integer() || !mask.dtype.is_bool()) {
    throw CompileError(
        "histogram takes a one-dimensional tile of integers and a boolean mask, not " +
        describe(program, input) + " and " + describe(program, mask));
  }
  const Type result(Scalar::I32, {bins});
  if (input.dtype.bits() == 64) {
    // Narrowing must not bring a value into the bins; as unsigned, a negative one is large.
    input = binary(program, "min", cast(program, input, Element::UInt64), Literal::of(bins));
  }
  const ir::Value values = cast(program, input, Element::Int32).value;
  return {program.builder().make(Opcode::Histogram, result,
                                 {values, broadcast_like(program, mask, like).value})};
}

Tensor hint(Program& program, std::string_view name, Tensor input, const Shape& values) {
  const auto kind = choose<ir::HintKind>("a hint", name,
                                         {{"multiple_of", ir::HintKind::MultipleOf},
                                          {"max_contiguous", ir::HintKind::MaxContiguous},
                                          {"max_constancy", ir::HintKind::MaxConstancy}});
  const Type type = program.type(input);
  if (std::ssize(values) != std::max(type.rank(), 1) || std::ranges::min(values) <= 0) {
    throw CompileError(std::string(name) + " takes one positive integer for each axis of " +
                       describe(program, input) + ", not " + text_of(values));
  }
  const bool about_runs = kind != ir::HintKind::MultipleOf;
  if (input.dtype.is_float() || (about_runs && !type.is_tile())) return input;
  ir::Attributes attributes = {ir::attribute(kind)};
  for (int axis = 0; axis < std::ssize(values); ++axis) {
    const int64_t value = values[static_cast<size_t>(axis)];
    const int64_t power_of_two = value & -value;
    const int64_t most = about_runs ? int64_t{1} << type.axis_bits(axis) : int64_t{1} << 30;
    attributes.push_back(std::min(power_of_two, most));
  }
  return {program.builder().make(Opcode::Hint, type, {input.value}, attributes), input.dtype};
}

}  // namespace despina::front
