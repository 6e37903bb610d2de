#include "emit/spirv.h"

#include "emit/portable/expand.h"
#include "emit/spirv/kernel.h"

namespace despina::emit {
namespace {

using ir::Opcode;
using ir::Scalar;
using spv::Code;
using spv::Id;
using spv::Kernel;

Id add_parameter(Kernel& kernel, Scalar scalar) {
  if (scalar == Scalar::Ptr) {
    const Id type = kernel.pointer_type(spv::kCrossWorkgroup, kernel.type(Scalar::I8));
    return kernel.make(Code::ConvertPtrToU, Scalar::I64, {kernel.add_parameter(type)});
  }
  if (scalar != Scalar::I1) return kernel.add_parameter(kernel.type(scalar));
  const Id byte = kernel.add_parameter(kernel.type(Scalar::I8));
  return kernel.make(Code::INotEqual, Scalar::I1, {byte, kernel.constant(Scalar::I8, 0)});
}

void prepare_for_failure(Kernel& kernel) {
  bool can_fail = false;
  ir::walk(kernel.function.body,
           [&](const ir::Op& op) { can_fail = can_fail || op.code == Opcode::Assert; });
  if (!can_fail) return;
  kernel.status =
      kernel.add_parameter(kernel.pointer_type(spv::kCrossWorkgroup, kernel.type(Scalar::I32)));
  kernel.is_healthy = kernel.local_variable(kernel.type(Scalar::I1));
  kernel.add(Code::Store, {kernel.is_healthy, kernel.constant(Scalar::I1, 1)});
}

}  // namespace

Target spirv_target() {
  constexpr int kLocalMemoryOfIntelGpus = 64 * 1024;
  Target target;
  target.capability = 0;
  target.shared_limit = kLocalMemoryOfIntelGpus;
  target.warp_mma = false;
  target.load_matrix = false;
  target.async_copy = false;
  return target;
}

Spirv spirv(ir::Function threads, const Options& options, bool divides_exactly) {
  ensure(threads.threads > 0, "SPIR-V is written from Thread IR");
  expand_to_portable(threads, {.lanes = spv::kLanes});
  Kernel kernel(threads, divides_exactly);
  for (const ir::Value argument : threads.body.arguments) {
    kernel.bind(argument, add_parameter(kernel, threads.scalar(argument)));
  }
  prepare_for_failure(kernel);
  if (threads.shared_bytes() != 0) kernel.shared = kernel.shared_bytes(threads.shared_bytes());
  spv::write_region(kernel, threads.body);
  return {.words = kernel.finish(kSpirvEntry, threads.threads, spv::kLanes, options),
          .faults = std::move(kernel.faults),
          .uses_f64 = kernel.has(spv::kFloat64)};
}

}  // namespace despina::emit
