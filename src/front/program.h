#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "despina/ir/builder.h"
#include "front/dtype.h"

namespace despina::front {

/// A scalar or a tile of the language. Tensors that differ only in sign or pointee share a value.
struct Tensor {
  ir::Value value;
  DType dtype = Element::Int32;
};

using Tensors = std::vector<Tensor>;
using Shape = std::vector<int64_t>;

/// A literal is kept apart for as long as the other operand may still decide its type.
using Operand = std::variant<Tensor, Literal>;

/// A region that has been closed, and awaits its yield and its operation.
enum class RegionId : uint32_t {};

/// A kernel under construction. The functions of operations.h and control.h add to it.
class Program {
 public:
  /// With `checks_overflow`, integer `+`, `-` and `*` assert that they do not wrap.
  Program(std::string name, bool checks_overflow);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  ir::Builder& builder() { return builder_; }
  bool checks_overflow() const { return checks_overflow_; }
  ir::Type type(Tensor tensor) const { return function_.types.at(tensor.value.id); }
  /// Values made from now on have this id or a higher one.
  size_t value_count() const { return function_.types.size(); }

  Tensor add_parameter(ir::Parameter parameter, DType dtype);
  ir::Values open_region(std::span<const ir::Type> argument_types);
  /// Whether it is a parameter, or an argument of a region.
  bool is_argument(ir::Value value) const { return arguments_.contains(value); }

  /// Later positions lie in this function, called from the present position.
  void enter_function(const std::string& file, const std::string& name);
  void leave_function();
  void move_to(int line, int column);

  RegionId set_aside(ir::Region region);
  ir::Region take(RegionId id, const Tensors& yielded);

  /// When the function is finished, uses of `value` become uses of `replacement`.
  void replace(ir::Value value, ir::Value replacement);
  ir::Value replacement_of(ir::Value value) const;

  ir::Function finish();

 private:
  ir::Function function_;
  ir::Builder builder_{function_};
  bool checks_overflow_;
  std::vector<ir::Location> open_calls_;  ///< The first position in each.
  std::vector<ir::Region> closed_regions_;
  ir::Values replacements_;
  std::set<ir::Value> arguments_;
};

/// Such as "[64, 32]".
std::string text_of(const Shape& shape);
/// Such as "fp32" or "fp16[64, 32]".
std::string describe(const Program& program, Tensor tensor);

ir::Values values_of(const Tensors& tensors);
std::vector<ir::Type> types_of(const Program& program, const Tensors& tensors);
/// The first of `values`, with the dtypes of `like`.
Tensors typed_like(const ir::Values& values, Tensors like);

}  // namespace despina::front
