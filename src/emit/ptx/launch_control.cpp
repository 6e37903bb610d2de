// clusterlaunchcontrol, by which a program takes the place of one that has not started.

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

/// Nothing else needs a register of 128 bits, so it is declared in place.
void write_cancel_query(Kernel& kernel, const ir::Op& op) {
  constexpr std::string_view kAxes = "xyz";
  const Operands halves = kernel.in_registers(op.operands);
  const Operand result = kernel.out(op);
  kernel.line("{ .reg .b128 answer");
  kernel.line("mov.b128 answer,#", halves);
  const auto axis = op.attribute<size_t>(0);
  if (axis < kAxes.size()) {
    kernel.line("clusterlaunchcontrol.query_cancel.get_first_ctaid::#.b32.b128 #,answer",
                kAxes.substr(axis, 1), result);
    if (axis == 0 && kernel.function.cluster > 1) {
      kernel.line("shr.u32 #,#,#", result, result, ir::log2_of(kernel.function.cluster));
    }
  } else {
    const Operand has_one = kernel.registers.fresh(Width::Predicate);
    kernel.line("clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 #,answer", has_one);
    kernel.line("selp.b32 #,1,0,#", result, has_one);
  }
  kernel.body.append(std::string_view("}\n"));
}

}  // namespace

void write_launch_control(Kernel& kernel, const ir::Op& op) {
  kernel.dialect.use(kLaunchControl);
  if (op.code == ir::Opcode::CancelQuery) return write_cancel_query(kernel, op);
  const Guard guard{kernel.in(op.operands[1])};
  if (is_false(guard.predicate)) return;
  if (kernel.function.cluster > 1) kernel.dialect.use(kMulticast);
  const Address answer = kernel.address(op.operands[0], op.attribute(1));
  const Address mbarrier = kernel.address(op.operands[2], 0);
  kernel.line(
      "#clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes#.b128 #,#",
      guard, kernel.function.cluster > 1 ? ".multicast::cluster::all" : "", answer, mbarrier);
}

}  // namespace despina::emit::nvptx
