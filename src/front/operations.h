#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "front/program.h"

// The language's operations: each checks, promotes and broadcasts its operands, then adds Tile IR.
// A mistake in the kernel is a CompileError, to which the caller adds the position.

namespace despina::front {

// ---- casts.cpp ----

/// A constant with the shape of `like`. Integers wrap to the type.
Tensor constant(Program& program, Literal literal, DType dtype, ir::Type like = {});
Tensor to_tensor(Program& program, const Operand& operand);
Tensor full(Program& program, const Shape& shape, const Operand& value, DType dtype);
/// `rounding` is empty, "rtne" or "rtz".
Tensor cast(Program& program, Tensor input, DType dtype, std::string_view rounding = "");
Tensor bitcast(Program& program, Tensor input, DType dtype);

// ---- arithmetic.cpp ----

/// `name` is a Python operator; "wrap+", "wrap-" or "wrap*", whose overflow is intended; or one of
/// "min", "max", "min.nan", "max.nan", "umulhi", "fdiv" and "div_rn".
Tensor binary(Program& program, std::string_view name, const Operand& left, const Operand& right);
Tensor compare(Program& program, std::string_view name, const Operand& left, const Operand& right);
/// "-", "~", "not" or "abs".
Tensor unary(Program& program, std::string_view name, Tensor input);
/// A function of fp32 or fp64, by its name in the language.
Tensor math_function(Program& program, std::string_view name, Tensor input);
/// In one type and shape. The tensors settle a type, as do the numbers, and then the two meet.
Tensors promote_together(Program& program, const Operand& x, const Operand& y, const Operand& z);
Tensor fma(Program& program, const Operand& x, const Operand& y, const Operand& z);
Tensor where(Program& program, Tensor condition, const Operand& left, const Operand& right);

// ---- shapes.cpp ----

Shape shape_of(Program& program, Tensor input);
/// The shape to which all of these broadcast.
ir::Type common_shape(const Program& program, const Tensors& tensors);
Tensor broadcast_like(Program& program, Tensor input, ir::Type like);
Tensor broadcast_to(Program& program, Tensor input, const Shape& shape);
Tensors broadcast_together(Program& program, const Tensors& tensors);
Tensor arange(Program& program, int64_t start, int64_t end);
Tensor reshape(Program& program, Tensor input, const Shape& shape);
Tensor permute(Program& program, Tensor input, const Shape& order);
Tensor join(Program& program, Tensor left, Tensor right);
Tensors split(Program& program, Tensor input);
Tensor gather(Program& program, Tensor source, Tensor indices, int64_t axis);
Tensor histogram(Program& program, Tensor input, int64_t bins, Tensor mask);
/// "multiple_of", "max_contiguous" or "max_constancy".
Tensor hint(Program& program, std::string_view name, Tensor input, const Shape& values);
/// Counts a negative axis from the end.
int64_t checked_axis(int64_t axis, int64_t rank);

// ---- indexing.cpp. Axes count from 0. ----

/// The int32 place that an index means along an axis of `length`, or `length` if it means none.
Tensor position(Program& program, const Operand& index, int64_t length);
Tensor extract(Program& program, Tensor input, int64_t axis, Tensor place);
/// The `count` elements from `start` on must exist.
Tensor slice(Program& program, Tensor input, int64_t axis, int64_t start, int64_t step,
             int64_t count);
Tensor concat(Program& program, const Tensors& parts, int64_t axis);

// ---- dot.cpp ----

/// `imprecise_products` is as in the Dot operation.
Tensor dot(Program& program, Tensor a, Tensor b, const std::optional<Tensor>& accumulator,
           DType out_dtype, bool tf32, int64_t imprecise_products);
/// Of operands that `dot_scaled` has expanded.
Tensor scaled_dot(Program& program, Tensor a, Tensor b, const std::optional<Tensor>& accumulator);

// ---- memory.cpp. An empty string chooses an option's default. ----

Tensor load(Program& program, Tensor pointer, const std::optional<Tensor>& mask,
            const std::optional<Tensor>& other, std::string_view cache, std::string_view eviction,
            bool is_volatile);
void store(Program& program, Tensor pointer, Tensor value, const std::optional<Tensor>& mask,
           std::string_view cache, std::string_view eviction);
/// "add", "and", "or", "xor", "min", "max", "xchg" or "store".
Tensor atomic(Program& program, std::string_view name, Tensor pointer, Tensor value,
              const std::optional<Tensor>& mask, std::string_view ordering, std::string_view scope);
Tensor atomic_cas(Program& program, Tensor pointer, Tensor expected, Tensor value,
                  const std::optional<Tensor>& mask, std::string_view ordering,
                  std::string_view scope);
void barrier(Program& program);

// ---- environment.cpp: the launch, diagnostics, and code from outside the language ----

Tensor program_id(Program& program, int64_t axis);
Tensor num_programs(Program& program, int64_t axis);
/// Nanoseconds since some fixed time.
Tensor clock(Program& program);
void assert_that(Program& program, Tensor condition, std::string_view message);
void assume(Program& program, Tensor condition);
void print(Program& program, std::string_view text, const std::optional<Tensor>& value, bool hex);
Tensor library_call(Program& program, std::string_view name, const Tensors& operands, DType result);
Tensors inline_asm(Program& program, std::string_view code, std::string_view constraints,
                   const Tensors& operands, const std::vector<DType>& results, bool pure,
                   int64_t pack);

/// The choice called `name`. The error for any other name lists them, as values of `option`.
template <typename T>
T choose(std::string_view option, std::string_view name,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& choice : choices) {
    if (choice.first == name) return choice.second;
  }
  std::string known;
  for (const auto& choice : choices) {
    if (choice.first.empty()) continue;
    known.append(known.empty() ? "'" : ", '").append(choice.first).append("'");
  }
  throw CompileError(std::string(option) + " cannot be '" + std::string(name) +
                     "'; choose one of " + known);
}

}  // namespace despina::front
