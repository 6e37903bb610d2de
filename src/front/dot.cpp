// The typing of matrix products.

#include <algorithm>

#include "front/operations.h"

namespace despina::front {
namespace {

DType result_type(DType a, DType b, DType asked) {
  if (a != b && !(a.is_fp8() && b.is_fp8())) {
    throw CompileError("dot's operands must have the same dtype, not " + a.text() + " and " +
                       b.text() + "; convert one with .to()");
  }
  if (a == Element::Int8) return Element::Int32;
  if (!a.is_float()) throw CompileError("dot takes floats or int8, not " + a.text());
  if (asked == Element::Bf16) {
    throw CompileError("dot's out_dtype cannot be bfloat16; convert its result with .to()");
  }
  if (a == Element::Fp64) return a;
  if (a == Element::Fp32 || a == Element::Bf16) return Element::Fp32;
  if (asked != Element::Fp16 && asked != Element::Fp32) {
    throw CompileError("the out_dtype of a dot of " + a.text() + " is float32 or float16, not " +
                       asked.text());
  }
  return asked;
}

Shape result_shape(const Shape& a, const Shape& b) {
  const size_t rank = a.size();
  if (rank < 2 || b.size() != rank || a[rank - 1] != b[rank - 2] ||
      !std::equal(a.begin(), a.end() - 2, b.begin())) {
    throw CompileError("dot takes shapes [..., M, K] and [..., K, N], not " + text_of(a) + " and " +
                       text_of(b));
  }
  Shape shape = a;
  shape.back() = b.back();
  return shape;
}

/// Leaves at most one batch axis.
ir::Value as_batch(Program& program, Tensor tensor) {
  const ir::Type type = program.type(tensor);
  if (type.rank() <= 3) return tensor.value;
  const int64_t rows = type.dim(type.rank() - 2);
  const int64_t columns = type.dim(type.rank() - 1);
  return reshape(program, tensor, {type.size() / (rows * columns), rows, columns}).value;
}

Tensor product(Program& program, Tensor a, Tensor b, const std::optional<Tensor>& accumulator,
               DType out_dtype, ir::DotPrecision precision, int64_t imprecise_products) {
  const Shape shape = result_shape(shape_of(program, a), shape_of(program, b));
  const DType dtype = result_type(a.dtype, b.dtype, out_dtype);
  const Tensor start = accumulator ? *accumulator : full(program, shape, Literal{}, dtype);
  if (start.dtype != dtype || shape_of(program, start) != shape) {
    throw CompileError("this dot gives " + dtype.text() + text_of(shape) +
                       ", but its accumulator is " + describe(program, start) +
                       "; make them agree, with out_dtype if need be");
  }
  if (a.dtype == Element::Fp8E4B15 || b.dtype == Element::Fp8E4B15) {
    a = cast(program, a, Element::Fp16);
    b = cast(program, b, Element::Fp16);
  }
  const ir::Values operands = {as_batch(program, a), as_batch(program, b),
                               as_batch(program, start)};
  ir::Builder& builder = program.builder();
  const ir::Value sums =
      builder.make(ir::Opcode::Dot, builder.type(operands.back()), operands,
                   {ir::attribute(precision), a.dtype.is_fp8() ? imprecise_products : 0});
  return reshape(program, {sums, dtype}, shape);
}

}  // namespace

Tensor dot(Program& program, Tensor a, Tensor b, const std::optional<Tensor>& accumulator,
           DType out_dtype, bool tf32, int64_t imprecise_products) {
  const bool drops_bits = tf32 && a.dtype == Element::Fp32;
  const auto precision = drops_bits ? ir::DotPrecision::Tf32 : ir::DotPrecision::Ieee;
  return product(program, a, b, accumulator, out_dtype, precision, imprecise_products);
}

Tensor scaled_dot(Program& program, Tensor a, Tensor b, const std::optional<Tensor>& accumulator) {
  return product(program, a, b, accumulator, Element::Fp32, ir::DotPrecision::Scaled, 0);
}

}  // namespace despina::front
