#pragma once

#include <functional>
#include <span>
#include <vector>

#include "despina/ir/function.h"
#include "emit/spirv/module.h"

namespace despina::emit::spv {

constexpr int kLanes = 32;

/// One kernel, while its instructions are being written. What depends on the path taken goes
/// through local variables, which the device's compiler turns back into registers.
class Kernel : public Module {
 public:
  Kernel(const ir::Function& function, bool divides_exactly)
      : function(function), divides_exactly(divides_exactly), ids_(function.types.size()) {}

  ir::Scalar scalar(ir::Value value) const { return function.scalar(value); }
  Id in(ir::Value value) const { return ids_[value.id]; }
  Words in(std::span<const ir::Value> values) const;
  void bind(ir::Value value, Id id) { ids_[value.id] = id; }

  Id make(Code code, ir::Scalar result, const Words& operands) {
    return compute(code, type(result), operands);
  }
  Id select(ir::Scalar result, Id condition, Id a, Id b) {
    return make(Code::Select, result, {condition, a, b});
  }

  /// Writes what `body` writes so that it runs only where the condition is true.
  void when(Id condition, const std::function<void()>& body);

  const ir::Function& function;
  const bool divides_exactly;
  Id shared = 0;
  /// In a kernel that can fail: where it says so, and the variable that is true until it has.
  Id status = 0;
  Id is_healthy = 0;
  std::vector<KernelFault> faults;

 private:
  Words ids_;
};

void write_region(Kernel& kernel, const ir::Region& region);
Id write_elementwise(Kernel& kernel, const ir::Op& op);
void write_memory_op(Kernel& kernel, const ir::Op& op);
void write_diagnostic(Kernel& kernel, const ir::Op& op);

}  // namespace despina::emit::spv
